import pytest

from kuberay_provider.sandbox.builders import raycluster, worker_group


@pytest.mark.ray
def test_rays_own_sidecar_scales_the_cluster(sandbox):
    sandbox.kubelet.behave("a", "pulling")
    sandbox.apply(raycluster("c", worker_group("a")))
    sidecar = sandbox.start_ray_sidecar(env={"AUTOSCALER_UPDATE_INTERVAL_S": "1"})
    sandbox.request_resources(num_cpus=2)
    sandbox.wait_for(lambda: len(sandbox.pods("a")) == 2)
    assert "Submitting a scale request" in sidecar.log
