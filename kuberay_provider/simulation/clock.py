"""Simulated time, which jumps from one event to the next."""

import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import Any

EPOCH = 1_704_067_200.0  # A workload starts on a Monday at 00:00 UTC.


class Clock:
    def __init__(self) -> None:
        self.now = EPOCH
        self._events: list[tuple[float, int, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()

    @property
    def elapsed(self) -> float:
        """Return the seconds since the start of the workload."""
        return self.now - EPOCH

    def at(self, time: float, action: Callable[..., object], *arguments: Any) -> None:
        heapq.heappush(self._events, (max(time, self.now), next(self._order), action, arguments))

    def after(self, delay: float, action: Callable[..., object], *arguments: Any) -> None:
        self.at(self.now + delay, action, *arguments)

    def in_turn(self, events: Iterator[tuple[float, Callable[[], object]]]) -> None:
        """Run events that are in order of time. Only the next is queued, and it wins a tie."""
        for time, action in itertools.islice(events, 1):
            heapq.heappush(self._events, (time, -2, action, ()))
            heapq.heappush(self._events, (time, -1, self.in_turn, (events,)))

    def next_tick(self, period: float, origin: float = EPOCH) -> float:
        """Return the first time after now that is a whole number of periods from `origin`."""
        return origin + ((self.now - origin + 1e-6) // period + 1) * period

    def step(self, until: float) -> bool:
        """Run the next event. If there is none by `until`, move on to that and return False."""
        if not self._events or self._events[0][0] > until:
            self.now = max(self.now, until)
            return False
        self.now, _, action, arguments = heapq.heappop(self._events)
        action(*arguments)
        return True


class Alarm:
    """Runs an action once, at the earliest of the times that it has been set for."""

    def __init__(self, clock: Clock, action: Callable[[], None]) -> None:
        self._clock, self._action, self._due = clock, action, float("inf")

    def set(self, time: float) -> None:
        if time < self._due:
            self._due = time
            self._clock.at(time, self._ring, time)

    def _ring(self, time: float) -> None:
        if time == self._due:
            self._due = float("inf")
            self._action()
