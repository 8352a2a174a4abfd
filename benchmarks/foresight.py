"""The bill of a policy that knows the future, as a measure of what `optimize` could save.

Each kind of resource gets the fixed ceiling of workers that costs least, of those under which tasks
wait no longer than allowed. A worker is launched exactly one start before it is needed, and is kept
through gaps that are shorter than a start. Tasks pack perfectly, at the lowest price for a unit,
and machines never run out.
"""

import heapq
import math
from collections import defaultdict

from kuberay_provider.model.raycluster import HEAD_GROUP
from kuberay_provider.simulation import Scenario
from kuberay_provider.simulation.results import HOUR
from kuberay_provider.simulation.workload import Task


def foresight_cost(scenario: Scenario, mean_wait: float) -> float:
    """For tasks that each ask for one resource, as those of the random clusters do."""
    by_resource: defaultdict[str, list[Task]] = defaultdict(list)
    for task in scenario.workload.tasks:
        by_resource[task.shape.resources[0][0]].append(task)
    start_time, cost = scenario.start_time + scenario.start_spread / 2, 0.0
    for resource, tasks in by_resource.items():
        types = (it for it in scenario.types.values() if it.name != HEAD_GROUP)
        holders = [each for each in types if each.resources.get(resource)]
        price = min(scenario.prices[it.name] / it.resources[resource] for it in holders)
        size = min(it.resources[resource] for it in holders)
        own = [it for it in holders if resource == "GPU" or not it.resources.get("GPU")]
        least = sum(scenario.cluster.groups[it.name].min_replicas for it in own)
        most = round(sum(it.max_workers * it.resources[resource] for it in own) / size)
        runs = [_run(tasks, size, least, n, start_time) for n in range(most, 0, -1)]
        allowed = [seconds for seconds, wait in runs if wait <= mean_wait] or [runs[0][0]]
        cost += min(allowed) * size * price / HOUR
    return cost


def _run(
    tasks: list[Task], size: float, least: int, most: int, start_time: float
) -> tuple[float, float]:
    """Return the worker-seconds and the mean wait, for tasks that run in order."""
    running: list[tuple[float, float]] = []
    changes, now, use, waited = [], 0.0, 0.0, 0.0
    for task in tasks:
        share, now = task.shape.resources[0][1] / size, max(now, task.start)
        while running and (running[0][0] <= now or use + share > most + 1e-9):
            ended, freed = heapq.heappop(running)
            now, use = max(now, ended), use - freed
        heapq.heappush(running, (now + task.duration, share))
        use, waited = use + share, waited + now - task.start
        changes += [(now, share), (now + task.duration, -share)]
    freed_at, seconds, before, use = dict[int, float](), 0.0, 0.0, 0.0
    for at, change in sorted(changes):
        workers, use = max(math.ceil(round(use, 6)), least), use + change
        wanted = max(math.ceil(round(use, 6)), least)
        seconds, before = seconds + workers * (at - before), at
        if wanted < workers:
            freed_at[workers] = at
        elif wanted > workers:
            seconds += min(at - freed_at.get(wanted, -math.inf), start_time)
    return seconds, waited / len(tasks)
