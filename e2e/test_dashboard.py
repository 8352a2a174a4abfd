"""Every query of the Grafana dashboard, in a real Prometheus that scrapes the real sidecar."""

import json
import re
from string import Template

import pytest

from e2e.prometheus import MONITORING, prometheus
from kuberay_provider.sandbox import Sandbox, builders

DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())


@pytest.mark.ray
def test_every_panel_shows_a_number_for_a_cluster_that_is_short_of_capacity(api_server, tmp_path):
    with Sandbox(api_server, workers="unschedulable") as sandbox:
        sandbox.apply(builders.raycluster("demo", builders.worker_group("spot")))
        sandbox.start_sidecar()
        chosen = {"namespace": sandbox.namespace, "cluster": "demo", "__rate_interval": "5m"}
        target = (sandbox.namespace, "demo", sandbox.metrics_port, sandbox.env["RAY_AUTH_TOKEN"])
        with prometheus(tmp_path, *target) as query:

            def values(expression):
                series = query(Template(expression).substitute(chosen))
                return [each["value"][1] for each in series if each["value"][1] != "NaN"]

            sandbox.wait_for(lambda: values("kuberay_provider_last_pass_timestamp_seconds > 0"))
            assert values('up{job="kuberay-provider"}') == ["1"]
            sandbox.request_resources(num_cpus=2)

            panels = {panel["title"]: panel["targets"] for panel in DASHBOARD["panels"]}
            for expression in (each["expr"] for targets in panels.values() for each in targets):
                sandbox.wait_for(lambda e=expression: values(e), what=expression)
            sandbox.wait_for(lambda: values(panels["Waiting pods"][0]["expr"]) == ["2"])

            for variable in DASHBOARD["templating"]["list"][1:]:
                selector, label = re.match(
                    r"label_values\((.*), (\w+)\)", variable["query"]
                ).groups()
                (series,) = query(Template(selector).substitute(chosen))
                assert series["metric"][label] == chosen[variable["name"]]
