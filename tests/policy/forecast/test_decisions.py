"""What `optimize` decides, one pass at a time."""

import math
import pickle

import pytest

from kuberay_provider.model.pod import WaitReason
from kuberay_provider.model.ray_state import Constraint, Counted, Gang, Shape, TaskRun
from kuberay_provider.model.work import OnDrain, Work
from kuberay_provider.policy.decision import How
from kuberay_provider.policy.memory import Memory
from tests.policy.builders import (
    Decider,
    group,
    inspected,
    launches_of,
    pending,
    removed,
    running,
    serve_replica,
    wanted,
)

ONE, FOUR = {"CPU": 1}, {"CPU": 4}
START_S = 60
ACTOR = Work("actor", on_drain=OnDrain.STAYS, class_name="Counter")


def optimized(name, resources, *workers, price=None, settings=None, **more):
    chosen = {"optimize": "balanced", "price": price, **(settings or {})}
    return group(name, resources, *workers, settings=chosen, **more)


def finished(decider, seconds=0.5, resources=ONE, count=1):
    now = decider.now
    return tuple(
        TaskRun(f"{now}-{n}", "node", "f", resources, now - seconds, now) for n in range(count)
    )


def holding(worker, *holders):
    return inspected(worker, *holders)


def busy(name="w-0", total=ONE, used=ONE):
    return holding(running(name, total, used))


@pytest.fixture
def taught():
    """It has seen a worker take a minute to start, and a task take half a second."""
    decider = Decider()
    decider(optimized("w", ONE, pending("w-0"), least=1))
    decider(one_busy(), after=START_S)
    for _ in range(5):
        decider(optimized("w", ONE, running("w-0", ONE), least=1), task_runs=finished(decider))
    return decider


def one_busy(**more):
    return optimized("w", ONE, busy(), least=1, **more)


def test_until_a_task_has_finished_it_launches_what_ray_would():
    assert launches_of(Decider()(one_busy(), tasks=wanted(9, CPU=1))) == {"w": 9}


def test_tasks_that_will_have_started_in_time_are_held_back_with_the_reason(taught):
    decision = taught(one_busy(), tasks=wanted(9, CPU=1))
    assert not decision.launches
    [row] = decision.waiting
    assert (row.cause, row.count, row.groups) == ("optimize", 9, ("w",))
    assert "run for 0.5 s and a new worker takes 60 s to start" in row.message


def test_of_a_longer_backlog_every_task_is_launched_for_or_explained(taught):
    decision = taught(one_busy(), tasks=wanted(400, CPU=1))
    assert 0 < launches_of(decision)["w"] < 100
    assert sum(row.count for row in decision.waiting) == 400


def test_a_restart_falls_back_to_rays_rules(taught):
    taught.memory = Memory()
    assert launches_of(taught(one_busy(), tasks=wanted(9, CPU=1))) == {"w": 9}


def test_a_pending_pod_that_would_come_too_late_is_cancelled_and_a_useful_one_is_not(taught):
    def decide(*starting, after):
        cluster = optimized("w", ONE, running("w-0", ONE), *starting, least=1)
        return taught(cluster, after=after)

    decide(pending("w-1"), after=1)
    decide(pending("w-1"), after=START_S - 1)
    both = optimized("w", ONE, busy(), pending("w-1"), pending("w-2", created_at=1), least=1)
    assert removed(taught(both, tasks=wanted(9, CPU=1), after=0)) == ["w-2"]


def test_an_unschedulable_pod_is_left_to_its_timeout(taught):
    stuck = pending("w-1", WaitReason.UNSCHEDULABLE, created_at=taught.now)
    assert not removed(taught(optimized("w", ONE, busy(), stuck, least=1)))


SELECTED = Shape((("CPU", 1),), ((Constraint("zone", ("a",), negated=True),),))


@pytest.mark.parametrize(
    "demand",
    [
        {"tasks": wanted(3, CPU=0.9)},
        {"tasks": (Counted(SELECTED, 3),)},
        {"gangs": (Gang("g", wanted(3, CPU=1)),)},
        {"requested": wanted(4, CPU=1)},
    ],
    ids=["unseen-shape", "label-selector", "placement-group", "request_resources"],
)
def test_only_plain_tasks_of_a_known_shape_are_held_back(taught, demand):
    assert launches_of(taught(one_busy(), **demand)) == {"w": 3}


def test_tasks_that_a_group_without_optimize_could_take_are_not_held_back(taught):
    decision = taught(one_busy(), group("plain", ONE), tasks=wanted(4, CPU=1))
    assert launches_of(decision).total() == 4


def test_when_nothing_finishes_it_soon_launches_what_ray_would(taught):
    passes = [launches_of(taught(one_busy(), tasks=wanted(5, CPU=1)))["w"] for _ in range(7)]
    assert (passes[0], passes[-1]) == (0, 5)


def test_an_actor_that_short_tasks_keep_overtaking_gets_a_worker_within_a_start_time(taught):
    def launched():
        runs = finished(taught, count=2)
        decision = taught(one_busy(), tasks=wanted(1, CPU=1), task_runs=runs)
        return any(row.cause != "optimize" for row in decision.waiting) and decision.launches

    assert not launched()
    assert any(launched() for _ in range(START_S))


def surplus_after_a_while(decider, *holders, **more):
    """Two workers that are never idle, and work for a quarter of one each."""
    workers = [holding(running(f"w-{n}", FOUR, ONE), *holders) for n in range(2)]
    for _ in range(100):
        runs = finished(decider, 2, count=5)
        decision = decider(optimized("w", FOUR, *workers, **more), task_runs=runs, after=5)
        if decision.holds or decision.removals:
            break
    return decision


def test_a_surplus_worker_that_is_never_idle_is_drained_only_with_a_hold():
    decision = surplus_after_a_while(Decider())
    assert len(decision.holds) == 1
    assert not decision.removals


@pytest.mark.parametrize(
    ("holders", "more"),
    [
        ((ACTOR,), {}),
        ((), {"least": 2}),
        ((), {"settings": {"scale_down_paused": True}}),
    ],
    ids=["actor", "minimum", "paused"],
)
def test_a_busy_worker_stays_where_a_drain_could_stop_work_or_is_not_allowed(holders, more):
    decision = surplus_after_a_while(Decider(), *holders, **more)
    assert not (decision.holds or decision.removals)


def test_an_idle_surplus_worker_is_only_asked_to_leave(taught):
    workers = [running(f"w-{n}", ONE) for n in range(3)]
    decision = taught(optimized("w", ONE, *workers, least=1), after=45)
    assert [(each.cause, each.how) for each in decision.removals] == [("surplus", How.IF_IDLE)] * 2


def test_memory_stops_growing(taught):
    def size_after(passes):
        for n in range(passes):
            runs = finished(taught, resources={"CPU": 1 - taught.now % 997 / 2000}, count=3)
            tasks = wanted(1 + n % 50, CPU=1) if n % 13 < 2 else ()
            worker = busy() if tasks else running("w-0", ONE)
            taught(optimized("w", ONE, worker, most=20), tasks=tasks, task_runs=runs, after=7)
        return len(pickle.dumps(taught.memory.learning))

    early = size_after(260)
    assert size_after(520) < 1.2 * early


@pytest.mark.parametrize("jump", [-1e6, 0, 1e9])
def test_a_clock_that_jumps_starves_nothing(taught, jump):
    taught(one_busy(), tasks=wanted(3, CPU=1), after=jump)
    assert launches_of(taught(one_busy(), tasks=wanted(3, CPU=1), after=10))["w"] >= 3


def test_a_pod_that_is_no_longer_needed_is_not_cancelled_just_as_it_joins(taught):
    def decide(backlog, after):
        cluster = optimized("w", ONE, busy(), pending("w-1"), least=1)
        runs = finished(taught, count=10_000)
        return removed(taught(cluster, tasks=wanted(backlog, CPU=1), task_runs=runs, after=after))

    assert decide(500, after=1) == []
    assert decide(0, after=START_S - 1) == []
    assert decide(0, after=3 * START_S) == ["w-1"], "it has turned out to be slow"


def test_a_trickle_of_spread_tasks_replaces_no_worker_that_a_request_holds():
    decider = Decider()
    for step in range(150):
        workers = [busy(f"w-{n}") if n == step % 4 else running(f"w-{n}", ONE) for n in range(4)]
        runs, request = finished(decider, count=4), wanted(4, CPU=1)
        cluster = optimized("w", ONE, *workers)
        decision = decider(cluster, requested=request, task_runs=runs, after=2)
        assert not (decision.holds or decision.removals or decision.launches)


def test_a_surplus_worker_that_is_never_idle_is_not_drained_while_a_request_holds_it():
    decider, request = Decider(), wanted(8, CPU=1)
    workers = [holding(running(f"w-{n}", FOUR, ONE)) for n in range(2)]
    for _ in range(100):
        runs, cluster = finished(decider, 2, count=5), optimized("w", FOUR, *workers)
        decision = decider(cluster, requested=request, task_runs=runs, after=5)
        assert not (decision.holds or decision.removals or decision.launches)


def test_serve_replicas_that_are_replaced_at_even_gaps_are_no_pattern():
    decider, replica = Decider(), serve_replica(ONE)
    decider(optimized("w", ONE, pending("w-0")))
    steady = holding(running("w-0", ONE, ONE), replica)
    for step in range(1, 130):
        tasks = wanted(1, CPU=1) if step % 30 == 0 else ()
        decision = decider(optimized("w", ONE, steady), tasks=tasks, after=START_S)
        assert bool(decision.launches) == bool(tasks)


def test_no_deadline_is_set_while_the_pods_for_all_that_waits_are_starting(taught):
    cluster = optimized("w", ONE, busy(), pending("w-1", created_at=taught.now), least=1, most=2)
    taught(cluster, tasks=wanted(400, CPU=1))
    taught(cluster, tasks=wanted(400, CPU=1))
    [forecast] = taught.memory.learning.values()
    assert forecast.until == math.inf
