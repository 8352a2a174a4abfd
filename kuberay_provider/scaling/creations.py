"""Clocks for pods that the operator never creates.

A group is short while it has fewer pods than its spec asks for. Its clock starts when `owed` last
rose or a pod last appeared. Only the first short group can time out, because a refused pod ends
the operator's pass: it never reached the later ones.

Only whole replicas count. Under a quota that admits part of one, the operator makes that part and
deletes it again without end.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kuberay_provider.objects.pod import Pod
from kuberay_provider.scaling.census import Census
from kuberay_provider.scaling.values import GroupSettings


@dataclass(frozen=True)
class Shortage:
    since: float
    owed: int


Shortages = Mapping[str, Shortage]  # in spec order


def observe(
    shortages: Shortages, census: Mapping[str, Census], grew: Collection[str], now: float
) -> Shortages:
    def since(name: str, owed: int) -> float:
        last = shortages.get(name)
        return last.since if last and owed <= last.owed and name not in grew else now

    owed = {name: c.owed + len(c.incomplete) for name, c in census.items() if c.never_created}
    return {name: Shortage(since(name, count), count) for name, count in owed.items()}


def is_progress(pod: Pod, census: Mapping[str, Census]) -> bool:
    """Whether a pod that has just appeared shows that its group gets pods."""
    counted = census.get(pod.group)
    if counted is None or counted.group.hosts == 1:
        return True
    return pod.name in counted.live and pod.name not in counted.incomplete


def next_timeout(
    shortages: Shortages, policies: Mapping[str, GroupSettings]
) -> tuple[str, float] | None:
    """The group that times out next, and when."""
    for name, shortage in shortages.items():
        if name in policies:  # A group that was added during our write has none yet.
            return name, shortage.since + policies[name].create_timeout
    return None


def restart(shortages: Shortages, now: float) -> Shortages:
    return {name: Shortage(now, shortage.owed) for name, shortage in shortages.items()}
