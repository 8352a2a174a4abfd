"""The RayClusters that KubeRay 1.7's operator, with its default feature gates, leaves alone.

It shares no code with `doctor`, so that a mistake in one shows against the other. The options for
Redis, TLS, network policies and the history server are not checked.
"""

import re
from collections.abc import Iterator

from kuberay_provider.sandbox.admin import Object
from kuberay_provider.sandbox.apiserver.selectors import LABEL_VALUE

_CLUSTER_NAME = re.compile(r"[a-z]([a-z0-9-]{0,51}[a-z0-9])?")
_LABEL_KEY = re.compile(r"([a-z0-9]([a-z0-9.-]*[a-z0-9])?/)?(?P<name>[^/]+)")
_RAY_VERSION = re.compile(r"\s*v?([1-9][0-9]*|0)\.([0-9]+)")
_V2 = "RAY_enable_autoscaler_v2"


def problems(cluster: Object) -> Iterator[str]:
    metadata, spec = cluster["metadata"], cluster["spec"]
    head, workers = spec["headGroupSpec"], spec.get("workerGroupSpecs") or []
    if not _CLUSTER_NAME.fullmatch(metadata["name"]):
        yield "the name must be a DNS label of at most 53 characters that starts with a letter"
    creator = metadata.get("labels", {}).get("ray.io/originated-from-crd")
    if spec.get("upgradeStrategy", {}).get("type") and creator in ("RayJob", "RayService"):
        yield f"upgradeStrategy is set in a cluster of a {creator}"
    if not all(_pod_spec(group).get("containers") for group in (head, *workers)):
        yield "a group has no container"
        return
    yield from _cluster_problems(spec)
    yield from (f"the head: {problem}" for problem in _group_problems(head, spec))
    for group in workers:
        for problem in (*_group_problems(group, spec), *_worker_problems(group, spec)):
            yield f"group {group['groupName']}: {problem}"


def _cluster_problems(spec: Object) -> Iterator[str]:
    options, auth = spec.get("autoscalerOptions", {}), spec.get("authOptions", {})
    autoscaled, head_env = spec.get("enableInTreeAutoscaling"), _head_env(spec)
    if autoscaled and "version" in options and _V2 in head_env:
        yield f"both autoscalerOptions.version and {_V2} are set"
    if not autoscaled and head_env.get(_V2) in ("1", "true"):
        yield f"{_V2} is on without enableInTreeAutoscaling"
    if options.get("idleTimeoutSeconds", 0) < 0:
        yield "autoscalerOptions.idleTimeoutSeconds is negative"
    if "KUBERAY_GEN_AUTOSCALER_START_CMD" in _env(options):
        yield "autoscalerOptions.env sets KUBERAY_GEN_AUTOSCALER_START_CMD"
    if auth.get("mode") == "token" and _ray_version(spec) < (2, 52):
        yield "authOptions.mode token needs a rayVersion of 2.52 or later"
    if auth.get("enableK8sTokenAuth") and (
        auth.get("mode") != "token" or auth.get("secretName") or _ray_version(spec) < (2, 55)
    ):
        yield "enableK8sTokenAuth needs mode token, no secretName and rayVersion 2.55 or later"


def _group_problems(group: Object, spec: Object) -> Iterator[str]:
    params = group.get("rayStartParams", {})
    if group.get("resources") and any(
        map(params.get, ("num-cpus", "num-gpus", "memory", "resources"))
    ):
        yield "both resources and rayStartParams declare resources"
    if "labels" in params:
        yield "rayStartParams has labels"
    for key, value in group.get("labels", {}).items():
        parts = _LABEL_KEY.fullmatch(key)
        if not (parts and LABEL_VALUE.fullmatch(parts["name"]) and LABEL_VALUE.fullmatch(value)):
            yield f"the label {key!r} is not a valid Kubernetes label"
    restarts = _pod_spec(group).get("restartPolicy") not in (None, "", "Never")
    if restarts and spec.get("enableInTreeAutoscaling") and _version(spec) == "v2":
        yield "restartPolicy must be Never under autoscaler v2"


def _worker_problems(group: Object, spec: Object) -> Iterator[str]:
    v2 = _version(spec) == "v2" or _head_env(spec).get(_V2) in ("1", "true")
    if not 0 <= group["minReplicas"] <= group["maxReplicas"]:
        yield "minReplicas must be from 0 to maxReplicas"
    if "idleTimeoutSeconds" in group and (group["idleTimeoutSeconds"] < 0 or not v2):
        yield "idleTimeoutSeconds needs autoscaler v2, and cannot be negative"
    if group.get("priority") and (_ray_version(spec) < (2, 56) or not v2):
        yield "priority needs autoscaler v2 and a rayVersion of 2.56 or later"
    if group.get("suspend") and spec.get("enableInTreeAutoscaling"):
        yield "suspend cannot be combined with enableInTreeAutoscaling"


def _version(spec: Object) -> object:
    return spec.get("autoscalerOptions", {}).get("version")


def _ray_version(spec: Object) -> tuple[int, ...]:
    """Empty, and so older than any, if it is absent or is no version."""
    stated = _RAY_VERSION.match(spec.get("rayVersion", ""))
    return tuple(map(int, stated.groups())) if stated else ()


def _pod_spec(group: Object) -> Object:
    return dict(group.get("template", {}).get("spec", {}))


def _head_env(spec: Object) -> Object:
    return _env(_pod_spec(spec["headGroupSpec"])["containers"][0])


def _env(container: Object) -> Object:
    """The first entry of a name counts."""
    return {entry["name"]: entry.get("value") for entry in reversed(container.get("env", []))}
