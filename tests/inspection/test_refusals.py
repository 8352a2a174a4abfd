"""`doctor` finds what KubeRay's operator refuses, and passes what it accepts."""

import json

import pytest

from kuberay_provider.inspection.refusals import check_refusals
from kuberay_provider.sandbox.builders import raycluster, worker_group
from kuberay_provider.sandbox.demo import SCENARIOS
from tests.inspection.staging import run

START = {"name": "KUBERAY_GEN_AUTOSCALER_START_CMD", "value": "true"}


def cluster(group=(), *, head=(), v2_variable=None, restart=(None, None), **options):
    document = raycluster("c", worker_group("a") | dict(group), **options)
    spec = document["spec"]
    spec["headGroupSpec"] |= dict(head)
    pods = [it["template"]["spec"] for it in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]
    for pod, policy in zip(pods, restart, strict=True):
        pod["restartPolicy"] = policy
    if v2_variable is not None:
        pods[0]["containers"][0]["env"] = [
            {"name": "RAY_enable_autoscaler_v2", "value": v2_variable}
        ]
    return document


def doctor(document):
    return run("doctor", "-f", "-", "-o", "json", input=json.dumps(document))


@pytest.mark.parametrize(
    ("document", "check", "words"),
    [
        (cluster({"priority": 1}), "priority", "rayVersion is not set"),
        (cluster({"priority": -1}, rayVersion="2.55.1"), "priority", "'2.55.1'"),
        (cluster({"priority": 1}, rayVersion="2.9.0"), "priority", "'2.9.0'"),
        (cluster({"priority": 1}, rayVersion="nightly"), "priority", "'nightly'"),
        (cluster({"priority": 1}, rayVersion="2.56.0", version=None), "priority", "v2"),
        (cluster({"idleTimeoutSeconds": 0}, version=None), "idle-timeout", "v2"),
        (cluster({"idleTimeoutSeconds": 5}, version="v1"), "idle-timeout", "v2"),
        (cluster({"idleTimeoutSeconds": 5}, version=None, v2_variable="0"), "idle-timeout", "v2"),
        (cluster({"idleTimeoutSeconds": -1}), "idle-timeout", "'a' has a negative"),
        (cluster(idle_timeout=-1), "idle-timeout", "autoscalerOptions"),
        (cluster(restart=("Always", None)), "restart-policy", "the head"),
        (cluster(restart=(None, "OnFailure")), "restart-policy", "group 'a'"),
        (cluster(v2_variable="0"), "autoscaler-options", "both"),
        (cluster(v2_variable="1", enableInTreeAutoscaling=False), "autoscaler-options", "is off"),
        (cluster(autoscalerOptions={"env": [START]}), "autoscaler-options", START["name"]),
        (cluster(head={"resources": {"CPU": "1"}}), "start-params", "num-cpus"),
        (cluster({"rayStartParams": {"labels": "a=b"}}), "start-params", "labels"),
    ],
)
def test_what_the_operator_refuses_is_one_error(document, check, words):
    result = doctor(document)
    findings = json.loads(result.stdout)["findings"]
    (refusal,) = [it for it in findings if "stops reconciling" in it["message"]]
    assert (refusal["severity"], refusal["check"], result.exit_code) == ("error", check, 1)
    assert words in refusal["message"]


@pytest.mark.parametrize(
    "document",
    [
        cluster({"priority": 0}, version="v1"),
        cluster({"priority": 1}, rayVersion="2.56.0"),
        cluster({"priority": 1}, rayVersion="3.0.0.dev0", version=None, v2_variable="true"),
        cluster({"idleTimeoutSeconds": 0}),
        cluster({"idleTimeoutSeconds": 5}, version=None, v2_variable=1),
        cluster(idle_timeout=0, version="v1"),
        cluster(restart=("Never", "Never")),
        cluster(restart=("Always", "Always"), version=None, v2_variable="1"),
        cluster({"resources": {"CPU": "1"}, "labels": {"a": "b"}}),
    ],
)
def test_what_the_operator_accepts_is_no_error(document):
    assert doctor(document).exit_code == 0


def test_an_env_that_is_no_list_is_refused_in_one_line():
    document = cluster()
    document["spec"]["headGroupSpec"]["template"]["spec"]["containers"][0]["env"] = {"A": "b"}
    (line,) = doctor(document).stderr.splitlines()
    assert line.endswith("containers[0].env is a mapping: use a list")


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_operator_would_accept_each_demo(name):
    assert not list(check_refusals(SCENARIOS[name].cluster["spec"]))
