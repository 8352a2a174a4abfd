"""`enable` and `doctor` agree on whether the sidecar shares the head's Ray temp directory."""

import json

import pytest
import yaml

from tests.inspection.manifests import findings
from tests.manifests.files import CLUSTER, IMAGE, enabled, invoke, removed


def mount(name, path, **more):
    return {"name": name, "mountPath": path, **more}


LOGS, DATA = mount("logs", "/tmp/ray"), mount("data", "/data")
PER_POD = LOGS | {"subPathExpr": "$(POD)"}
POD = [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]


def cluster(*mounts, temp_dir=None, sidecar=(), sidecar_env=(), **ray):
    document = yaml.safe_load(CLUSTER)
    head = document["spec"]["headGroupSpec"]
    head["rayStartParams"] |= {"temp-dir": temp_dir} if temp_dir else {}
    pod = head["template"]["spec"]
    pod["volumes"] = [{"name": name, "emptyDir": {}} for name in ("logs", "data", "ray-logs")]
    pod["containers"][0] |= {"volumeMounts": list(mounts), **ray}
    options = {"volumeMounts": list(sidecar), "env": list(sidecar_env)}
    document["spec"]["autoscalerOptions"] = options
    return yaml.safe_dump(json.loads(json.dumps(document)))


def sidecar_mounts(text):
    document = yaml.safe_load(text)
    mounts = (document.get("spec") or document["head"])["autoscalerOptions"]["volumeMounts"]
    return [it for it in mounts if it["name"] != "kuberay-provider"]


def with_sidecar_mounts(text, *mounts):
    document = yaml.safe_load(text)
    options = document["spec"]["autoscalerOptions"]
    ours = [it for it in options["volumeMounts"] if it["name"] == "kuberay-provider"]
    options["volumeMounts"] = [*ours, *mounts]
    return yaml.safe_dump(document)


def doctors(text):
    return [it for it in findings(text) if it["check"] == "temp-dir"]


ADDED = {
    "no volume of its own": (cluster(), None),
    "a parent, under KubeRay's volume": (cluster(mount("data", "/tmp")), None),
    "named as KubeRay's": (cluster(mount("ray-logs", "/tmp/ray")), None),
    "inside KubeRay's": (cluster(DATA, temp_dir="/tmp/ray/mine"), None),
    "given already": (cluster(LOGS, sidecar=[LOGS]), None),
    "given another way": (
        cluster(DATA, temp_dir="/data/r", sidecar=[mount("data", "/data/r", subPath="r")]),
        None,
    ),
    "its own": (cluster(DATA, LOGS), LOGS),
    "subPath": (cluster(LOGS | {"subPath": "a"}), LOGS | {"subPath": "a"}),
    "subPathExpr": (cluster(PER_POD, env=POD, sidecar_env=POD), PER_POD),
    "propagated": (cluster(LOGS | {"mountPropagation": "Bidirectional"}), LOGS),
    "given elsewhere": (cluster(LOGS, sidecar=[mount("logs", "/logs")]), LOGS),
    "given under KubeRay's": (cluster(LOGS, sidecar=[mount("logs", "/tmp")]), LOGS),
    "temp-dir": (cluster(LOGS, DATA, temp_dir='"/data/ray/"'), DATA),
    "the deepest": (
        cluster(DATA, mount("logs", "/data/r/"), temp_dir="/data/r"),
        mount("logs", "/data/r"),
    ),
    "RAY_TMPDIR": (cluster(DATA, env=[{"name": "RAY_TMPDIR", "value": "/data"}]), DATA),
    "own command": (cluster(DATA, args=["ray start --head --temp-dir=/data/r; date"]), DATA),
    "parent taken": (
        cluster(DATA | {"subPath": "a"}, temp_dir="/data/r", sidecar=[mount("logs", "/data")]),
        mount("data", "/data/r", subPath="a/r"),
    ),
}


@pytest.mark.parametrize("flags", [[], ["--via-env"]], ids=["args", "env"])
@pytest.mark.parametrize("case", ADDED)
def test_enable_adds_the_mount_that_doctor_asks_for_and_remove_takes_it_out(case, flags):
    text, added = ADDED[case]
    once, own = enabled(text, *flags), sidecar_mounts(text)
    assert sidecar_mounts(once) == own + [added] * bool(added)
    assert enabled(once, *flags) == once
    assert removed(once) == text
    assert doctors(once) == []
    if added:
        (finding,) = doctors(with_sidecar_mounts(once, *own))
        assert finding["severity"] == "warning"
        assert json.loads(finding["fix"].removeprefix("add ").partition(" to ")[0]) == added


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        (
            cluster(DATA, temp_dir="/database"),
            '"mountPath": "/database"} to the volumeMounts of both',
        ),
        (cluster(LOGS, sidecar=[mount("data", "/tmp/ray")]), "in place of"),
        (cluster(LOGS, sidecar=[LOGS | {"readOnly": True}]), "in place of"),
        (cluster(LOGS, sidecar=[LOGS | {"subPath": "a"}]), "in place of"),
        (cluster(sidecar=[LOGS]), 'add {"name": "ray-logs", "mountPath": "/tmp/ray"}'),
        (cluster(PER_POD, env=POD), 'give "POD" the same value'),
        (cluster(PER_POD), 'give "POD" the same value'),
    ],
    ids=["no volume", "other volume", "read-only", "other subPath", "only ours", "env", "envFrom"],
)
def test_what_a_mount_cannot_mend_is_warned_of_once_our_sidecar_is_in(text, fix):
    result = invoke("enable", "-f", "-", "--image", IMAGE, stdin=text)
    assert sidecar_mounts(result.stdout) == sidecar_mounts(text)
    (finding,) = doctors(result.stdout)
    assert fix in finding["fix"] and finding["fix"] in result.stderr
    assert doctors(text) == []


def test_a_directory_that_only_the_shell_knows_raises_no_alarm():
    once = enabled(cluster(LOGS, temp_dir="$SCRATCH/ray"))
    assert sidecar_mounts(once) == []
    assert [it["severity"] for it in doctors(once)] == ["skipped"]


def test_the_added_mount_follows_rays_and_an_edited_one_is_the_users():
    document = yaml.safe_load(once := enabled(cluster(LOGS, DATA)))
    document["spec"]["headGroupSpec"]["rayStartParams"]["temp-dir"] = "/data/ray"
    moved = enabled(yaml.safe_dump(document))
    assert sidecar_mounts(moved) == [DATA]
    assert sidecar_mounts(removed(moved)) == []
    edited = LOGS | {"subPath": "mine"}
    assert sidecar_mounts(removed(with_sidecar_mounts(once, edited))) == [edited]


@pytest.mark.parametrize("flags", [[], ["--via-env"]], ids=["args", "env"])
@pytest.mark.parametrize(
    ("values", "added"),
    [
        ({"worker": {"replicas": 1}}, [mount("log-volume", "/tmp/ray")]),
        ({"head": {"volumeMounts": []}}, []),
        ({"head": {"volumeMounts": None}}, []),
        ({"head": {"volumeMounts": [LOGS]}}, [LOGS]),
        ({"head": {"volumeMounts": [DATA], "rayStartParams": {"temp-dir": "/data/r"}}}, [DATA]),
        (
            {
                "head": {"volumeMounts": [DATA]},
                "common": {"containerEnv": [{"name": "TMPDIR", "value": "/data"}]},
            },
            [DATA],
        ),
    ],
)
def test_helm_values_get_the_mount_that_the_chart_will_give_ray(values, added, flags):
    text = yaml.safe_dump(values)
    once = enabled(text, "-o", "helm", *flags)
    assert sidecar_mounts(once) == added
    assert enabled(once, "-o", "helm", *flags) == once
    assert removed(once, "-o", "helm") == text


def test_helm_values_from_a_manifest_give_both_containers_the_same_mount():
    values = enabled(cluster(DATA, temp_dir="/data/r"), "-o", "helm")
    head = yaml.safe_load(values)["head"]
    assert head["volumeMounts"] == sidecar_mounts(values) == [DATA]
    assert head["rayStartParams"] == {"temp-dir": "/data/r"}
    assert sidecar_mounts(enabled(CLUSTER, "-o", "helm")) == [mount("log-volume", "/tmp/ray")]
