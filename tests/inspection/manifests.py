"""Sound manifests, with single fields set by their path, and what `doctor -f` finds in them."""

import json
from copy import deepcopy

from kuberay_provider.sandbox.builders import raycluster, worker_group
from tests.inspection.staging import run

SPEC_KEYS = {"RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}
STARTS = {
    "top": [],
    "meta": ["metadata"],
    "outer": ["spec"],
    "spec": ["CLUSTER"],
    "options": ["CLUSTER", "autoscalerOptions"],
    "head": ["CLUSTER", "headGroupSpec"],
    "headpod": ["CLUSTER", "headGroupSpec", "template", "spec"],
    "headray": ["CLUSTER", "headGroupSpec", "template", "spec", "containers", 0],
    "group": ["CLUSTER", "workerGroupSpecs", 0],
    "pod": ["CLUSTER", "workerGroupSpecs", 0, "template", "spec"],
    "ray": ["CLUSTER", "workerGroupSpecs", 0, "template", "spec", "containers", 0],
}


def manifest(kind="RayCluster", **fields):
    """`group_priority=1` sets `priority` in the worker group. STARTS has the other prefixes."""
    document = raycluster("c", worker_group("a"), version=None) | {"kind": kind}
    to_cluster = ["spec"]
    if kind in SPEC_KEYS:
        document["spec"] = {SPEC_KEYS[kind]: document["spec"]}
        to_cluster.append(SPEC_KEYS[kind])
    for path, value in fields.items():
        start, name = path.split("_")
        parent = document
        for step in STARTS[start]:
            for key in to_cluster if step == "CLUSTER" else [step]:
                parent = parent[key]
        parent[name] = deepcopy(value)
    return document


def env(**values):
    return [{"name": name, "value": value} for name, value in values.items()]


def findings(document, *flags):
    text = document if isinstance(document, str) else json.dumps(document)
    result = run("doctor", "-f", "-", "-o", "json", *flags, input=text)
    assert result.stdout, result.stderr
    found = json.loads(result.stdout)["findings"]
    assert result.exit_code == any(it["severity"] == "error" for it in found)
    return found


def alarms(document, *flags):
    return [it for it in findings(document, *flags) if it["severity"] != "skipped"]


def only_alarm(document, *flags):
    """As one line: its severity, check, message and fix."""
    (alarm,) = alarms(document, *flags)
    return " ".join(alarm.values())
