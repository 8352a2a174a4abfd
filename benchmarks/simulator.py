"""The CPU time of `simulate`: for idle days, for more workers, and for folders of workloads."""

import os
import random
import time
import timeit
from pathlib import Path

import click

from benchmarks.bill import CPU, PEERS
from benchmarks.results import Table, at_most
from kuberay_provider.sandbox import builders
from kuberay_provider.simulation import Scenario, load_scenario, simulate
from kuberay_provider.simulation.workload import Task, Workload

DAY_S = 86_400


def scenario(tasks: list[Task]) -> Scenario:
    group = builders.worker_group("w", min_replicas=1, max_replicas=1000)
    cluster = builders.raycluster("c", group, annotations={"kuberay-provider/optimize": "balanced"})
    return Scenario(cluster, Workload("made up", sorted(tasks, key=lambda task: task.start)))


def idle(days: int) -> Scenario:
    return scenario([Task(start, 60, CPU) for start in (0, days * DAY_S) for _ in range(10)])


def bursts(size: int) -> Scenario:
    return scenario([Task(start, 300, CPU) for start in (0, 1200) for _ in range(50 * size)])


def stream(size: int) -> Scenario:
    """Return half an hour of random arrivals, which keep about 20 workers busy for each size."""
    chance = random.Random(0)
    times = ((chance.uniform(0, 1800), chance.uniform(100, 500)) for _ in range(120 * size))
    return scenario([Task(start, duration, CPU) for start, duration in times])


def cpu_seconds(case: Scenario, sidecar: str) -> float:
    """Return the least of three runs, since other work on the machine only ever adds to it."""
    timer = timeit.Timer(lambda: simulate(case, sidecar), "gc.enable()", time.process_time)
    return min(timer.repeat(3, 1))


@click.command()
@click.argument("folders", nargs=-1, type=click.Path(exists=True, path_type=Path))
def main(folders: tuple[Path, ...]) -> None:
    """Time the simulator. Each of FOLDERS holds workloads, and defaults to KUBERAY_WORKLOADS."""
    table = Table("CPU time of a simulated run")
    for sidecar in PEERS:
        simulate(idle(0), sidecar)  # This imports what the run needs.
    for label, make, limit in (
        ("Ten idle days over one", idle, 3),
        ("Bursts: 500 workers over 50", bursts, 15),
        ("Random arrivals: 200 workers over 20", stream, 15),
    ):
        ratios = {
            peer: cpu_seconds(make(10), sidecar) / cpu_seconds(make(1), sidecar)
            for sidecar, peer in PEERS.items()
        }
        table.add(label, "", ratios, at_most(limit, "", max(ratios.values())))
    roots = folders or map(Path, filter(None, [os.environ.get("KUBERAY_WORKLOADS")]))
    for file in sorted(file for root in roots for file in root.glob("*/workload.csv")):
        capacity = next(map(str, file.parent.glob("capacity.csv")), None)
        cluster = str(file.with_name("cluster.yaml"))
        case = load_scenario(cluster, str(file), capacity, 180, load_time=60)
        seconds = {peer: cpu_seconds(case, sidecar) for sidecar, peer in PEERS.items()}
        table.add(file.parent.name, "s", seconds, at_most(15, "s", max(seconds.values())))
    print(table.markdown())


if __name__ == "__main__":
    main()
