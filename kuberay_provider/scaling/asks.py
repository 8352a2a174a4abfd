"""Launches under Ray's NodeProviderAdapter, which asks once and then waits.

Each ask is remembered until a pod appears for it, or until Ray stops waiting and asks anew.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Ask:
    group: str
    count: int
    expires_at: float


def outstanding(asks: Sequence[Ask], appeared: Mapping[str, int], now: float) -> list[Ask]:
    """Pods answer the oldest asks first, as they do in Ray."""
    unclaimed, left = Counter(appeared), []
    for ask in asks:
        if now < ask.expires_at:
            answered = min(ask.count, unclaimed[ask.group])
            unclaimed[ask.group] -= answered
            if answered < ask.count:
                left.append(replace(ask, count=ask.count - answered))
    return left


def awaited(asks: Sequence[Ask]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for ask in asks:
        counts[ask.group] += ask.count
    return counts
