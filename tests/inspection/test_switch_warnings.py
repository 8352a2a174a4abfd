"""`enable` says what applying its output does, and `doctor` and it what autoscaling would break."""

import json

import pytest

from tests.inspection.manifests import alarms, manifest, only_alarm
from tests.manifests.files import enabled, invoke
from tests.manifests.test_installer import RESTRICTED

OFF = {"spec_enableInTreeAutoscaling": False}
QUEUED = {"meta_labels": {"kueue.x-k8s.io/queue-name": "a"}}
VOLCANO = {"meta_labels": {"ray.io/scheduler-name": "volcano"}}
LOCKED_DOWN = {"headray_securityContext": RESTRICTED}
DELETE_WORKERS = {
    "outer_deletionStrategy": {it: {"policy": "DeleteWorkers"} for it in ("onSuccess", "onFailure")}
}


def warnings(document, *flags):
    text = document if isinstance(document, str) else json.dumps(document)
    result = invoke("enable", "-f", "-", "--image", "a", *flags, stdin=text)
    assert result.exit_code == 0
    return result.stderr


@pytest.mark.parametrize(
    ("kind", "strategy", "words"),
    [
        ("RayCluster", None, "kubectl delete pod -l ray.io/cluster=c,ray.io/node-type=head"),
        ("RayCluster", "Recreate", "deletes every pod"),
        ("RayService", None, "second cluster"),
        ("RayService", "None", "changes nothing"),
        ("RayJob", None, "create the RayJob again"),
    ],
)
def test_what_applying_does_is_said_both_ways(kind, strategy, words):
    text = json.dumps(manifest(kind, outer_upgradeStrategy=strategy and {"type": strategy}))
    for said in (warnings(text), warnings(enabled(text), "--remove")):
        (line,) = said.splitlines()
        assert words in line


def test_of_several_clusters_each_warning_names_its_own():
    documents = [manifest(), manifest(meta_name="d", spec_upgradeStrategy={"type": "Recreate"})]
    assert "RayCluster d: applying this deletes every pod" in warnings(documents)


@pytest.mark.parametrize(
    ("kind", "fields", "check", "words"),
    [
        ("RayCluster", QUEUED, "kueue", "elastic-job"),
        ("RayJob", QUEUED, "kueue", "elastic-job"),
        ("RayJob", DELETE_WORKERS, "deletion", "DeleteWorkers"),
        ("RayJob", {"outer_deletionPolicy": "DeleteWorkers"}, "deletion", "DeleteWorkers"),
        ("RayCluster", LOCKED_DOWN, "pod-security", "autoscalerOptions.securityContext"),
        ("RayCluster", VOLCANO, "volcano", "minReplicas to the workers"),
        ("RayService", {"group_suspend": True}, "suspended", "remove suspend"),
    ],
)
def test_what_autoscaling_would_break_is_named_with_its_fix(kind, fields, check, words):
    document = manifest(kind, **fields, **OFF)
    off, obstacle = alarms(document)
    assert off["check"] == "autoscaling" and off["fix"].startswith("first") and check in off["fix"]
    assert obstacle["check"] == check and words in obstacle["message"] + obstacle["fix"]
    assert words in warnings(document)
    assert words not in warnings(manifest(kind, **OFF))


def test_once_autoscaling_is_on_only_what_still_refuses_it_is_an_alarm():
    assert only_alarm(manifest(**QUEUED)).startswith("warning kueue")
    assert only_alarm(manifest(**LOCKED_DOWN)).startswith("warning pod-security")
    elastic = {"meta_annotations": {"kueue.x-k8s.io/elastic-job": "true"}}
    assert alarms(manifest(**QUEUED, **elastic)) == alarms(manifest(**VOLCANO)) == []
    assert alarms(enabled(json.dumps(manifest(**LOCKED_DOWN, **OFF)))) == []
