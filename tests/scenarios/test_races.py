"""Someone else writes after the provider has read the RayCluster and before its patch arrives."""

from itertools import count

import pytest

from kuberay_provider.errors import ProviderError
from tests.scenarios.world import CLUSTER, HOLD, WRITE, group, only_listing


def before_the_write(world, edit, **repeat):
    world.relay.before(WRITE, edit, **repeat)


def test_groups_that_swap_places_keep_their_own_counts(world, caplog):
    world.start(group("cpu", 0), group("gpu", 0))
    before_the_write(world, lambda: world.set_groups(*reversed(world.groups.values())))
    with caplog.at_level("INFO"):
        world.iterate({"cpu": 50})
    assert list(world.replicas.items()) == [("gpu", 0), ("cpu", 50)]
    assert "changed after we read it" in caplog.text


def test_a_name_lands_in_its_own_group_when_one_is_put_before_it(world):
    world.start(group("a", 2))
    before_the_write(world, lambda: world.set_groups(group("new", 4).spec, world.groups["a"]))
    world.iterate(terminate=["a-0"])
    assert world.replicas == {"new": 4, "a": 1}
    assert world.groups["a"]["scaleStrategy"] == {"workersToDelete": ["a-0"]}
    assert world.named == ["a-0"]


def test_a_removed_group_passes_nothing_on_to_the_one_that_takes_its_place(world):
    world.start(group("a", 1), group("b", 0))
    before_the_write(world, lambda: world.set_groups(world.groups["b"]))
    world.iterate({"a": 7, "b": 1}, ["a-0"])
    assert (world.replicas, world.named) == ({"b": 1}, [])


def test_a_manual_increase_is_kept(world):
    world.start(group("a", 2))
    before_the_write(world, lambda: world.edit("a", replicas=10))
    world.iterate({"a": 1})
    assert world.replicas == {"a": 10}


@pytest.mark.parametrize(
    ("edit", "replicas"),
    [
        ({"replicas": 0}, 6),
        ({"maxReplicas": 3}, 3),
        ({"suspend": True}, 2),
        ({"numOfHosts": 2}, 3),
    ],
    ids=str,
)
def test_a_launch_is_planned_again_on_the_edited_group(world, edit, replicas):
    world.start(group("a", 2))
    before_the_write(world, lambda: world.edit("a", **edit))
    world.iterate({"a": 4})
    assert world.replicas == {"a": replicas}


@pytest.mark.parametrize(
    ("edit", "replicas"),
    [({"replicas": 10}, 9), ({"replicas": 0}, 2), ({"minReplicas": 3}, 3)],
    ids=str,
)
def test_a_termination_is_planned_again_on_the_edited_group(world, edit, replicas):
    world.start(group("a", 3))
    before_the_write(world, lambda: world.edit("a", **edit))
    world.iterate(terminate=["a-0"])
    assert (world.replicas, world.named) == ({"a": replicas}, ["a-0"])


def test_another_writers_victim_is_kept_beside_ours(world):
    world.start(group("a", 3))
    before_the_write(world, lambda: world.edit("a", replicas=2, named=["a-1"]))
    world.iterate(terminate=["a-0"])
    assert (world.replicas, world.named) == ({"a": 1}, ["a-0", "a-1"])


def test_a_pod_that_both_writers_name_counts_once(world):
    world.start(group("a", 3))
    before_the_write(world, lambda: world.edit("a", replicas=2, named=["a-0"]))
    world.iterate(terminate=["a-0"])
    assert (world.replicas, world.named) == ({"a": 2}, ["a-0"])


def test_a_pod_that_a_revert_spares_answers_the_launch_that_would_replace_it(world):
    world.start(group("a", 2))
    world.edit("a", replicas=1, named=["a-0"])
    world.relay.before(WRITE, lambda: world.edit("a", replicas=2, named=[]))
    world.iterate({"a": 2})
    assert (world.replicas, world.named) == ({"a": 3}, [])


def test_a_name_newer_than_our_listing_is_not_cleared(world):
    def another_writer():
        world.add_pod("a", "newer")
        world.edit("a", named=["gone", "newer"])

    world.start(group("a", 1, scaleStrategy={"workersToDelete": ["gone"]}))
    before_the_write(world, another_writer)
    world.iterate()
    world.iterate()  # a watch has not seen "gone" go, and so lists first
    assert world.named == ["newer"]


def test_an_intent_dies_with_its_cluster(world):
    world.start(group("a", 0))
    before_the_write(world, lambda: world.recreate_cluster(group("a", 0)))
    world.iterate({"a": 7})
    assert world.replicas == {"a": 0}
    assert len(world.patches) == 1


def test_a_cluster_that_is_being_deleted_is_not_scaled(world):
    world.start(group("a", 0))
    world.patch_cluster({"metadata": {"finalizers": HOLD}})
    before_the_write(world, lambda: world.admin.delete("rayclusters", world.namespace, CLUSTER))
    world.iterate({"a": 7})
    assert world.replicas == {"a": 0}


@only_listing
def test_a_cluster_that_is_gone_by_the_write_is_an_error(world):
    world.start(group("a", 0))
    before_the_write(world, lambda: world.admin.delete("rayclusters", world.namespace, CLUSTER))
    with pytest.raises(ProviderError, match=world.namespace):
        world.iterate({"a": 7})


def test_a_termination_is_not_carried_over_to_a_new_cluster(world):
    world.start(group("a", 2))
    before_the_write(world, lambda: world.recreate_cluster(group("a", 2)))
    world.iterate(terminate=["a-0"])
    world.iterate()
    assert (world.replicas, world.named) == ({"a": 2}, [])


@pytest.mark.parametrize("part", ["status", "metadata"])
def test_a_write_outside_the_spec_causes_no_retry(world, part):
    numbers = count()

    def write():
        if part == "status":
            world.patch_cluster({"status": {"reason": str(next(numbers))}}, "status")
        else:
            world.patch_cluster({"metadata": {"annotations": {"seen": str(next(numbers))}}})

    world.start(group("a", 0))
    before_the_write(world, write, times=None)
    world.iterate({"a": 2})
    assert world.replicas == {"a": 2}
    assert len(world.patches) == 1


@only_listing
def test_a_writer_that_never_pauses_delays_a_termination_but_does_not_lose_it(world):
    world.start(group("a", 2), group("b", 0))
    limits = count(200)
    busy = world.relay.before(WRITE, lambda: world.edit("b", maxReplicas=next(limits)), times=None)
    world.iterate(terminate=["a-0"])
    assert world.named == [] and 1 < len(world.patches) <= 10
    busy.cancel()
    world.iterate()
    assert (world.replicas, world.named) == ({"a": 1, "b": 0}, ["a-0"])
