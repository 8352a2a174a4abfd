"""What one iteration leaves for the next: names to clear, reverts to undo, pods that never come."""

import pytest
from ray.autoscaler.node_launch_exception import NodeLaunchException

from kuberay_provider.sandbox import builders
from tests.scenarios.world import LIST, WATCH, group, only_listing, only_watching
from tests.waiting import until


def test_a_pod_that_never_goes_stays_named_and_stops_no_other_group(world):
    world.start(group("a", 1), group("b", 0))
    world.iterate(terminate=["a-0"])
    world.iterate({"b": 4})
    assert (world.replicas, world.named) == ({"a": 0, "b": 4}, ["a-0"])


def test_a_pod_that_never_goes_does_not_stop_its_own_group(world):
    world.start(group("a", 2))
    world.iterate(terminate=["a-0"])
    assert world.look() == ["a-1"]
    world.finish({"a": 2})
    assert (world.replicas, world.named) == ({"a": 3}, ["a-0"])


def test_a_name_is_cleared_once_its_pod_has_gone(world):
    world.start(group("a", 2))
    world.iterate(terminate=["a-0"])
    world.delete_pod("a-0")
    world.iterate()
    world.iterate()
    assert (world.replicas, world.named) == ({"a": 1}, [])
    assert len(world.patches) == 2


def test_clearing_shares_the_patch_and_spares_pods_that_are_still_there(world):
    world.start(group("a", 3))
    world.iterate(terminate=["a-0", "a-1"])
    world.delete_pod("a-0")
    world.delete_pod("a-1", held=True)
    world.iterate({"a": 1})
    assert (world.replicas, world.named) == ({"a": 2}, ["a-1"])
    assert len(world.patches) == 2


@only_listing
def test_other_keys_of_the_scale_strategy_survive(world):
    gate = {"scaleGate": [{"name": "example.com/quota"}]}
    world.start(group("a", 2, scaleStrategy=gate))
    if world.groups["a"]["scaleStrategy"] != gate:
        pytest.skip("this CRD has no scaleGate")
    world.iterate(terminate=["a-0"])
    assert world.groups["a"]["scaleStrategy"] == gate | {"workersToDelete": ["a-0"]}
    world.delete_pod("a-0")
    world.iterate()
    assert world.named == [] and gate.items() <= world.groups["a"]["scaleStrategy"].items()


def test_a_new_process_needs_nothing_from_the_old_one(world):
    world.start(group("a", 2), group("b", 0))
    world.iterate({"b": 3}, ["a-0"])
    world.delete_pod("a-0")
    world.restart()
    world.iterate({"b": 3}, lagging=True)
    assert (world.replicas, world.named) == ({"a": 1, "b": 3}, [])


def test_a_reverted_termination_is_sent_again_with_a_warning(world, caplog):
    world.start(group("a", 2))
    world.iterate(terminate=["a-0"])
    world.edit("a", replicas=2, named=[])
    assert world.look() == ["a-1"]
    world.finish()
    assert (world.replicas, world.named) == ({"a": 1}, ["a-0"])
    assert "reverted" in caplog.text


def test_a_reverted_launch_is_sent_again_with_back_off(world):
    world.start(group("a", 0))
    for _ in range(20):
        world.iterate({"a": 5})
        world.edit("a", replicas=0)
    assert 2 <= len(world.patches) <= 8
    world.skipped_s = 61
    world.iterate({"a": 5})
    assert world.replicas == {"a": 5}


def test_a_worker_that_came_back_to_life_is_not_named_again(world):
    world.start(group("a", 2))
    world.iterate(terminate=["a-0"])
    world.edit("a", replicas=2, named=[])
    world.set_status("a-0", builders.running(restarts=1))
    world.iterate()
    assert (world.replicas, world.named) == ({"a": 2}, [])
    assert world.look() == ["a-0", "a-1"]


def test_parts_of_replicas_that_come_and_go_are_no_progress(world):
    world.start(group("a", 1, hosts=2))
    world.iterate({"a": 2})
    for attempt, world.skipped_s in enumerate((40, 80)):
        world.add_pod("a", f"part-{attempt}", builders.pulling(), replica=f"try-{attempt}")
        world.iterate({"a": 1})
        world.delete_pod(f"part-{attempt}")
        world.iterate({"a": 2})
    world.add_pod("a", "last", builders.pulling(), replica="last-try")
    world.skipped_s = 121
    world.iterate()
    assert (world.replicas, world.named) == ({"a": 1}, [])

    world.add_pod("a", "late", builders.pulling(), replica="under-way")
    with pytest.raises(NodeLaunchException):
        world.iterate({"a": 1})


def test_a_pod_that_vanishes_as_it_is_given_up_is_not_replaced(world):
    world.start(group("a", 3))
    world.look()
    world.delete_pod("a-0")
    world.finish(terminate=["a-0"])
    world.iterate()
    world.iterate()
    assert (world.replicas, world.named) == ({"a": 2}, [])


def test_only_the_first_group_whose_pods_never_come_backs_off(world):
    world.start(group("gpu", 1), group("cpu", 0))
    world.restart(create_timeout=100)
    world.iterate({"gpu": 4, "cpu": 2})
    world.skipped_s = 101
    world.iterate({"cpu": 2})
    assert world.replicas == {"gpu": 1, "cpu": 2}
    with pytest.raises(NodeLaunchException):
        world.iterate({"gpu": 4})


def test_a_slow_operator_is_given_time_while_pods_keep_appearing(world):
    world.start(group("a", 0))
    world.restart(create_timeout=100)
    for made in range(3):
        world.iterate({"a": 5 - made})
        world.add_pod("a", f"a-{made}", builders.pulling())
        world.skipped_s += 70
    world.iterate({"a": 2})
    assert world.replicas == {"a": 5}


@only_watching
def test_a_watch_spares_the_listings(world):
    world.start(group("a", 1))
    world.iterate({"a": 1})
    until(lambda: world.relay.sent(WATCH))
    world.add_pod("a", "a-1")
    assert world.look() == ["a-0", "a-1"]
    assert len(world.relay.sent(LIST)) == 1


@only_watching
def test_a_lagging_watch_loses_no_name_of_a_pod_that_it_has_not_seen(world):
    world.start(group("a", 1))
    world.iterate()
    with world.relay.frozen_watches():
        world.add_pod("a", "unseen")
        world.edit("a", named=["unseen"])
        for _ in range(2):
            world.iterate(lagging=True)
            assert world.named == ["unseen"]


@only_watching
def test_a_lagging_watch_does_not_pass_for_pods_that_never_came(world):
    world.start(group("a", 0))
    with world.relay.frozen_watches():
        world.iterate({"a": 2})
        world.add_pod("a", "a-0")
        world.add_pod("a", "a-1")
        world.skipped_s = 1000
        world.iterate(lagging=True)
        world.iterate(lagging=True)
    assert world.replicas == {"a": 2}


@only_watching
def test_a_lagging_watch_leaves_room_for_the_pods_that_it_has_not_seen(world):
    world.start(group("a", 2))
    with world.relay.frozen_watches():
        world.iterate({"a": 2})
        world.add_pod("a", "a-2")
        world.add_pod("a", "a-3")
        world.iterate(terminate=["a-0"], lagging=True)
    assert (world.replicas, world.named) == ({"a": 3}, ["a-0"])
