"""Brings what is remembered of a pool up to date, and plans again when anything has changed."""

import math
import statistics
from copy import copy

from msgspec.structs import replace

from kuberay_provider.policy.facts import Facts
from kuberay_provider.policy.forecast.law import Forecast, plan
from kuberay_provider.policy.forecast.occupancy import Occupancy
from kuberay_provider.policy.forecast.parameters import TUNED
from kuberay_provider.policy.forecast.pools import Pool
from kuberay_provider.policy.forecast.replay import Ray, Replays, Step

_SHAPES_KEPT, _STARTS_KEPT, _SHORTEST_START_S = 16, 24, 5.0


def learn(last: Forecast | None, pool: Pool, facts: Facts, real: Occupancy) -> Forecast:
    """Return a new forecast, and leave the last one as it is."""
    now, sample = facts.now, facts.task_runs
    if last is None or now < last.at:  # The second is a clock that was set back.
        last = Forecast(now, Occupancy({}, total=real.total), _no_replays(real, now))
    elif now < last.until and real == last.occupancy and sample == last.tasks.sample:
        return last
    before, tasks = last.occupancy, copy(last.tasks)
    known = replace(last, at=now, occupancy=real, tasks=tasks, for_backlog=0.0)
    start_time, rays_starts = _note_starts(known, pool, facts)
    if sample != tasks.sample:
        tasks.note_sample(sample, pool, now)
    if tasks.latest:
        tasks.note_running(real, now)
        tasks.note_placement(before, real, now, pool)
        served = max(before.use - last.tasks.lasting, 0) * (now - last.at)
        work = served + (real.total - before.total) * tasks.time
        tasks.note_arrivals(work, now, max(TUNED.window * known.start_time, TUNED.jitter_s))

    held = (it for group in pool.groups for worker in group.workers for it in worker.work or ())
    if not tasks.latest and any(each.deployment for each in held):
        # Serve's replicas come and go with moves and evictions, which say nothing of its load.
        known.replays = _no_replays(real, now)
    else:
        then = replace(last.tasks, are_spread=tasks.are_spread)
        step = Step(now, now - last.at, pool, before, then, start_time)
        known.replays = last.replays.after(step, rays_starts, tasks.finished - last.tasks.finished)

    new_shapes = (each for each in real.shapes if each not in before.shapes)
    known.shapes = (*last.shapes, *new_shapes)[-_SHAPES_KEPT:]
    known.usual = statistics.mode(known.shapes or [*dict(tasks.latest[-1:])] or [None])
    known.bundles_waited_at = now if facts.gangs and real.shapes else last.bundles_waited_at
    known.backlog = backlog = tasks.backlog(pool, real) if now < last.overdue_at else None
    plan(known, pool)
    known.overdue_at = last.overdue_at if real.waiting else math.inf
    if backlog and (known.for_backlog or known.overdue_at == math.inf):
        clearing = backlog.size * backlog.task_time / max(backlog.turning + known.for_backlog, 1)
        starts = 1 - TUNED.moment + bool(known.for_backlog)
        known.overdue_at = now + starts * known.start_time + clearing
    has_surplus = real.serving >= max(known.keep, pool.least, real.total) + 1
    known.surplus_since = min(last.surplus_since, now) if has_surplus else math.inf
    return known


def _no_replays(real: Occupancy, now: float) -> Replays:
    return Replays(Ray(real.serving, ((now, real.serving),), pods=real.serving))


def _note_starts(known: Forecast, pool: Pool, facts: Facts) -> tuple[float, list[float]]:
    """Update the start times. Return that of the replays, and those of the parts of Ray's pods."""
    starts = pool.starts.values()
    ages = [each.progressing_for(pod, facts.now) for each in starts for pod in each.clocks]
    if measured := next(filter(None, (each.start_time for each in starts)), None):
        usual = known.start_time = max(measured, _SHORTEST_START_S)
    else:  # Go by the pods that have yet to join, and by those that joined before we looked.
        workers = (facts.head, *(each for group in pool.groups for each in group.workers[:1]))
        pods = (each.pod for each in workers if each and not each.pod.restarts)
        least = min((it.started_at - it.created_at for it in pods if it.started_at), default=0.0)
        known.start_time = max(known.start_time, least, _SHORTEST_START_S, *ages)
        usual = 2 * known.start_time  # No pod of a replay may join before the first real one.
    latest = dict.fromkeys((*known.starts, *(sum(it) for each in starts for it in each.latest)))
    known.starts = tuple(latest)[-_STARTS_KEPT:]
    took = sorted(known.starts) or [usual]
    took += [math.inf for age in ages if age > took[0] - TUNED.jitter_s]  # They are still slower.
    # Ray waits for a preferred group, also while that has no machines.
    top = max(group.priority for group in pool.groups)
    preferred = (group for group in pool.groups if group.priority == top)
    blocked = min(group.settings.schedule_timeout * bool(group.back_off) for group in preferred)
    return usual, [blocked + took[int(len(took) * n)] for n in TUNED.rays_starts]
