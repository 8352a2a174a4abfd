"""Simulated time, which jumps from one event to the next."""

import heapq
import itertools
from collections.abc import Callable
from typing import Any

EPOCH = 1_704_067_200.0  # A workload starts on a Monday at 00:00 UTC.


class Clock:
    def __init__(self) -> None:
        self.now = EPOCH
        self._events: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()

    def at(self, time: float, action: Callable[..., object], *arguments: Any) -> None:
        heapq.heappush(self._events, (max(time, self.now), next(self._order), action, arguments))

    def after(self, delay: float, action: Callable[..., object], *arguments: Any) -> None:
        self.at(self.now + delay, action, *arguments)

    def step(self) -> None:
        """Run the next event. There always is one, since a sidecar never stops."""
        self.now, _, action, arguments = heapq.heappop(self._events)
        action(*arguments)
