"""Clocks for pods that the operator never creates.

A group is short while it has fewer pods than its spec asks for. Its clock starts when `owed` last
rose or a pod last appeared. Only the first short group can time out, because a refused pod ends
the operator's pass: it never reached the later ones.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kuberay_provider.scaling.census import Census
from kuberay_provider.scaling.values import Policy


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

    return {
        name: Shortage(since(name, counted.owed), counted.owed)
        for name, counted in census.items()
        if counted.never_created
    }


def next_timeout(shortages: Shortages, policies: Mapping[str, Policy]) -> tuple[str, float] | None:
    """The group that times out next, and when."""
    for name, shortage in shortages.items():
        if name in policies:  # A group that was added during our write has none yet.
            return name, shortage.since + policies[name].create_timeout
    return None


def restart(shortages: Shortages, now: float) -> Shortages:
    return {name: Shortage(now, shortage.owed) for name, shortage in shortages.items()}
