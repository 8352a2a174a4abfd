"""The replica rule, in one iteration that nobody disturbs."""

import pytest

from kuberay_provider.sandbox import builders
from tests.scenarios.world import HEAD, LIST, group, only_listing


def test_launches_and_terminations_go_out_as_one_patch(world):
    world.start(group("a", 2), group("b", 1))
    world.iterate({"a": 3}, ["b-0"])
    assert (world.replicas, world.named) == ({"a": 5, "b": 0}, ["b-0"])
    assert len(world.patches) == 1


def test_asking_for_nothing_sends_nothing(world):
    world.start(group("a", 2))
    assert world.iterate() and world.iterate()
    assert world.patches == []


def test_an_iteration_lists_pods_at_most_once(world):
    world.start(group("a", 2))
    earlier = len(world.relay.sent(LIST))
    world.iterate({"a": 2}, ["a-0"], lagging=True)
    assert (world.replicas, world.named) == ({"a": 3}, ["a-0"])
    assert len(world.relay.sent(LIST)) <= earlier + 1


def test_replicas_follow_from_live_pods_and_not_from_the_spec(world):
    world.start(group("a", 0, live=4))
    world.iterate(terminate=["a-1"])
    assert (world.replicas, world.named) == ({"a": 3}, ["a-1"])


def test_replicas_below_the_live_pods_are_left_alone(world):
    world.start(group("a", 1, live=3))
    assert world.iterate()
    assert world.patches == []


def test_replicas_below_the_minimum_are_left_alone(world):
    world.start(group("a", 0, live=2, min_replicas=2))
    assert world.iterate() and world.iterate()
    assert world.patches == []


def test_a_launch_stops_at_the_maximum(world):
    world.start(group("a", 0, max_replicas=5))
    world.iterate({"a": 9})
    assert world.replicas == {"a": 5}


def test_a_termination_at_the_minimum_names_the_pod_and_keeps_the_count(world):
    world.start(group("a", 2, min_replicas=2))
    world.iterate(terminate=["a-0"])
    assert (world.replicas, world.named) == ({"a": 2}, ["a-0"])


def test_asking_again_for_pods_that_have_not_appeared_adds_none(world):
    world.start(group("a", 1))
    world.iterate({"a": 3})
    world.add_pod("a", "a-new", builders.pulling())
    world.iterate({"a": 2})
    assert world.replicas == {"a": 4}
    assert len(world.patches) == 1


def test_a_termination_keeps_the_places_of_pods_yet_to_appear(world):
    world.start(group("a", 5, live=2))
    world.iterate(terminate=["a-0"])
    assert (world.replicas, world.named) == ({"a": 4}, ["a-0"])


@pytest.mark.parametrize(("hosts", "replicas"), [(4, 1), (1, 1), (5, 2)])
def test_hosts_are_launched_in_whole_replicas(world, hosts, replicas):
    world.start(group("a", 0, hosts=4))
    world.iterate({"a": hosts})
    assert world.replicas == {"a": replicas}


@pytest.mark.parametrize("given_up", [["a-4", "a-5", "a-6", "a-7"], ["a-6"]], ids=len)
def test_hosts_are_terminated_in_whole_replicas(world, given_up):
    world.start(group("a", 2, hosts=4))
    world.iterate(terminate=given_up)
    assert (world.replicas, world.named) == ({"a": 1}, ["a-4", "a-5", "a-6", "a-7"])


def test_a_replica_that_is_half_created_is_not_launched_twice(world):
    world.start(group("a", 1, live=0, hosts=4))
    world.add_pod("a", "a-0", builders.pulling(), replica="first")
    assert world.iterate({"a": 3})
    assert world.patches == []


def test_a_suspended_group_stays_put_and_stops_no_other(world):
    world.start(group("a", 0, suspend=True), group("b", 0))
    world.iterate({"a": 3, "b": 1})
    assert world.replicas == {"a": 0, "b": 1}


@only_listing
def test_a_suspended_cluster_is_not_scaled(world):
    world.start(group("a", 1), suspend=True)
    assert world.iterate({"a": 3}, ["a-0"])
    assert world.patches == []


@only_listing
def test_an_unreadable_group_stops_no_other(world):
    world.start(group("a", 1, rayStartParams={"resources": "{not json"}), group("b", 0))
    world.iterate({"b": 2})
    assert world.replicas == {"a": 1, "b": 2}


@only_listing
def test_a_launch_in_an_unknown_group_stops_no_other(world):
    world.start(group("a", 0))
    world.iterate({"gone": 3, "a": 1})
    assert world.replicas == {"a": 1}


def test_only_workers_of_this_cluster_are_named_and_each_once(world):
    world.start(group("a", 2))
    world.add_pod("a", "foreign", cluster="other")
    world.iterate(terminate=[HEAD, "foreign", "unheard-of", "a-0", "a-0"])
    assert (world.replicas, world.named) == ({"a": 1}, ["a-0"])


@only_listing
def test_a_dry_run_sends_no_patch(world):
    world.start(group("a", 2))
    world.restart(dry_run=True)
    assert world.iterate({"a": 3}, ["a-0"])
    assert world.look() == ["a-0", "a-1"]
    assert world.patches == []
