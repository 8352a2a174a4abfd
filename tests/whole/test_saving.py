"""`optimize`, `price`, `headroom` and `limit` on real Ray."""

import pytest

from kuberay_provider.sandbox.builders import worker_group
from tests.whole.support import goes, has_pods, has_workers, needs_ray, start, stays_at
from tests.whole.work import SERVE, Work

pytestmark = pytest.mark.ray

needs_moving_replicas = needs_ray(2, 61, "does not tell Serve of a drain")


def prefixed(annotations):
    return {f"kuberay-provider/{name}": value for name, value in annotations.items()}


@needs_moving_replicas
def test_serve_replicas_are_packed_onto_one_worker_and_no_request_fails(sandbox):
    group = worker_group("a", cpu=2, resources={"serve": 2}, replicas=2, min_replicas=2)
    sidecar = start(sandbox, group, idle_timeout=3, annotations=prefixed({"optimize": "balanced"}))
    both = has_workers(sandbox, "a", 2)
    serve = Work(sandbox, SERVE, port=sandbox.free_port(), replicas=2)
    assert serve.runs_on(2) == both

    sandbox.edit_group("a", minReplicas=0)
    has_pods(sandbox, "a", 1)
    assert "its replicas fit on the other workers" in sidecar.log
    stays_at(sandbox, a=1)
    serve.finish()
    assert sorted(sandbox.pods_ever("a")) == both


@needs_moving_replicas
def test_a_serve_replica_moves_back_to_the_cheaper_group_and_no_request_fails(sandbox):
    sandbox.kubelet.behave("spot", "unschedulable")
    groups = [worker_group(name, resources={"serve": 1}) for name in ("dear", "spot")]
    prices = {"price.dear": "1", "price.spot": "0.3"}
    timing = {"schedule-timeout": "2s", "retry-after": "2s", "schedule-timeout.dear": "10m"}
    annotations = prefixed({"optimize": "balanced", **prices, **timing})
    sidecar = start(sandbox, *groups, annotations=annotations)
    serve = Work(sandbox, SERVE, port=sandbox.free_port(), replicas=1)
    [dear] = serve.runs_on()
    assert sandbox.pods_ever("dear") == [dear] and sandbox.pods_ever("spot")

    sandbox.annotate(prefixed({"schedule-timeout": "10m"}))
    sandbox.kubelet.behave("spot", "ray")
    goes(sandbox, dear)
    assert "moves its work to the cheaper group spot" in sidecar.log
    assert set(serve.runs_on(2)) == {dear, *has_workers(sandbox, "spot", 1)}
    serve.finish()


def test_headroom_is_launched_up_to_the_limit(sandbox):
    sandbox.kubelet.behave("a", "pulling")
    annotations = prefixed({"headroom.a": "3", "limit": "CPU=4"})
    start(sandbox, worker_group("a", cpu=2), annotations=annotations)
    has_pods(sandbox, "a", 2)
    stays_at(sandbox, a=2)
    sandbox.annotate(prefixed({"limit": "CPU=100"}))
    has_pods(sandbox, "a", 3)
