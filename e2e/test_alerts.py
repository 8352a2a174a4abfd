"""The alert rules, run by promtool on made-up series."""

import subprocess

import pytest
import yaml

from e2e.prometheus import MONITORING, binary

RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["spec"]
NAMES = {rule["alert"] for rule in RULES["groups"][0]["rules"]}
TARGET = 'job="kuberay-provider",namespace="ml",ray_io_cluster="train"'

# alert: (series, its own labels, samples a minute apart when all is well, when it is not, minute)
CASES = {
    "RayAutoscalerDown": ("up", "", "1 0 0 0 1x90", "1 0x90", 7),
    "RayAutoscalerStalled": ("last_pass_timestamp_seconds", "", "0+60x90", "0 60x90", 8),
    "RayAutoscalerPatchesFailing": ("patches_total", 'result="failed"', "0 3x90", "0+1x90", 12),
    "RayAutoscalerWritesReverted": ("reverted_writes_total", "", "0x9 1x80", "0+1x90", 5),
    "RayDemandUnmet": ("unmet_demand_age_seconds", "", "0+60x20 0x70", "0+60x90", 31),
    "RayWorkersCannotStart": (
        *("waiting_pods", 'group="gpu",reason="unschedulable"'),
        *("2x12 0x80", "2x90", 16),
    ),
    "RayGroupBackingOff": (
        *("back_off_seconds", 'group="spot"'),
        *("300-60x5 0x85", "300-60x5 0x9 600-60x10 0x9 1200-60x20 0x9 1800-60x30", 70),
    ),
}


def promtool_accepts(tmp_path, name, labels, samples, checks):
    series = name if name == "up" else f"kuberay_provider_{name}"
    test = {
        "interval": "1m",
        "input_series": [{"series": f"{series}{{{TARGET},{labels}}}", "values": samples}],
        "promql_expr_test": [
            {"expr": query, "eval_time": f"{minute}m", "exp_samples": expected}
            for query, minute, expected in checks
        ],
    }
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    suite = {"rule_files": ["rules.yaml"], "tests": [test]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(suite))
    command = [binary("promtool"), "test", "rules", "test.yaml"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("alert", sorted(NAMES))
def test_an_alert_fires_alone_for_its_fault_and_names_the_cluster(tmp_path, alert):
    name, labels, _, faulty, minute = CASES[alert]
    firing = 'count by (alertname, ray_io_cluster) (ALERTS{alertstate="firing"})'
    expected = [{"labels": f'{{alertname="{alert}",ray_io_cluster="train"}}', "value": 1}]
    promtool_accepts(tmp_path, name, labels, faulty, [(firing, minute, expected)])


@pytest.mark.parametrize("alert", sorted(NAMES))
def test_a_passing_trouble_fires_nothing(tmp_path, alert):
    name, labels, healthy, _, _ = CASES[alert]
    ever_fired = 'count_over_time(ALERTS{alertstate="firing"}[90m])'
    promtool_accepts(tmp_path, name, labels, healthy, [(ever_fired, 85, [])])
