"""`scale-up-delay`: only demand that has lasted counts."""

import math
from collections.abc import Mapping

# For each shape, rising counts with the time since which at least that many have been wanted.
History = Mapping[bytes, tuple[tuple[int, float], ...]]


def observe(history: History, counts: Mapping[bytes, int], delay: float, now: float) -> History:
    return {
        shape: _steps(history.get(shape, ()), count, now - delay, now)
        for shape, count in counts.items()
    }


def lasted(history: History, shape: bytes, delay: float, now: float) -> int:
    return max((count for count, since in history[shape] if since + delay <= now), default=0)


def next_rise(history: History, delay: float, now: float) -> float:
    due = (since + delay for steps in history.values() for _, since in steps)
    return min((at for at in due if at > now), default=math.inf)


def _steps(
    steps: tuple[tuple[int, float], ...], count: int, cutoff: float, now: float
) -> tuple[tuple[int, float], ...]:
    kept = [step for step in steps if step[0] < count]
    kept.append((count, next((since for level, since in steps if level >= count), now)))
    while len(kept) > 1 and kept[1][1] <= cutoff:
        del kept[0]
    return tuple(kept)
