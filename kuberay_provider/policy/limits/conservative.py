"""`upscalingMode: Conservative`: at most max(5, running workers) pods are pending.

Groups share that room in turn. One with nothing pending may always have one whole replica, so
that neither a large replica nor another group's stuck pods can stop it.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

LEAST_ROOM = 5


@dataclass(frozen=True)
class Load:
    """One group's pods."""

    hosts: int
    running: int
    pending: int  # the rest of those that the spec asks for


def allowed_launches(wanted: Mapping[str, int], loads: Mapping[str, Load]) -> dict[str, int]:
    held = {
        name: math.ceil((load.running + load.pending) / load.hosts) * load.hosts - load.running
        for name, load in loads.items()
    }
    room = max(LEAST_ROOM, sum(load.running for load in loads.values())) - sum(held.values())
    growing = [name for name in wanted if name in loads]
    while growing:
        for name in list(growing):
            load = loads[name]
            if held[name] >= load.pending + wanted[name] or (held[name] and load.hosts > room):
                growing.remove(name)
            else:
                held[name] += load.hosts
                room -= load.hosts
    return {
        name: min(count, held[name] - loads[name].pending)
        for name, count in wanted.items()
        if name in loads
    }
