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
