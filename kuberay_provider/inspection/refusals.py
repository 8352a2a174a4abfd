"""Autoscaling settings that the API server stores, but that KubeRay's operator refuses.

The operator then makes and deletes no pod of that cluster, in any group. It judges what the spec
says and not what runs: neither the image's tag nor Ray's default autoscaler counts.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from kuberay_provider.inspection.findings import Finding
from kuberay_provider.manifests.commands import START_VARIABLE
from kuberay_provider.objects.raycluster import V2_VARIABLE

Fields = Mapping[str, Any]

_FIRST_RAY_WITH_PRIORITY = (2, 56)
_RELEASE = re.compile(r"\s*v?([0-9]{1,9})\.([0-9]{1,9})")
_RESOURCE_PARAMS = ("num-cpus", "num-gpus", "memory", "resources")


def check_refusals(spec: Fields) -> Iterator[Finding]:
    head = spec.get("headGroupSpec") or {}
    yield from _autoscaler_options(spec)
    yield from _offer("the head", head)
    yield from _restart_policy("the head", head, spec)
    for group in spec.get("workerGroupSpecs") or ():
        who = f"group {group['groupName']!r}"
        yield from _bounds(who, group)
        yield from _offer(who, group)
        yield from _restart_policy(who, group, spec)
        yield from _idle_timeout(who, group, spec)
        yield from _priority(who, group, spec)
        if group.get("suspend"):
            cause = f"{who} is suspended, which autoscaling does not allow"
            fix = "remove suspend, and set minReplicas and maxReplicas to 0"
            yield _refused("suspended", cause, fix)


def _refused(check: str, cause: str, fix: str) -> Finding:
    message = f"{cause}, so KubeRay's operator stops reconciling the whole cluster"
    return Finding("error", check, message, fix)


def _autoscaler_options(spec: Fields) -> Iterator[Finding]:
    options, remove = _options(spec), f"remove {V2_VARIABLE} from the head's env"
    if not spec.get("enableInTreeAutoscaling"):
        if _variable_says_v2(spec):
            cause = f"{V2_VARIABLE} is on while autoscaling is off"
            yield _refused("autoscaler-options", cause, f"turn autoscaling on, or {remove}")
    elif options.get("version") and _v2_variable(spec) is not None:
        cause = f"both autoscalerOptions.version and {V2_VARIABLE} are set"
        yield _refused("autoscaler-options", cause, remove)
    if _variable(options, START_VARIABLE) is not None:
        cause = f"autoscalerOptions.env sets the operator's own {START_VARIABLE}"
        yield _refused("autoscaler-options", cause, "remove that variable")
    if (options.get("idleTimeoutSeconds") or 0) < 0:
        cause = "autoscalerOptions.idleTimeoutSeconds is negative"
        yield _refused("idle-timeout", cause, "use 0 or more")


def _bounds(who: str, group: Fields) -> Iterator[Finding]:
    minimum, maximum = group.get("minReplicas") or 0, group.get("maxReplicas")
    if minimum < 0 or (maximum or 0) < 0:
        cause = f"{who} has a negative minReplicas or maxReplicas"
        yield _refused("bounds", cause, "use 0 or more")
    elif maximum is not None and minimum > maximum:
        cause = f"{who} has minReplicas {minimum} above maxReplicas {maximum}"
        yield _refused("bounds", cause, "lower minReplicas or raise maxReplicas")


def _offer(who: str, group: Fields) -> Iterator[Finding]:
    params = group.get("rayStartParams") or {}
    if group.get("resources") and (twice := [key for key in _RESOURCE_PARAMS if params.get(key)]):
        cause = f"{who} has both resources and {', '.join(twice)} in rayStartParams"
        yield _refused("start-params", cause, "state all its resources in one of the two")
    if "labels" in params:
        cause = f"{who} has labels in rayStartParams"
        yield _refused("start-params", cause, "move them to the group's own labels field")


def _restart_policy(who: str, group: Fields, spec: Fields) -> Iterator[Finding]:
    policy = _pod(group).get("restartPolicy") or "Never"
    if policy != "Never" and spec.get("enableInTreeAutoscaling") and _option_says_v2(spec):
        cause = f"{who} has restartPolicy {policy!r:.80} under autoscaler v2"
        yield _refused("restart-policy", cause, "remove restartPolicy, or set it to Never")


def _idle_timeout(who: str, group: Fields, spec: Fields) -> Iterator[Finding]:
    timeout = group.get("idleTimeoutSeconds")
    if timeout is None:
        return
    if timeout < 0:
        yield _refused("idle-timeout", f"{who} has a negative idleTimeoutSeconds", "use 0 or more")
    yield from _needs_v2("idle-timeout", who, "idleTimeoutSeconds", spec)


def _priority(who: str, group: Fields, spec: Fields) -> Iterator[Finding]:
    if not group.get("priority"):
        return
    stated = spec.get("rayVersion") or ""
    release = _RELEASE.match(stated)
    if not release or (int(release[1]), int(release[2])) < _FIRST_RAY_WITH_PRIORITY:
        shown = f"{stated!r:.80}" if stated else "not set"
        first = ".".join(map(str, _FIRST_RAY_WITH_PRIORITY))
        fix = f"run Ray {first} or later and say so in spec.rayVersion, or remove priority"
        yield _refused("priority", f"{who} has priority while rayVersion is {shown}", fix)
    yield from _needs_v2("priority", who, "priority", spec)


def _needs_v2(check: str, who: str, field: str, spec: Fields) -> Iterator[Finding]:
    if not _option_says_v2(spec) and not _variable_says_v2(spec):
        cause = f"{who} has {field} while the spec does not ask for autoscaler v2"
        yield _refused(check, cause, f"set autoscalerOptions.version: v2, or remove {field}")


def _option_says_v2(spec: Fields) -> bool:
    return _options(spec).get("version") == "v2"


def _variable_says_v2(spec: Fields) -> bool:
    return _v2_variable(spec) in ("1", "true", True)  # True, which equals 1: unquoted in a file


def _v2_variable(spec: Fields) -> object:
    containers = _pod(spec.get("headGroupSpec") or {}).get("containers") or [{}]
    return _variable(containers[0], V2_VARIABLE)


def _variable(container: Fields, name: str) -> object:
    """None if it is not set, and empty if its value comes from elsewhere."""
    named = (entry for entry in container.get("env") or () if entry.get("name") == name)
    return next((entry.get("value", "") for entry in named), None)


def _options(spec: Fields) -> Fields:
    return spec.get("autoscalerOptions") or {}


def _pod(group: Fields) -> Fields:
    return (group.get("template") or {}).get("spec") or {}
