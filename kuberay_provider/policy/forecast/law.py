"""Chooses a pool's workers so that their price, plus a weight times the waiting, is least.

A replay of Ray's sidecar bounds both. The budget is how much longer work may still wait before it
misses the aim, and the weight falls as it grows. An idle worker stays the longer the more it would
be worth in a burst, and as long as under Ray's rules if one burst could take the whole budget.
"""

import bisect
import math
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct, field

from kuberay_provider.model.ray_state import Shape
from kuberay_provider.policy.forecast.occupancy import Backlog, Occupancy, Tasks
from kuberay_provider.policy.forecast.parameters import TUNED
from kuberay_provider.policy.forecast.pools import Pool
from kuberay_provider.policy.forecast.replay import Replays
from kuberay_provider.policy.packing.bins import SLACK

DAY = 86400.0


class Forecast(Struct):
    """What is remembered of a pool, and planned for it. It does not grow with time or tasks."""

    at: float
    occupancy: Occupancy
    replays: Replays
    tasks: Tasks = field(default_factory=Tasks)
    start_time: float = 0.0
    starts: tuple[float, ...] = ()  # the seconds that each of the latest pods took
    shapes: tuple[Shape, ...] = ()  # the latest that began to wait
    usual: Shape | None = None  # the commonest of those
    bundles_waited_at: float = -math.inf
    backlog: Backlog | None = None
    overdue_at: float = math.inf  # when the backlog should long have been worked off
    surplus_since: float = math.inf
    keep: float = 0.0  # how many workers it should keep, running or starting
    warm: float = 0.0  # of those, how many are worth a launch before work waits
    for_backlog: float = 0.0  # how many should be starting for the backlog
    why: str = ""  # workers are kept
    until: float = math.inf  # when time alone may change these


def plan(known: Forecast, pool: Pool) -> None:
    """Set the weight of waiting, and plan the warm workers and those for the backlog by it."""
    start_time, real, sums, mode = known.start_time, known.occupancy, known.replays, pool.mode
    # What waits now counts already. Where Ray's sidecar has no worker, it would wait a start.
    rays_wait = sums.rays_wait + (0 if sums.ray.workers else real.waiting * start_time)
    allowance = TUNED.aim_share * rays_wait + TUNED.aim_s * (sums.finished + real.waiting)
    budget = max((sums.rays_wait + allowance) / mode - sums.wait, 0.0)
    left = TUNED.least_left + budget / (allowance or math.inf)
    bursts = budget / (start_time * (1 + sum(level.peak for level in sums.levels[1:2])))
    # The price counts as a share of Ray's bill, and the waiting as a share of the allowance.
    rays_bill = sums.rays_bill + start_time
    scale = rays_bill / (allowance + TUNED.moment * start_time)
    weight = mode * TUNED.weight * scale / math.sqrt(left**3 * (1 + bursts))
    savings = max(TUNED.most_bill * max(mode, 1) - (sums.bill + start_time) / rays_bill, 0.0)
    _plan_warm(known, pool, weight, savings, budget)
    if not (backlog := known.backlog):
        return
    known.for_backlog = _workers_for(backlog, known, pool.task_share, weight * TUNED.backlog_weight)
    if known.for_backlog < min(backlog.size, pool.most - real.serving) and (real.use or real.joins):
        # Tasks that stop finishing make no news, and would call for more workers.
        task_time = max(known.tasks.time, 1.0) if real.use else math.inf
        known.until = min(known.until, known.at + min(TUNED.step * start_time, task_time))


def _plan_warm(known: Forecast, pool: Pool, weight: float, savings: float, budget: float) -> None:
    """Judge each worker from the highest down. Waiting counts less as the `savings` shrink."""
    now, start_time, real, ray = known.at, known.start_time, known.occupancy, known.replays.ray
    turn = known.tasks.time if now - known.bundles_waited_at > DAY else DAY  # Bundles take none.
    keep = known.warm = at_risk = all_kept_until = 0.0
    known.why, changes, moment = "the recent load", [math.inf], TUNED.moment * start_time
    for level, below in pairwise(reversed(known.replays.levels)):
        used = min(turn, start_time) if below.workers else start_time
        risk = max(level.risk(below, turn, start_time), used)
        in_use = TUNED.use_worth * used
        worth = savings * weight * risk + in_use
        saved = savings * weight * level.saved_waiting + level.saved_price
        moments = max(math.sqrt(worth / start_time) * (TUNED.paid_off if saved > 0 else 1), 1)
        kept_until = level.needed_at + min(moments * moment, TUNED.longest_stay * start_time)
        launch_at, given_up_at = _next_rise(level.rises, start_time, weight * risk + in_use)
        changes += launch_at, given_up_at
        if now < kept_until and saved > TUNED.gain_to_launch * start_time:
            known.warm = level.workers
        elif launch_at <= now < given_up_at:
            known.warm, known.why, kept_until = level.workers, "a rise that recurs", given_up_at
        if below.workers < ray.pods - SLACK:
            at_risk += risk * (level.workers - below.workers)
            cover = budget + moment + TUNED.aim_s * level.peak  # A burst adds to the budget.
            stay = TUNED.caution * start_time * (at_risk / cover) ** 2
            # Ray's worker idles from when it was last needed, or else like the idlest real one.
            needs = (at for at, n in ray.needed if n + ray.pods - ray.workers > below.workers)
            rays_until = max(needs, default=now - real.idlest) + pool.rays_timeout
            kept_until = max(kept_until, min(rays_until, level.needed_at + stay))
        keep = keep or level.workers * (now < kept_until)
        if level.workers >= min(keep, real.serving + real.starting) > max(real.busy, pool.least):
            all_kept_until = max(all_kept_until, kept_until)
        if known.warm:
            break
    changes.append(all_kept_until if keep > real.total else math.inf)
    known.keep, known.until = keep, min(each for each in changes if each > now)


def _next_rise(rises: Sequence[float], start_time: float, worth: float) -> tuple[float, float]:
    """Return when to launch a worker for the next rise, if that pays, and when to give it up.

    Three rises at even gaps make a pattern, and so do two at the same time of day. Each predicts
    only the next, so a pattern that ends wastes one start.
    """
    never = math.inf, math.inf
    if len(rises) < 2 or (period := rises[-1] - rises[-2]) < TUNED.shortest_period * start_time:
        return never
    before, off_the_day = rises[-2] - rises[0], abs(math.remainder(period, DAY))
    if before and abs(period - before) <= max(TUNED.evenness * period, TUNED.jitter_s):
        period, jitter = (period + before) / 2, abs(period - before)
    elif period > DAY / 2 and off_the_day <= TUNED.daily_jitter_s:
        period, jitter = DAY, off_the_day
    else:
        return never
    margin, due = jitter + TUNED.moment * start_time + TUNED.jitter_s, rises[-1] + period
    return (due - margin - start_time, due + margin) if worth > start_time + margin else never


def _workers_for(backlog: Backlog, known: Forecast, share: float, weight: float) -> float:
    """Return how many more workers would each save more than the rest of its start costs."""
    size, task_time, turning, arriving = backlog
    start_time, arriving = known.start_time, arriving * TUNED.arrivals

    def is_worth_it(seconds: float, added: float, their_starts: float) -> bool:
        """Judge one that joins in `seconds`, after others whose starts add up to `their_starts`."""
        departed = max((turning + added) * seconds - their_starts, 0.0) / task_time
        left = size - added - departed + arriving * seconds / task_time
        # Departures are by chance, so some work may be left even where none is expected.
        spread = math.sqrt(share * departed) * math.log(2) or 1e-9
        left = max(left, 0.0) + spread * math.log1p(math.exp(-abs(left) / spread))
        rate, less = max(turning + added - arriving, 0.01), max(left - 1, 0.0)
        saved = (left * (left + share) / rate - less * (less + share) / (rate + 1)) * task_time / 2
        return weight * saved > seconds

    added = starts = 0.0
    for seconds, pod in sorted(known.occupancy.joins):
        if added >= size or not is_worth_it(max(seconds, TUNED.moment * start_time), added, starts):
            return added
        added, starts = added + pod, starts + pod * seconds
    more = range(math.ceil(round(size - added, 6)))
    return added + bisect.bisect(
        more, False, key=lambda n: not is_worth_it(start_time, added + n, starts + n * start_time)
    )
