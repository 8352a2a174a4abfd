"""Groups whose pods keep ending before they join Ray.

Under `restartPolicy: Never`, which KubeRay sets for v2, no pod ever crash-loops: the operator
replaces each one. So it is the group that has the clock. One pod that joins stops it, and one that
has outlived the whole streak, and is still making progress, shows that the others were unlucky.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from kuberay_provider.objects.pod import Pod, Wait, WaitReason
from kuberay_provider.scaling.census import Census
from kuberay_provider.scaling.fallback import is_blocked

LEAST_CRASHES = 3
CRASHING = Wait(WaitReason.CRASH_LOOPING, "its pods keep ending before they join Ray")


@dataclass(frozen=True)
class Streak:
    starting: Mapping[str, float] = field(default_factory=dict)  # yet to join; when first seen
    crashes: int = 0
    first_at: float = 0.0
    last_at: float = 0.0


def observe(
    streak: Streak, census: Census, joined: Collection[str], timeout: float, now: float
) -> Streak:
    """`joined` are the pods that ever had a Ray node."""
    starting = {name: streak.starting.get(name, now) for name in census.live if name not in joined}
    if not (starting or census.owed) or any(name in joined for name in streak.starting):
        return Streak(starting)
    gone = streak.starting.keys() - starting.keys()
    crashes = len(gone.difference(census.condemned, census.group.workers_to_delete))
    if streak.crashes and now - streak.last_at <= timeout:
        last_at = now if crashes else streak.last_at
        return Streak(starting, streak.crashes + crashes, streak.first_at, last_at)
    return Streak(starting, crashes, now, now)


def failed_pods(streak: Streak, live: Mapping[str, Pod], timeout: float) -> list[Pod] | None:
    """None unless the group keeps crashing. Between two pods it does so with an empty list."""
    if streak.crashes < LEAST_CRASHES or streak.last_at - streak.first_at < timeout:
        return None
    pods = [live[name] for name in streak.starting if name in live]
    if any(streak.starting[pod.name] < streak.first_at and not is_blocked(pod) for pod in pods):
        return None
    return [replace(pod, wait=CRASHING) for pod in pods]
