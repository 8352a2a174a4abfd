"""Replays a pool's work on each number of warm workers, and under Ray's rules.

Work is a fluid, so a step costs the same for ten tasks as for a million. A replay keeps only how
far it is behind the real pool, so it is exact for as long as it has the same workers.
"""

import math
from collections.abc import Sequence
from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from kuberay_provider.policy.forecast.occupancy import Occupancy, Peaks, Tasks, with_value
from kuberay_provider.policy.forecast.parameters import TUNED
from kuberay_provider.policy.forecast.pools import Pool
from kuberay_provider.policy.packing.bins import SLACK

_MOST_STEPS = 24  # between two decisions


class Step(Struct, frozen=True, gc=False):
    """A span of time, with the pool as it was known to be throughout."""

    end: float
    seconds: float
    pool: Pool
    real: Occupancy
    tasks: Tasks
    start_time: float

    def serve(self, behind: float, workers: float) -> tuple[float, float]:
        """Return how far that many workers are behind after the step, and the mean that waited."""
        use, total, turns = self.real.use, self.real.total, self.seconds / self.tasks.time
        before = total + behind
        shortfall = use - max(workers, self.tasks.lasting)  # Lasting work piles nothing up.
        after = max(use + (before - use) * math.exp(-turns), before + shortfall * turns)
        return after - total, (max(before - workers, 0.0) + max(after - workers, 0.0)) / 2


class Level(Struct, gc=False):
    """A replay on N warm workers, and what the Nth has saved over N - 1, in worker-seconds."""

    workers: int
    at: float = -math.inf  # until when it has been replayed
    behind: float = 0.0
    waiting: float = 0.0  # the mean over the last step
    starting: float = 0.0  # the pods that this would have launched
    waited_for: float = 0.0
    launched: float = 0.0  # for work that waited for a start time
    needed_at: float = -math.inf
    occupied_at: float = -math.inf  # when the real work, running or waiting, last reached it
    rises: tuple[float, ...] = ()  # the last three times at which that began
    cold_at: float = -math.inf  # when it was last needed after too long to be kept warm
    peak: float = 0.0  # the most work that it has lately had, running or waiting
    saved_waiting: float = 0.0  # by keeping it warm
    saved_price: float = 0.0  # of starting pods, less its own idle time

    def risk(self, below: "Level", task_time: float, start_time: float) -> float:
        """Return what its worker saves if the peak comes at once, before another could start."""

        def waiting(workers: int) -> float:
            queue, rate = max(self.peak - workers, 0.0), workers / task_time
            seconds = min(queue / rate, start_time) if rate else start_time
            return (queue - rate * seconds / 2) * seconds

        return (waiting(below.workers) - waiting(self.workers)) / (self.workers - below.workers)

    def replay(self, step: Step) -> None:
        workers, most, residue = self.workers + self.launched, step.pool.most, step.pool.residue
        self.at, self.starting = step.end, 0.0
        self.behind, self.waiting = step.serve(self.behind, workers)
        self.waited_for = self.waited_for + step.seconds if self.waiting > residue else 0.0
        if self.waited_for:
            turns = step.start_time / step.tasks.time
            wanted = (self.waiting - workers * turns) / math.sqrt(max(turns, 1))
            self.starting = min(max(wanted, 0 if workers else 1), most - workers)
        if self.waited_for >= step.start_time:
            self.launched, self.waited_for = self.launched + math.ceil(self.waiting), 0.0
        in_use = min(math.ceil(step.real.total + self.behind - residue), most)
        self.launched = max(min(self.launched, in_use - self.workers), 0)

    def compare(self, below: "Level", step: Step) -> None:
        """Record whether its worker had work in this step, and what it saved."""
        began, real, start_time = step.end - step.seconds, step.real, step.start_time
        if real.total - step.pool.residue > below.workers:
            if began - self.occupied_at > TUNED.shortest_gap * start_time:
                self.rises = (*self.rises[-2:], began)
            self.occupied_at = step.end
        if (load := max(real.total + self.behind, real.use)) - step.pool.residue > below.workers:
            gap, starts = began - self.needed_at, (step.end - self.needed_at) / start_time
            fade = math.exp(-starts / TUNED.gain_memory)
            self.needed_at, self.cold_at = step.end, began if gap > start_time else self.cold_at
            self.peak = max(self.peak * math.exp(-starts / TUNED.memory), load)
            self.saved_waiting *= fade
            self.saved_price = self.saved_price * fade - min(gap, start_time) * (gap < math.inf)
        if below.waiting > self.waiting and began >= self.cold_at + start_time:
            seconds = step.seconds / (self.workers - below.workers)
            self.saved_waiting += (below.waiting - self.waiting) * seconds
            self.saved_price += max(below.starting - self.starting, 0) * seconds


class Ray(Struct):
    """A replay of Ray's sidecar, which launches for all that waits and removes what is idle."""

    workers: float = 0.0
    needed: Peaks = ()
    starting: Sequence[tuple[float, int, float]] = ()  # when launched, in which part, how many
    pods: float = 0.0  # the workers, and those that are starting
    behind: float = 0.0
    joined: Sequence[tuple[float, float]] = ()  # until when they stay if never used, and how many

    def replay(self, step: Step, starts: list[float]) -> float:
        """Return the work that waited. Each part of a launch joins after one of `starts`."""
        end, began, real, pool = step.end, step.end - step.seconds, step.real, step.pool
        wanted = min(math.ceil(real.total + self.behind - pool.residue), pool.most)
        if (count := (wanted - self.pods) / len(starts)) > SLACK:
            self.starting = [*self.starting, *((began, part, count) for part in range(len(starts)))]
        joins = sorted((max(at + starts[part], began), count) for at, part, count in self.starting)
        self.starting = [each for each in self.starting if each[0] + starts[each[1]] > end]
        # The slowest pods are also the last to leave.
        on_average, late = self.workers, (min(starts[-1], 2 * step.start_time) - starts[0]) / 2
        for at, count in (each for each in joins if each[0] <= end):
            self.workers += count
            on_average += count * (end - at) / step.seconds
            self.joined = [*self.joined, (at + late + pool.rays_timeout, count)]
        self.joined = [each for each in self.joined if each[0] > end]
        self.behind, waiting = step.serve(self.behind, on_average)
        # Tasks keep more workers busy than they fill, and spread ones each reach another.
        busy = math.ceil(max(real.busy, real.use) + real.waiting + self.behind - pool.residue)
        self.needed = with_value(self.needed, end, pool.rays_timeout, min(busy, self.workers))
        runs = step.tasks.runs if step.tasks.are_spread and busy < self.workers else ()
        reached = sum((run.ended_at or end) > end - pool.idle_timeout for run, _ in runs)
        kept = max(self.needed[0][1], reached) + sum(count for _, count in self.joined)
        self.workers = max(min(self.workers, kept), pool.least)
        self.pods = self.workers + sum(count for *_, count in self.starting)
        return waiting


class Replays(Struct, frozen=True):
    ray: Ray
    levels: Sequence[Level] = (Level(0),)
    # Fading sums, in worker-seconds and in workers' worth of tasks.
    wait: float = 0.0
    rays_wait: float = 0.0
    bill: float = 0.0
    rays_bill: float = 0.0
    finished: float = 0.0

    def after(self, whole: Step, rays_starts: list[float], finished: float) -> "Replays":
        """Advance in short steps while a replay has pods starting, and then in longer ones."""
        ray, levels = copy(self.ray), self.levels
        rays_wait, rays_bill = self.rays_wait, self.rays_bill
        left, real, pool = whole.seconds, whole.real, whole.pool
        seconds = short = TUNED.step * whole.start_time
        for steps_left in reversed(range(_MOST_STEPS)):
            if not (seconds := min(left, seconds) if steps_left else left):
                break
            left -= seconds
            step, pods = replace(whole, end=whole.end - left, seconds=seconds), ray.pods
            waiting, levels = ray.replay(step, rays_starts), _replayed(levels, step)
            rays_wait += waiting * seconds
            idle = max(pods - ray.pods, 0) * min(seconds, pool.idle_timeout)
            rays_bill += ray.pods * seconds + idle
            seconds = max(short, whole.tasks.time) if ray.behind > pool.residue else left
            seconds = short if ray.starting or levels[0].waited_for else seconds
        wait = self.wait + real.waiting * whole.seconds
        bill = self.bill + (max(real.serving, real.use) + real.starting) * whole.seconds
        fade = math.exp(-whole.seconds / (TUNED.memory * whole.start_time))
        sums = wait, rays_wait, bill, rays_bill, self.finished + finished
        return Replays(ray, levels, *(each * fade for each in sums))


def _replayed(before: Sequence[Level], step: Step) -> list[Level]:
    """Replay the levels up to the first that has all the workers it can use."""
    levels, load = [copy(last := before[0])], step.real.total - step.pool.residue
    levels[0].replay(step)
    while (below := levels[-1]).workers < min(load + max(below.behind, 0), step.pool.most):
        workers = max(below.workers + 1, int(below.workers * TUNED.level_spacing))
        level = before[len(levels)] if len(levels) < len(before) else Level(workers)
        if level.at < before[0].at:  # It has had nothing to do, just like the one below.
            level = replace(level, behind=last.behind, launched=0, waited_for=0)
        levels.append(copy(last := level))
        levels[-1].replay(step)
        levels[-1].compare(below, step)
    return [*levels, *before[len(levels) :]]
