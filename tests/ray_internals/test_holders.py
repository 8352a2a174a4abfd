"""Who holds a node: from made-up rows, and from a real GCS."""

import json

import pytest
from ray.core.generated.gcs_pb2 import ActorTableData, PlacementGroupTableData

from kuberay_provider.ray_internals import holders
from kuberay_provider.sandbox import Sandbox
from kuberay_provider.sandbox.builders import raycluster


def actor(name, *, node=b"a", owner=b"driver", namespace="serve", detached=True):
    return ActorTableData(
        actor_id=name.encode(),
        name=name,
        job_id=b"\1",
        ray_namespace=namespace,
        is_detached=detached,
        address={"node_id": node, "worker_id": name.encode()},
        owner_address={"worker_id": owner},
    )


def by_name(actors, groups=()):
    return {holder.name: holder for _, holder in holders.holders_of(actors, groups, {b"\1"})}


@pytest.mark.parametrize("follows", [True, False])
def test_only_what_serve_takes_off_a_draining_node_moves(monkeypatch, follows):
    monkeypatch.setattr(holders, "SERVE_FOLLOWS_DRAINS", follows)
    replica = "SERVE_REPLICA::app#model#1"
    actors = [
        actor(replica),
        actor("SERVE_PROXY_ACTOR-a"),
        actor("SERVE_CONTROLLER_ACTOR"),
        actor("SERVE_lookalike", namespace="mine"),
        actor("shard", owner=replica.encode(), detached=False),
        actor("far shard", owner=replica.encode(), detached=False, node=b"b"),
        actor("cache", owner=replica.encode()),
        actor("a driver's", detached=False),
    ]
    bundles = [{"node_id": b"a"}, {"node_id": b"a"}]
    group = PlacementGroupTableData(name="gpus", creator_actor_id=replica.encode(), bundles=bundles)
    found = by_name(actors, [group])
    with_replica = {replica, "shard", "gpus"} if follows else set()
    assert {name for name in found if found[name].moves} == {"SERVE_PROXY_ACTOR-a", *with_replica}
    assert {name for name in found if found[name].forgotten} == {"SERVE_lookalike", "cache"}


@pytest.mark.ray
def test_a_real_gcs_names_actors_and_groups_but_not_our_holds(api_server):
    with Sandbox(api_server) as sandbox:
        sandbox.apply(raycluster("holders"))
        actors = """
            import ray
            @ray.remote(num_cpus=0)
            class Cache:
                def ready(self): pass
        """
        sandbox.run_driver(f"""{actors}
            ray.init()
            ray.get(Cache.options(name="left", lifetime="detached").remote().ready.remote())
            ray.get(Cache.options(name="ended").remote().ready.remote())
            kept = ray.util.placement_group([{{"memory": 9}}], name="kept", lifetime="detached")
            assert kept.wait()
        """)
        printed = sandbox.run_driver(f"""{actors}
            import os, msgspec
            from kuberay_provider.ray_internals import holders, holds
            ray.init(namespace=holds.NAMESPACE)
            assert ray.util.placement_group([{{"memory": 7}}], lifetime="detached").wait()
            live = Cache.options(name="live", namespace="mine", lifetime="detached").remote()
            ray.get(live.ready.remote())
            found = holders.read_holders(os.environ["RAY_ADDRESS"], 30)
            print("found", msgspec.json.encode(found[ray.nodes()[0]["NodeID"]]).decode())
        """)
    found = json.loads(printed.partition("found ")[2].splitlines()[0])
    assert sorted((h["name"], h["kind"], h["class_name"], h["forgotten"]) for h in found) == [
        ("kept", "placement-group", "", True),
        ("left", "actor", "Cache", True),
        ("live", "actor", "Cache", False),
    ]
