import copy
import logging
import random
import sys

import pytest
from hypothesis import HealthCheck, given, settings, strategies
from ray.autoscaler.v2 import scheduler as ray_scheduler
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.core.generated.instance_manager_pb2 import Instance

from kuberay_provider.sidecar.fast import scheduler
from kuberay_provider.sidecar.fast.full_nodes import without_full_nodes
from kuberay_provider.sidecar.fast.scheduler import FastScheduler
from tests.fast import builders, cases
from tests.fast.builders import gang, instance, node_type, request, tasks
from tests.fast.rays_answer import comparable, rays_answer

WORKER = node_type("worker", {"CPU": 4, "memory": 16})


@pytest.fixture
def handed_to_ray(monkeypatch):
    """The requests that Ray's own search had to decide."""
    requests = []
    schedule = scheduler._RaysSearch.schedule

    def spy(self, request):
        requests.append(request)
        return schedule(self, request)

    monkeypatch.setattr(scheduler._RaysSearch, "schedule", spy)
    return requests


def decide(asked):
    return comparable(*FastScheduler().decide(asked))


def test_the_fast_path_gives_rays_answer_and_leaves_the_request_alone(handed_to_ray):
    answers = []

    @settings(
        max_examples=400,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategies.integers(0, 2**32))
    def agree(seed):
        asked = cases.random_request(random.Random(seed))
        before = copy.deepcopy(asked)
        answers.append(decide(asked))
        assert asked == before
        assert answers[-1] == rays_answer(asked)

    agree()
    assert len(handed_to_ray) < 0.15 * len(answers)
    for part in set(answers[0]) - {"to_ippr"}:
        assert sum(bool(answer[part]) for answer in answers) > 10, f"the cases hardly test {part}"


def test_leaving_out_full_nodes_changes_no_decision():
    asked = (cases.random_request(random.Random(seed)) for seed in range(4000))
    shortened = [
        each
        for each in asked
        if len(without_full_nodes(each).current_instances) < len(each.current_instances)
    ]
    assert len(shortened) > 50
    for each in shortened:
        assert decide(each) == rays_answer(each)


def workers(size, status=Instance.RAY_RUNNING, **state):
    return [instance(number, WORKER, status, **state) for number in range(size)]


def gangs(count, strategy):
    return [gang(name, [{"CPU": 3}] * 2, strategy) for name in range(count)]


WORKLOADS = {
    "all busy": lambda n: {
        "instances": workers(n, used={"CPU": 4}),
        "demand": [tasks(1, {"CPU": 1})],
    },
    "all idle": lambda n: {
        "instances": workers(n, idle_ms=90_000),
        "demand": [tasks(n, {"CPU": 1})],
    },
    "each a little different": lambda n: {
        "instances": [instance(k, WORKER, used={"object_store_memory": k}) for k in range(n)],
        "demand": [tasks(3 * n, {"CPU": 1})],
    },
    "a burst": lambda n: {"demand": [tasks(n, {"CPU": 3}), tasks(2 * n, {"CPU": 1})]},
    "all pending": lambda n: {
        "instances": workers(n, Instance.ALLOCATED),
        "demand": [tasks(4 * n, {"CPU": 1})],
    },
    "request_resources": lambda n: {
        "instances": workers(n, used={"CPU": 4}),
        "constraint": [tasks(4 * n, {"CPU": 1})],
    },
    "placement groups on new nodes": lambda n: {
        "instances": workers(n, used={"CPU": 4}),
        "gangs": gangs(n // 2, None),
    },
    "spread placement groups on idle nodes": lambda n: {
        "instances": workers(n),
        "gangs": gangs(n // 2, builders.SPREAD),
        "demand": [tasks(n, {"CPU": 1})],
    },
}


def calls_to_decide(asked):
    """Function calls stand in for time, because they are the same on a loaded machine."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    previous = sys.getprofile()
    sys.setprofile(count)
    try:
        FastScheduler().decide(asked)
    finally:
        sys.setprofile(previous)
    return calls


@pytest.mark.parametrize("name", WORKLOADS)
def test_cost_grows_no_faster_than_the_cluster(name, handed_to_ray):
    small, large = (calls_to_decide(request([WORKER], **WORKLOADS[name](n))) for n in (50, 400))
    assert not handed_to_ray
    assert large < 1.05 * 8 * small


@pytest.mark.parametrize("name", WORKLOADS)
def test_large_clusters_are_decided_by_the_same_rules(name):
    asked = request([WORKER], **WORKLOADS[name](20))
    assert decide(asked) == rays_answer(asked)


def test_the_later_of_equal_pending_workers_are_spare():
    statuses = [Instance.ALLOCATED, Instance.ALLOCATED, Instance.REQUESTED, Instance.QUEUED]
    pending = [instance(number, WORKER, status) for number, status in enumerate(statuses)]
    asked = request([WORKER], pending, demand=[tasks(5, {"CPU": 1})])
    assert FastScheduler().decide(asked).spare == ["i2", "i3"]


def test_a_full_node_still_decides_which_of_two_equal_types_comes_first():
    other = node_type("other", WORKER.resources)
    pending = [instance(n, kind, Instance.ALLOCATED) for n, kind in ((2, other), (3, WORKER))]
    nodes = workers(2, used={"CPU": 4}) + pending
    asked = request([WORKER, other], nodes, demand=[tasks(1, {"CPU": 1})])
    assert decide(asked) == rays_answer(asked)


def test_a_pending_head_is_never_spare():
    head = node_type("head", {"CPU": 0})
    asked = request([head], [instance(0, head, Instance.ALLOCATED)])
    assert FastScheduler().decide(asked).spare == []


def test_an_input_from_a_newer_ray_goes_to_rays_search_and_still_names_the_spare(handed_to_ray):
    asked = request([WORKER], workers(3, Instance.ALLOCATED), demand=[tasks(5, {"CPU": 1})])
    asked.input_of_a_newer_ray = {"worker": 1}
    assert FastScheduler().decide(asked).spare == ["i2"]
    assert len(handed_to_ray) == 1


@pytest.mark.parametrize("status", [Instance.RAY_RUNNING, Instance.ALLOCATED])
def test_what_a_node_was_given_earlier_counts_as_it_does_for_ray(status):
    # The task avoids GPU nodes, except for the one whose placement group had a selector.
    gpu = node_type("gpu", {"CPU": 4, "GPU": 1}, labels={"zone": "a"})
    small = node_type("small", {"CPU": 1})
    nodes = [
        instance(n, config, status, idle_ms=90_000) for n, config in enumerate([gpu, gpu, small])
    ]
    groups = [gang(0, [{"CPU": 3}], None, [[("zone", cases.IN, ["a"])]]), gang(1, [{"CPU": 3}])]
    asked = request([gpu, small], nodes, gangs=groups, demand=[tasks(1, {"CPU": 1})])
    assert decide(asked) == rays_answer(asked)


@pytest.mark.skipif(not hasattr(SchedulingRequest, "ippr_specs"), reason="Ray cannot resize pods")
def test_in_place_resize_is_decided_by_ray_without_touching_the_statuses():
    from ray.autoscaler.v2.schema import IPPRGroupSpec, IPPRSpecs, IPPRStatus

    spec = IPPRGroupSpec(min_cpu=4, max_cpu=8, min_memory=16, max_memory=32, resize_timeout=60)
    status = IPPRStatus(
        "pod0", spec, current_cpu=4, current_memory=16, desired_cpu=4, desired_memory=16
    )
    asked = request(
        [WORKER],
        workers(1, used={"CPU": 4}),
        demand=[tasks(1, {"CPU": 2})],
        ippr_specs=IPPRSpecs(groups={"worker": spec}),
        ippr_statuses={"pod0": status},
    )
    reply = FastScheduler().decide(asked).reply
    assert [(each.cloud_instance_id, each.desired_cpu) for each in reply.to_ippr] == [("pod0", 8)]
    assert reply.to_launch == []
    assert (status.raylet_id, status.desired_cpu) == (None, 4)


def test_idle_nodes_kept_for_min_workers_are_not_logged(caplog):
    kept = node_type("worker", {"CPU": 4}, least=3)
    asked = request([kept], [instance(number, kept, idle_ms=90_000) for number in range(3)])
    ray_scheduler.logger.addHandler(caplog.handler)  # Ray's loggers do not reach the root
    try:
        with caplog.at_level(logging.INFO):
            assert FastScheduler().decide(asked).reply.to_terminate == []
    finally:
        ray_scheduler.logger.removeHandler(caplog.handler)
    assert caplog.messages == []


def test_rays_own_scheduler_is_not_patched():
    names = ResourceDemandScheduler.schedule.__globals__
    assert names["ResourceDemandScheduler"] is ResourceDemandScheduler
    assert ResourceDemandScheduler._try_schedule.__module__ == ray_scheduler.__name__
