"""Seeded random clusters and task loads.

`optimize` was tuned on seeds below HELD_OUT. Figures in the manual come from the seeds above it.
"""

import math
import random
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.generated import cluster, worker_group
from kuberay_provider.model.ray_state import shape_of
from kuberay_provider.simulation.scenario import Scenario
from kuberay_provider.simulation.workload import Task, Workload

HELD_OUT = 3000
MOST_TASKS = 1200  # of one load, so that a run takes seconds

# Yields when tasks are submitted, given the run's length, the number of tasks and the start time.
Arrivals = Callable[[random.Random, float, int, float], Iterator[float]]


def random_scenario(seed: int) -> Scenario:
    """Return a cluster with CPU groups, GPU groups or both, and one or two loads for each kind."""
    chance = random.Random(seed)
    start_time = chance.choice([15, 30, 60, 120, 180, 300])
    seconds = start_time * _log_uniform(chance, 12, 100)
    groups: list[dict[str, Any]] = []
    prices: dict[str, float] = {}
    tasks: list[Task] = []
    for resource in chance.choice([["CPU"], ["GPU"], ["GPU"], ["CPU", "GPU"]]):
        smallest = chance.choice([2, 4, 8, 16] if resource == "CPU" else [1, 1, 1, 2, 4])
        most = chance.choice([4, 8, 16, 32])
        for index, size in enumerate(chance.choice([[1], [1], [1], [1, 1], [1, 4]])):
            name, amount = f"{resource.lower()}-{index}", smallest * size
            least = 0 if index else chance.choice([0, 0, 0, 1, 2])
            limits = {"cpu": amount} if resource == "CPU" else {"nvidia.com/gpu": amount}
            groups.append(worker_group(name, least, max(most // size, 2), limits))
            unit_price = 0.05 if resource == "CPU" else 1.0
            prices[name] = round(amount * unit_price * chance.uniform(0.6, 1.4), 3)
        amounts = [1, 1, 2] if resource == "CPU" else [0.25, 0.5, 1, 1]
        for _ in range(chance.choice([1, 1, 2])):
            amount = chance.choice(amounts)
            places = most * smallest / amount
            tasks += _load(chance, {resource: amount}, places, seconds, start_time)
    document = cluster(groups, prices, idle_timeout=chance.choice([30, 60, 60, 60, 120, 300]))
    tasks.sort(key=lambda task: task.start)
    spread = start_time * chance.choice([0, 0.3, 0.6])
    return Scenario(document, Workload(f"seed {seed}", tasks), (), start_time - spread / 2, spread)


def _load(
    chance: random.Random, needs: dict[str, float], places: float, seconds: float, start_time: float
) -> list[Task]:
    """Return tasks of one shape that fill, on average, a random share of the cluster's places."""
    mean = min(_log_uniform(chance, 1, 900), seconds / 8)
    count = round(places * _log_uniform(chance, 0.02, 0.4) * seconds / mean)
    arrivals = chance.choice([_steady, _waves, _on_and_off, _batches, _periodic])
    sigma, spread = chance.choice([0.1, 0.5, 1.0, 1.5]), chance.random() < 0.25
    return [
        Task(
            round(at, 2),
            round(min(mean * chance.lognormvariate(-(sigma**2) / 2, sigma), seconds) + 0.05, 2),
            shape_of(needs),
            spread,
        )
        for at in arrivals(chance, seconds, min(max(count, 20), MOST_TASKS), start_time)
    ]


def _steady(chance: random.Random, seconds: float, count: int, _: float) -> Iterator[float]:
    return (chance.uniform(0, seconds) for _ in range(count))


def _waves(chance: random.Random, seconds: float, count: int, _: float) -> Iterator[float]:
    period = seconds / chance.uniform(1, 5)
    for at in _steady(chance, seconds, 2 * count, 0):
        if chance.random() < 0.5 + 0.45 * math.sin(math.tau * at / period):
            yield at


def _on_and_off(
    chance: random.Random, seconds: float, count: int, start_time: float
) -> Iterator[float]:
    starts = [chance.uniform(0, seconds) for _ in range(chance.randint(3, 12))]
    length = start_time * _log_uniform(chance, 0.2, 3)
    return (chance.choice(starts) + chance.uniform(0, length) for _ in range(count))


def _batches(chance: random.Random, seconds: float, count: int, _: float) -> Iterator[float]:
    starts = [chance.uniform(0, seconds) for _ in range(chance.randint(1, 20))]
    weights = [chance.uniform(0.2, 1) for _ in starts]
    return iter(chance.choices(starts, weights, k=count))


def _periodic(chance: random.Random, seconds: float, count: int, _: float) -> Iterator[float]:
    times = chance.randint(4, 20)
    period = seconds / times
    length = period * chance.choice([0, 0, 0.1, 0.3])
    return (n % times * period + chance.uniform(0, length) for n in range(count))


def _log_uniform(chance: random.Random, low: float, high: float) -> float:
    return math.exp(chance.uniform(math.log(low), math.log(high)))
