"""The plugin under Ray's real v1 autoscaler, which loads it from a config. The test is the GCS."""

from contextlib import closing

import pytest
from ray.autoscaler._private.autoscaler import StandardAutoscaler
from ray.autoscaler._private.load_metrics import LoadMetrics

from tests.scenarios.world import group

HOUR_S = 3600


class Ray:
    def __init__(self, world):
        self.drained = set()
        self._world, self._load = world, LoadMetrics()
        config = world.config()
        self.autoscaler = StandardAutoscaler(lambda: config, self._load, self, update_interval_s=0)

    def drain_nodes(self, node_ids, timeout):
        self.drained.update(node_id.decode() for node_id in node_ids)
        return node_ids

    def update(self, idle=(), waiting_cpus=0):
        for pod in self._world.admin.list("pods", self._world.namespace)["items"]:
            name, ip = pod["metadata"]["name"], pod["status"]["podIP"]
            free, idle_s = (1, HOUR_S) if name in idle else (0, 0)
            demand = [{"CPU": 1}] * waiting_cpus
            self._load.update(ip, name.encode(), {"CPU": 1}, {"CPU": free}, idle_s, demand)
        self.autoscaler.update()

    def close(self):
        self.autoscaler.provider.close()


@pytest.fixture
def ray(world):
    world.start(group("a", 2))
    with closing(Ray(world)) as ray:
        yield ray


def test_demand_adds_workers_once_and_idleness_removes_them(world, ray):
    ray.update(waiting_cpus=3)
    ray.update(waiting_cpus=3)
    assert (world.replicas, len(world.patches)) == ({"a": 5}, 1)
    ray.update(idle=["a-1"])
    assert (world.replicas, world.named, ray.drained) == ({"a": 4}, ["a-1"], {"a-1"})
    assert ray.autoscaler.num_failures == 0


def test_an_outage_costs_no_worker_and_none_of_v1s_five_lives(world, ray, no_pauses):
    ray.update()
    with world.relay.outage():
        for _ in range(2 * ray.autoscaler.max_failures):
            ray.update(idle=["a-0"], waiting_cpus=1)
    assert (ray.autoscaler.num_failures, ray.drained) == (0, set())
    ray.update(waiting_cpus=2)
    assert (world.replicas, world.named, ray.drained) == ({"a": 4}, [], set())
