"""Which pods count as failed capacity, so that other groups may take their demand.

A pod fails by staying blocked for its group's schedule timeout. One that is pulling or starting
is making progress, and never fails. A scale gate means that blocked pods fail at once.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kuberay_provider.objects.pod import Pod, WaitReason
from kuberay_provider.objects.raycluster import Group
from kuberay_provider.scaling.values import GroupSettings

_BLOCKING = {
    WaitReason.GATED,
    WaitReason.UNSCHEDULABLE,
    WaitReason.PULL_FAILING,
    WaitReason.CRASH_LOOPING,
}
# Pods of one launch block moments apart. They fail together, so that one patch moves them all.
_SAME_LAUNCH_S = 30.0


@dataclass(frozen=True)
class Blocked:
    reason: WaitReason
    since: float


def is_blocked(pod: Pod) -> bool:
    return pod.wait is not None and pod.wait.reason in _BLOCKING


def observe(
    blocked: Mapping[str, Blocked], live: Mapping[str, Pod], joined: Collection[str], now: float
) -> dict[str, Blocked]:
    clocks = {}
    for name, pod in live.items():
        last = blocked.get(name)
        if pod.wait and is_blocked(pod):
            same = last and last.reason is pod.wait.reason
            clocks[name] = last if last and same else Blocked(pod.wait.reason, now)
        elif last and last.reason is WaitReason.CRASH_LOOPING and name not in joined:
            clocks[name] = last  # Between two crashes it looks as if it were starting.
    return clocks


def failed_pods(
    blocked: Mapping[str, Blocked],
    pods: Mapping[str, Pod],
    group: Group,
    policy: GroupSettings,
    now: float,
) -> tuple[list[Pod], float]:
    """The group's pods that have failed, and when the next one will."""
    timeout = 0.0 if group.scale_gates else policy.schedule_timeout
    gates_count = policy.gated_pods_time_out or bool(group.scale_gates)
    due = {
        name: clock.since + timeout
        for name, pod in pods.items()
        if (clock := blocked.get(name))
        and pod.wait
        and pod.wait.reason is clock.reason
        and (gates_count or clock.reason is not WaitReason.GATED)
    }
    first = min(due.values(), default=math.inf)
    if now < first:
        return [], first
    horizon = now + min(timeout / 2, _SAME_LAUNCH_S)
    later = min((at for at in due.values() if at > horizon), default=math.inf)
    return [pods[name] for name, at in due.items() if at <= horizon], later
