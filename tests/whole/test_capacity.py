"""When a group cannot give workers, another takes its demand. With no other, its pods wait."""

import pytest

from kuberay_provider.sandbox.builders import worker_group
from tests.whole.support import (
    A_PASS_S,
    PROMPTLY_S,
    empties,
    has_pods,
    names,
    needs_ray,
    replicas_written,
    says,
    scales_to,
    start,
    stays_at,
)

pytestmark = pytest.mark.ray

SPOT = worker_group("spot", priority=10)
ON_DEMAND = worker_group("ondemand")
needs_priority = needs_ray(2, 56, "has no priorities")


@needs_priority
@pytest.mark.parametrize("trouble", ["unschedulable", "pull-failing"])
def test_demand_moves_from_a_failing_group_to_another_in_one_patch(sandbox, relay, trouble):
    sandbox.kubelet.behave("spot", trouble)
    sandbox.kubelet.behave("ondemand", "pulling")
    start(sandbox, ON_DEMAND, SPOT, flags=["--schedule-timeout", "4"], relay=relay)
    sandbox.request_resources(1)
    has_pods(sandbox, "ondemand", 1)
    empties(sandbox, "spot")
    assert replicas_written(relay) == [{1: 1}, {0: 1, 1: 0}]


def test_with_no_other_group_the_same_pods_keep_waiting(sandbox):
    sandbox.kubelet.behave("spot", "unschedulable")
    start(sandbox, SPOT, flags=["--schedule-timeout", "4"])
    sandbox.request_resources(2)
    waiting = has_pods(sandbox, "spot", 2)
    stays_at(sandbox, 4 + A_PASS_S / 2, spot=2)
    assert names(sandbox, "spot") == sorted(sandbox.pods_ever("spot")) == waiting


def test_a_refused_group_backs_off_so_that_later_groups_get_their_pods(sandbox):
    sandbox.kubelet.behave("cpu", "pulling")
    sandbox.server.refuse_pods(sandbox.namespace, "gpu")
    gpu = worker_group("gpu", max_replicas=20, limits={"nvidia.com/gpu": 1})
    cpu = worker_group("cpu", resources={"disk": 1})
    sidecar = start(sandbox, gpu, cpu, flags=["--create-timeout", "4"])
    gpus = [{"GPU": 1}] * 20
    sandbox.request_resources(bundles=gpus)
    scales_to(sandbox, gpu=20)

    sandbox.request_resources(bundles=[*gpus, {"disk": 1}])
    has_pods(sandbox, "cpu", 1, PROMPTLY_S)
    assert sandbox.replicas("gpu") == 0
    says(sandbox, sidecar, "exceeded quota")


@needs_priority
def test_a_scale_gate_moves_demand_without_a_timeout(sandbox):
    sandbox.kubelet.behave("spot", "unschedulable")
    sandbox.kubelet.behave("ondemand", "pulling")
    start(sandbox, ON_DEMAND, SPOT)
    sandbox.request_resources(1)
    has_pods(sandbox, "spot", 1)

    gate = {"scaleGate": [{"name": "example.com/quota"}]}
    edited = sandbox.edit_group("spot", scaleStrategy=gate)
    if edited["spec"]["workerGroupSpecs"][1]["scaleStrategy"] != gate:
        pytest.skip("this CRD has no scaleGate")
    scales_to(sandbox, PROMPTLY_S, spot=0, ondemand=1)
    empties(sandbox, "spot")
    assert sandbox.cluster()["spec"]["workerGroupSpecs"][1]["scaleStrategy"].items() >= gate.items()


@needs_priority
def test_gated_pods_wait_until_their_group_has_a_timeout_of_its_own(sandbox):
    sandbox.kubelet.behave("ondemand", "pulling")
    queued = worker_group("queued", priority=10)
    queued["template"]["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    start(sandbox, ON_DEMAND, queued, flags=["--schedule-timeout", "1"])
    sandbox.request_resources(1)
    has_pods(sandbox, "queued", 1)
    stays_at(sandbox, 4, queued=1, ondemand=0)

    sandbox.annotate({"kuberay-provider/schedule-timeout.queued": "1"})
    has_pods(sandbox, "ondemand", 1)
    empties(sandbox, "queued")
    assert len(sandbox.pods_ever("queued")) == 1
