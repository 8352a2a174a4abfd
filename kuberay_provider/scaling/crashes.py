"""Groups whose pods keep ending before they join Ray.

Under `restartPolicy: Never`, which KubeRay sets for v2, no pod ever crash-loops: the operator
replaces each one. So it is the group that has the clock, and one pod that joins stops it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from kuberay_provider.objects.pod import Pod, Wait, WaitReason

LEAST_CRASHES = 3
CRASHING = Wait(WaitReason.CRASH_LOOPING, "its pods keep ending before they join Ray")


@dataclass(frozen=True)
class Streak:
    starting: frozenset[str] = frozenset()  # pods that run, and have yet to join
    crashes: int = 0
    first_at: float = 0.0
    last_at: float = 0.0


def observe(
    streak: Streak,
    live: Mapping[str, Pod],
    joined: Collection[str],
    removed: Collection[str],
    timeout: float,
    now: float,
) -> Streak:
    """`joined` are the pods that ever had a Ray node, and `removed` those deleted on purpose."""
    starting = frozenset(name for name, pod in live.items() if name not in joined and pod.running)
    crashes = sum(name not in live and name not in removed for name in streak.starting)
    if any(name in joined for name in streak.starting):
        return Streak(starting)
    if streak.crashes and now - streak.last_at <= timeout:
        last_at = now if crashes else streak.last_at
        return Streak(starting, streak.crashes + crashes, streak.first_at, last_at)
    return Streak(starting, crashes, now, now)


def failed_pods(streak: Streak, live: Mapping[str, Pod], timeout: float) -> list[Pod]:
    if streak.crashes < LEAST_CRASHES or streak.last_at - streak.first_at < timeout:
        return []
    return [replace(live[name], wait=CRASHING) for name in sorted(streak.starting)]
