"""`status` tells why demand waits, from a real sidecar's report in a real GCS."""

import json

import pytest

from kuberay_provider.sandbox import Sandbox
from kuberay_provider.sandbox.builders import raycluster, worker_group

pytestmark = pytest.mark.ray


def test_status_gives_the_cause_of_unmet_demand(api_server):
    def causes():
        options = ("--cluster-name", "c", "--gcs-address", sandbox.gcs_address, "-o", "json")
        status = sandbox.start("status", "-m", "kuberay_provider", "status", *options)
        assert status.wait() == 0, status.log
        unmet = json.loads(status.log)["unmet_demand"] or ()
        return [(demand["resources"], demand["cause"]) for demand in unmet]

    with Sandbox(api_server, workers="never-start") as sandbox:
        paused = {"kuberay-provider/pause.cpu": "scale-up"}
        sandbox.apply(raycluster("c", worker_group("cpu"), annotations=paused))
        sandbox.start_sidecar()
        sandbox.request_resources(bundles=[{"CPU": 1}])
        sandbox.wait_for(lambda: causes() == [({"CPU": 1}, "paused")])
        sandbox.request_resources(bundles=[{"CPU": 64}])
        sandbox.wait_for(lambda: causes() == [({"CPU": 64}, "no-group-fits")])


LEAVES_THINGS_BEHIND = """
import ray
@ray.remote(num_cpus=0.5, resources={"held": 0.5})
class Cache:
    def ready(self): pass
ray.get(Cache.options(name="db\\x1b[2J", lifetime="detached").remote().ready.remote())
assert ray.util.placement_group([{"held": 0.25}], name="kept", lifetime="detached").wait(60)
"""


def test_status_names_what_holds_each_worker_with_a_sidecar_and_without(api_server):
    def status(*more):
        options = ("--cluster-name", "c", "--gcs-address", sandbox.gcs_address, "--workers", *more)
        command = sandbox.start("status", "-m", "kuberay_provider", "status", *options)
        assert command.wait() == 0, command.log
        return command.log

    def once_forgotten():
        shown = json.loads(status("-o", "json"))
        return shown["workers"][0]["forgotten"] and shown

    with Sandbox(api_server) as sandbox:
        held = worker_group("held", replicas=1, resources={"held": 1})
        warm = worker_group("warm", replicas=1)
        prices = {"kuberay-provider/price.held": "3", "kuberay-provider/price.warm": "1"}
        sandbox.apply(raycluster("c", held, warm, annotations=prices))
        sandbox.run_driver(LEAVES_THINGS_BEHIND)
        sandbox.wait_for(lambda: sandbox.ready("warm"))

        shown = sandbox.wait_for(once_forgotten)
        busy, idle = shown["workers"]
        assert {it["name"] for it in busy["holders"]} == {"db\x1b[2J", "kept"}
        assert busy["use"]["held"] == {"used": 0.75, "total": 1}
        assert (idle["state"], idle["reason"], idle["outdated"]) == ("idle", "idle-timeout", None)
        assert (shown["spend"]["per_hour"], shown["spend"]["idle_per_hour"]) == (4, 1)

        sandbox.request_resources(num_cpus=2)
        sandbox.start_sidecar()
        text = sandbox.wait_for(lambda: "request_resources needs it" in (it := status()) and it)
        assert "actor Cache 'db\\x1b[2J' of ended job 0" in text and "No unmet demand." in text
