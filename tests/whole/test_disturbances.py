"""The sidecar converges when others edit the RayCluster, and when it is killed."""

import pytest

from kuberay_provider.sandbox.builders import raycluster, worker_group
from tests.whole.support import (
    PROMPTLY_S,
    empties,
    has_pods,
    has_workers,
    replicas_written,
    says,
    scales_to,
    start,
    through,
    undrained,
)

pytestmark = pytest.mark.ray


def test_a_reverted_launch_is_sent_again(sandbox):
    sidecar = start(sandbox, worker_group("cpu"))
    sandbox.operator.pause()
    sandbox.request_resources(5)
    scales_to(sandbox, cpu=5)

    sandbox.edit_group("cpu", replicas=0)
    scales_to(sandbox, PROMPTLY_S, cpu=5)
    says(sandbox, sidecar, "reverted our change")


def test_a_drained_worker_whose_name_is_dropped_is_named_again(sandbox):
    sandbox.apply(raycluster("whole", worker_group("cpu", replicas=1), idle_timeout=1))
    [worker] = has_workers(sandbox, "cpu", 1)
    sandbox.operator.pause()
    sandbox.start_sidecar()

    def is_named():
        group = sandbox.group("cpu")
        return group.replicas == 0 and list(group.workers_to_delete) == [worker]

    sandbox.wait_for(is_named, what="the idle worker to be named")
    sandbox.wait_for(lambda: not undrained(sandbox, [worker]), what="its drain")
    sandbox.edit_group("cpu", replicas=1, scaleStrategy={"workersToDelete": []})
    sandbox.wait_for(is_named, PROMPTLY_S, what="the worker to be named again")

    sandbox.operator.resume()
    empties(sandbox, "cpu")
    assert sandbox.pods_ever("cpu") == [worker]


def test_a_restarted_sidecar_does_not_launch_twice(sandbox, relay):
    sandbox.kubelet.behave("cpu", "pulling")
    sidecar = start(sandbox, worker_group("cpu"), relay=relay)
    sandbox.operator.pause()
    sandbox.request_resources(5)
    scales_to(sandbox, cpu=5)

    sidecar.kill()
    reads = len(relay.sent("get rayclusters"))
    sandbox.start_sidecar(kubeconfig=through(relay, sandbox))
    # It reads once to start, and then before each second's passes.
    sandbox.wait_for(lambda: len(relay.sent("get rayclusters")) > reads + 3, what="some passes")
    sandbox.operator.resume()
    has_pods(sandbox, "cpu", 5)

    sandbox.request_resources(6)
    has_pods(sandbox, "cpu", 6)
    assert replicas_written(relay) == [{0: 5}, {0: 6}]
    assert len(sandbox.pods_ever("cpu")) == 6


def test_a_dry_run_drains_nothing_and_writes_nothing(sandbox, relay):
    group = worker_group("cpu", replicas=1)
    sidecar = start(sandbox, group, idle_timeout=1, flags=["--dry-run"], relay=relay)
    before = sandbox.cluster()
    [worker] = has_workers(sandbox, "cpu", 1)
    says(sandbox, sidecar, "idle past its timeout")

    sandbox.request_resources(3)
    says(sandbox, sidecar, "demand needs 2 more")
    assert undrained(sandbox, [worker])
    assert sandbox.cluster()["spec"] == before["spec"]
    assert {request.route.action.split()[0] for request in relay.requests} <= {
        "get",
        "list",
        "watch",
    }


def test_a_removed_group_with_a_running_worker_stops_no_other(sandbox):
    sandbox.kubelet.behave("new", "pulling")
    groups = worker_group("old", replicas=1), worker_group("new", resources={"new": 1})
    sidecar = start(sandbox, *groups)
    workers = has_workers(sandbox, "old", 1)

    sandbox.edit(lambda cluster: cluster["spec"]["workerGroupSpecs"].pop(0))
    says(sandbox, sidecar, "group old")
    sandbox.request_resources(bundles=[{"new": 1}])
    scales_to(sandbox, PROMPTLY_S, new=1)
    assert undrained(sandbox, workers)
