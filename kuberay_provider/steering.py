"""Settings that change at run time: `kuberay-provider/<setting>[.<group>]` on the RayCluster.

A group's annotation wins over the cluster's, which wins over the flag. A wrong annotation
becomes a problem to report and changes nothing.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from kuberay_provider.objects.pod import KEEP_ANNOTATION
from kuberay_provider.objects.raycluster import RayCluster
from kuberay_provider.scaling.values import Policy
from kuberay_provider.settings import DECLARED, Settings, one_of, suggestion

PREFIX = "kuberay-provider/"
BY_GROUP: Mapping[str, Callable[[object], Any]] = {
    "pause": one_of("scale-up", "scale-down", "all", "none"),
    "create-timeout": DECLARED["create_timeout"].metadata["parse"],
    "schedule-timeout": DECLARED["schedule_timeout"].metadata["parse"],
}
CLUSTER_ONLY: Mapping[str, Callable[[object], Any]] = {
    "scale-up-delay": DECLARED["scale_up_delay"].metadata["parse"],
    "autoscaler": one_of("provider", "ray"),
}
_PARSERS = {**BY_GROUP, **CLUSTER_ONLY}


@dataclass(frozen=True)
class Steering:
    policies: Mapping[str, Policy]  # one for each worker group
    scale_up_delay: float
    hand_over: bool  # Ray's own sidecar should run in place of ours
    problems: tuple[str, ...]


def read_steering(cluster: RayCluster, settings: Settings) -> Steering:
    values: dict[tuple[str, str], Any] = {}
    problems = []
    for key, value in cluster.annotations.items():
        if _is_meant_for_us(key):
            try:
                setting, group = _check_key(key, cluster)
                values[setting, group] = _parse(setting, value)
            except ValueError as problem:
                problems.append(f"annotation {key!r} is ignored: {problem}")

    def lookup(setting: str, group: str, default: Any) -> Any:
        return values.get((setting, group), values.get((setting, ""), default))

    return Steering(
        policies={
            group: Policy(
                create_timeout=lookup("create-timeout", group, settings.create_timeout),
                schedule_timeout=lookup("schedule-timeout", group, settings.schedule_timeout),
                gated_pods_time_out=("schedule-timeout", group) in values,
                scale_up_paused=lookup("pause", group, "none") in ("scale-up", "all"),
                scale_down_paused=lookup("pause", group, "none") in ("scale-down", "all"),
            )
            for group in cluster.groups
        },
        scale_up_delay=lookup("scale-up-delay", "", settings.scale_up_delay),
        hand_over=lookup("autoscaler", "", "provider") == "ray",
        problems=tuple(problems),
    )


def _is_meant_for_us(key: str) -> bool:
    prefix = key.partition("/")[0].lower()
    return "/" in key and SequenceMatcher(None, prefix, PREFIX[:-1]).ratio() > 0.8


def _check_key(key: str, cluster: RayCluster) -> tuple[str, str]:
    setting, _, group = key.partition("/")[2].partition(".")
    if key == KEEP_ANNOTATION:
        raise ValueError(f"it belongs on a pod; on a RayCluster use '{PREFIX}pause: scale-down'")
    if not key.startswith(PREFIX) or setting not in _PARSERS:
        suffix = f".{group}" if group else ""
        raise ValueError(suggestion(key, [PREFIX + name + suffix for name in _PARSERS]))
    if group and setting in CLUSTER_ONLY:
        raise ValueError(f"it cannot be set by group; did you mean {PREFIX + setting!r}?")
    if group and group not in cluster.groups:
        known = [PREFIX + setting, *(f"{PREFIX}{setting}.{name}" for name in cluster.groups)]
        raise ValueError(f"there is no group {group!r}; {suggestion(key, known)}")
    return setting, group


def _parse(setting: str, value: str) -> Any:
    try:
        return _PARSERS[setting](value)
    except ValueError as wanted:
        raise ValueError(f"its value is {value!r}; use {wanted}") from None
