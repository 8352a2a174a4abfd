"""Decisions that rest on how a real GCS behaves."""

import pytest

from kuberay_provider.sandbox import Sandbox
from kuberay_provider.sandbox.builders import worker_group
from tests.whole.support import has_pods, has_workers, start, stays_at

pytestmark = pytest.mark.ray

THREE_ACTORS = """
import signal, ray
ray.init()
@ray.remote(num_cpus=1, num_gpus=0.55)
class Model:
    pass
actors = [Model.remote() for _ in range(3)]
signal.pause()
"""
ON_THE_GCS = """
import os
from ray._raylet import GcsClient
from ray.core.generated.autoscaler_pb2 import AutoscalingState, GetClusterStatusReply
client = GcsClient(address=os.environ["RAY_ADDRESS"])
"""
AS_RAYS_SIDECAR = f"""{ON_THE_GCS}
client.report_autoscaling_state(AutoscalingState(autoscaler_state_version=500).SerializeToString())
"""
STORED = f"""{ON_THE_GCS}
print(GetClusterStatusReply.FromString(client.get_cluster_status()).autoscaling_state)
"""


@pytest.fixture
def sandbox(api_server):
    with Sandbox(api_server) as sandbox:
        yield sandbox


def test_an_actor_that_only_seems_to_fit_between_two_gpus_gets_one_worker(sandbox):
    gpu = worker_group("gpu", replicas=1, cpu=3, limits={"nvidia.com/gpu": 2})
    start(sandbox, gpu, idle_timeout=600)
    sandbox.start_driver(THREE_ACTORS)
    has_workers(sandbox, "gpu", 2)
    stays_at(sandbox, gpu=2)


def test_reports_go_on_from_the_version_that_rays_sidecar_left(sandbox):
    sandbox.kubelet.behave("cpu", "pulling")
    start(sandbox, worker_group("cpu")).kill()
    sandbox.run_driver(AS_RAYS_SIDECAR)
    sandbox.start_sidecar()
    sandbox.request_resources(1)
    [pod] = has_pods(sandbox, "cpu", 1)
    sandbox.wait_for(lambda: pod in sandbox.run_driver(STORED))
