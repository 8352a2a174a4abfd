"""A RayJob and a RayService, whose RayClusters KubeRay makes."""

from e2e_cluster.cluster import ONE_TASK, OURS, Cluster, hosts_in
from e2e_cluster.manifests import NO_TOKEN, RAY_IMAGE, owner_of_cluster, spec_with_module, switch_in
from e2e_cluster.namespace import wait_for
from e2e_cluster.serving import answering_host, ray_service, serving_cluster


def test_a_rayjob_switched_in_with_via_env(namespace):
    spec = spec_with_module(namespace, "task", ONE_TASK)
    job = owner_of_cluster("RayJob", entrypoint="python -m task", rayClusterSpec=spec)
    if "authOptions" not in spec:  # The submitter would look for a token too.
        submitter = {"name": "submitter", "image": RAY_IMAGE, "env": [NO_TOKEN]}
        pod = {"containers": [submitter], "restartPolicy": "Never"}
        job["spec"]["submitterPodTemplate"] = {"spec": pod}
    switch_in(namespace, job, via_env=True)

    def ended():
        status = namespace.get("rayjob", "example").get("status", {})
        return status.get("jobDeploymentStatus") in ("Complete", "Failed") and status

    status = wait_for("the job to end", ended)
    assert status.get("jobStatus") == "SUCCEEDED", status.get("message")
    (host,) = hosts_in(namespace.kubectl("logs", "job/example"))
    assert "-cpu-worker-" in host
    cluster = Cluster(namespace, status["rayClusterName"])
    cluster.wait_until_empty()
    assert cluster.scaled_by() == OURS


def test_a_rayservice_serves_from_a_worker_that_we_launched(namespace):
    switch_in(namespace, ray_service(namespace))
    cluster = serving_cluster(namespace)
    assert [answering_host(cluster)] == cluster.workers()
    assert cluster.scaled_by() == OURS
