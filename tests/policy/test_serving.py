"""`optimize` packs Serve's replicas, moves them to cheaper groups, and spreads them over spot."""

import pytest
from msgspec.structs import replace

from kuberay_provider.model.annotations import Budget
from kuberay_provider.model.pod import Wait, WaitReason
from kuberay_provider.model.ray_state import Constraint, Shape, shape_of
from kuberay_provider.model.work import OnDrain, Work
from kuberay_provider.replicas.backoff import BackOff
from tests.policy.builders import (
    Decider,
    group,
    holding,
    launches_of,
    pending,
    removed,
    running,
    serve_replica,
    wanted,
)

ONE, FOUR, GPU = {"CPU": 1}, {"CPU": 4}, {"GPU": 1}
REPLICA, ACTOR = serve_replica(ONE), Work("actor", shape_of(ONE), OnDrain.STAYS)
STOPPING = replace(REPLICA, phase="stopping")
BLOCKED = WaitReason.UNSCHEDULABLE


def optimized(name, offer, *workers, price=None, spot=False, settings=None, **more):
    chosen = {"optimize": "balanced", "price": price, "spot": spot, **(settings or {})}
    return group(name, offer, *workers, settings=chosen, **more)


def serve(name, count, work=REPLICA):
    return holding(name, FOUR, *[work] * count)


def packing(*workers, **more):
    decider, cluster = Decider(), optimized("w", FOUR, *workers, **more)
    assert not decider(cluster).holds
    decision = decider(cluster, after=61)
    assert not decision.launches
    return decision


def test_replicas_are_packed_onto_fewer_workers_the_emptiest_first():
    assert packing(serve("w-0", 2), serve("w-1", 1), serve("w-2", 3)).holds == {"w-1"}
    assert packing(serve("w-0", 3), serve("w-1", 2), serve("w-2", 3)).holds == {"w-1"}


@pytest.mark.parametrize(("age", "drained"), [(600, set()), (2 * 86400, {"w-0"})])
def test_packing_leaves_room_for_a_burst_while_replicas_come_and_go(age, drained):
    work = replace(REPLICA, started_at=Decider().now - age)
    full = [serve(f"w-{n}", 4, work) for n in (2, 3)]
    assert packing(serve("w-0", 1, work), serve("w-1", 3, work), *full).holds == drained
    roomy = [serve(f"w-{n}", 3, work) for n in (1, 2, 3)]
    assert packing(serve("w-0", 1, work), *roomy).holds == {"w-0"}


def test_packing_leaves_no_room_for_the_growth_of_replicas_of_another_shape():
    small = serve_replica({"CPU": 0.25}, "app:small", started_at=Decider().now)
    assert packing(serve("w-0", 1), serve("w-1", 3), serve("w-2", 16, small)).holds == {"w-0"}


def test_replicas_stay_if_they_do_not_fit_or_would_not_move_or_would_only_swap_workers():
    assert not packing(serve("w-0", 3), serve("w-1", 2)).holds
    assert not packing(serve("w-0", 1, ACTOR), serve("w-1", 1, ACTOR)).holds
    assert not packing(serve("w-0", 1), serve("w-1", 1), running("w-2", FOUR)).holds
    assert not packing(serve("w-0", 1), serve("w-1", 1, serve_replica(ONE, phase="stopping"))).holds
    assert not packing(serve("w-0", 1), serve("w-1", 1), least=2).holds


@pytest.mark.parametrize(
    "shape",
    [
        Shape((("CPU", 1),), ((Constraint("zone", ("a",)),),)),
        Shape((("CPU", 1), ("node:10.0.0.1", 0.01))),
    ],
)
def test_replicas_that_chose_their_workers_are_not_packed(shape):
    chooser = Work("actor", shape, OnDrain.MOVES, deployment="app:model")
    assert not packing(serve("w-0", 1, chooser), serve("w-1", 1, chooser)).holds


def test_a_replica_with_long_requests_stays_with_the_reason_and_another_moves():
    slow = serve_replica(ONE, "app:slow", OnDrain.HARMED, caution="raise its timeout")
    decision = packing(serve("w-0", 1, slow), serve("w-1", 2))
    assert decision.holds == {"w-1"} and "raise its timeout" in decision.stays["w-0"].message


@pytest.mark.parametrize("kind", ["actor", "bundle"])
def test_replicas_move_to_the_cheaper_group_when_its_back_off_ends_replacement_first(kind):
    work = Work(kind, shape_of(ONE), OnDrain.MOVES, deployment="app:model")
    dear = optimized("dear", FOUR, holding("dear-0", FOUR, serve_replica({}), *[work] * 4), price=1)
    decider = Decider()
    back_off = BackOff(decider.now + 300, Wait(BLOCKED))

    def decide(*spot, after=1):
        cheap = optimized("spot", FOUR, *spot, price=0.3, back_off=back_off)
        return decider(cheap, dear, after=after)

    assert not decide(after=299).launches
    assert launches_of(decide()) == {"spot": 1}
    waiting = decide(pending("spot-0"))
    assert not (waiting.holds or waiting.launches or waiting.removals)
    assert decide(running("spot-0", FOUR)).holds == {"dear-0"}


def test_an_actor_that_would_never_move_gets_no_cheaper_replacement():
    dear = optimized("dear", FOUR, serve("dear-0", 4, ACTOR), price=1)
    with_a_task = replace(running("dear-0", FOUR, {"CPU": 2}), work=(REPLICA,))
    for each in (dear, optimized("dear", FOUR, with_a_task, price=1)):
        decision = Decider()(optimized("spot", FOUR, price=0.3), each)
        assert not (decision.launches or decision.holds or decision.inspect)


def test_a_cpu_replica_leaves_a_gpu_worker_and_small_workers_fill_a_large_one_together():
    gpu = optimized("gpu", FOUR | GPU, holding("gpu-0", FOUR | GPU, REPLICA), price=3)
    assert launches_of(Decider()(gpu, optimized("cpu", FOUR, price=0.1))) == {"cpu": 1}

    def onto_large(count):
        small = [holding(f"small-{n}", ONE, REPLICA) for n in range(count)]
        groups = optimized("small", ONE, *small, price=1), optimized("large", FOUR, price=2.5)
        return launches_of(Decider()(*groups))

    assert (onto_large(2), onto_large(3)) == ({}, {"large": 1})


def zones(dear=0, budget=None, **workers):
    """Each zone has that many workers with a replica, or just those pods."""

    def pods(name, given):
        counted = isinstance(given, int)
        return [holding(f"{name}-{n}", ONE, REPLICA) for n in range(given)] if counted else given

    spot = [optimized(n, ONE, *pods(n, it), price=0.3, spot=True) for n, it in workers.items()]
    settings = budget and {"disruption_budget": Budget(budget)}
    return *spot, optimized("dear", ONE, *pods("dear", dear), price=1, settings=settings)


def waiting(count):
    return {"tasks": wanted(count, **ONE), "unplaced": (REPLICA,) * count}


def test_new_replicas_share_the_spot_groups_evenly_and_none_gets_more_than_three_fifths():
    assert launches_of(Decider()(*zones(a=0, b=0, c=0), **waiting(9))) == {"a": 3, "b": 3, "c": 3}
    assert launches_of(Decider()(*zones(a=0), **waiting(10))) == {"a": 6, "dear": 4}
    assert launches_of(Decider()(zones(a=0)[0], **waiting(8))) == {"a": 8}
    assert launches_of(Decider()(*zones(a=0), tasks=wanted(8, **ONE))) == {"a": 8}


def test_a_new_replica_goes_to_on_demand_only_if_no_spot_group_may_take_it():
    decider = Decider()
    decider(*zones(a=2, b=2, c=2))
    decider(*zones(a=2, b=0, c=0))
    decider(*zones(a=6, b=0, c=10), after=600)
    assert launches_of(decider(*zones(a=6, b=0, c=10), after=5, **waiting(1))) == {"a": 1}


def test_replicas_move_back_together_up_to_three_fifths_unless_a_budget_is_set():
    assert launches_of(Decider()(*zones(a=0, dear=10))) == {"a": 6}
    assert launches_of(Decider()(*zones(a=0, dear=8, budget=1))) == {"a": 1}
    assert launches_of(Decider()(*zones(a=4, b=4))) == {}
    assert launches_of(Decider()(*zones(a=5, b=0))) == {"b": 2}


def test_a_pod_that_is_nearly_up_stays_for_its_replica_when_spot_returns():
    decider, nearly_up = Decider(), [*zones(dear=4)[0].workers, pending("dear-9")]
    decider(*zones(a=[pending("a-0", BLOCKED)], dear=nearly_up), **waiting(1))
    decider(*zones(a=[pending("a-0", BLOCKED)], dear=nearly_up), after=40, **waiting(1))
    assert launches_of(decider(*zones(a=[pending("a-0")], dear=nearly_up), **waiting(1))) == {
        "a": 2
    }
    spot = [pending(f"a-{n}") for n in range(3)]
    for _ in range(3):
        decision = decider(*zones(a=spot, dear=nearly_up), **waiting(1))
        assert not (decision.launches or decision.removals)


def test_a_pod_stays_for_a_waiting_replica_while_another_takes_its_first():
    decider = Decider()
    decider(*zones(dear=[pending("dear-0"), pending("dear-1")]), **waiting(2))
    first = holding("dear-0", ONE, serve_replica(ONE, phase="starting"))
    for _ in range(6):
        assert not decider(*zones(dear=[first, pending("dear-1")]), **waiting(1)).removals


def test_a_spot_group_that_has_just_lost_every_worker_is_not_asked_for_their_replacements():
    decider = Decider()
    decider(*zones(a=3, dear=3))
    assert launches_of(decider(*zones(a=0, dear=3), **waiting(3))) == {"dear": 3}


def test_a_worker_that_serve_has_left_goes_at_once_unless_few_replicas_still_run():
    def after_scaling_down(before, after, work=STOPPING):
        decider, workers = Decider(), zones(dear=after)[0].workers
        names = [f"left-{n}" for n in range(before - after)]
        decider(*zones(dear=[*workers, *(holding(name, ONE, work) for name in names)]))
        return removed(decider(*zones(dear=[*workers, *(running(name, ONE) for name in names)])))

    assert after_scaling_down(5, 3) == ["left-0", "left-1"]
    assert after_scaling_down(5, 2) == after_scaling_down(5, 3, ACTOR) == []


def test_workers_that_serve_has_left_take_the_replicas_of_a_spot_group_that_now_has_too_many():
    decider, stopping = Decider(), [holding(f"dear-{n}", ONE, STOPPING) for n in range(3)]
    assert not decider(*zones(a=5, dear=stopping)).launches
    left = [running("dear-0", ONE), running("dear-1", ONE), stopping[2]]
    decision = decider(*zones(a=5, dear=left))
    assert decision.holds == {"a-0", "a-1"} and not (decision.launches or decision.removals)


def test_a_replica_that_still_stops_sends_no_new_one_to_on_demand():
    a = [*zones(a=2)[0].workers, holding("a-9", ONE, STOPPING)]
    assert launches_of(Decider()(*zones(a=a, b=3), **waiting(1))) == {"a": 1}


def test_a_worker_whose_replica_has_crashed_stays_for_the_one_that_serve_will_start():
    decider, others = Decider(), zones(dear=3)[0].workers
    decider(*zones(dear=[*others, holding("crashed", ONE, REPLICA)]))
    # Serve asks for nothing until its next health check.
    assert not decider(*zones(dear=[*others, running("crashed", ONE)])).removals


def test_a_full_spot_group_keeps_one_pod_waiting_and_serve_goes_elsewhere_within_seconds():
    decider, blocked = Decider(), [pending(f"a-{n}", BLOCKED) for n in range(3)]
    assert not decider(*zones(a=blocked, dear=2), **waiting(3)).launches
    assert launches_of(decider(*zones(a=blocked, dear=2), after=3, **waiting(3))) == {"dear": 3}
    assert len(removed(decider(*zones(a=blocked, dear=6)))) == 2
    later = decider(*zones(a=blocked[:1], dear=6), after=7200)
    assert not (later.removals or later.launches) and "spot machine" in later.stays["a-0"].message


def test_groups_that_were_lost_together_count_as_one():
    decider = Decider()
    decider(*zones(a=2, b=2, dear=4))
    decider(*zones(a=0, b=0, dear=4))
    assert sum(launches_of(decider(*zones(a=0, b=0, dear=8), after=600)).values()) == 5
    assert sum(launches_of(decider(*zones(a=0, b=0, dear=8), after=86400)).values()) == 8


def test_a_lone_replica_gets_a_spare_in_another_spot_group_once_a_loss_has_been_seen():
    decider = Decider()
    assert not decider(*zones(a=1, b=0)).launches
    decider(*zones(a=0, b=0))
    assert launches_of(decider(*zones(a=0, b=1), after=600)) == {"a": 1}
    spare = zones(a=[running("a-9", ONE, idle_for=999)], b=1)
    assert removed(decider(*spare)) == [] and removed(decider(*spare, after=86400)) == ["a-9"]


def test_a_spare_that_cannot_be_scheduled_waits_in_each_group_and_is_not_asked_for_again():
    decider = Decider()
    decider(*zones(a=1, b=0, c=0)[:3])
    decider(*zones(a=0, b=0, c=0)[:3])
    full = zones(a=[pending("a-1", BLOCKED)], b=1, c=[pending("c-0", BLOCKED)])[:3]
    for decision in (decider(*full, after=seconds) for seconds in (600, 5, 5, 600)):
        assert not (decision.launches or decision.removals)


def test_the_copy_of_its_code_that_each_replica_has_does_not_keep_it_from_being_packed():
    workers = [serve(f"w-{n}", 1) for n in range(2)]
    with_objects = [replace(it, nodes=(replace(it.nodes[0], has_objects=True),)) for it in workers]
    assert packing(*with_objects).holds == {"w-0"}
