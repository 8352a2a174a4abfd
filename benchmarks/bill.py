"""The bill on real Ray under each sidecar, beside what `simulate` predicts for it.

`python -m benchmarks.bill` runs short built-in cases, or the workload that it is given. A real pod
takes the start time and then a few seconds to boot Ray, so the model is given the measured sum, and
likewise for a Serve replica's load time. Data and Train run as themselves, and the model replays
what `record` saw of them.
"""

import json
import math
import os
import pickle
import random
import statistics
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.peers import STOCK, reports
from benchmarks.results import OURS, Table, Verdict, at_most
from kuberay_provider.accounting.ledger import PaidWorker
from kuberay_provider.errors import ProviderError
from kuberay_provider.model.ray_state import shape_of
from kuberay_provider.sandbox import Sandbox, builders
from kuberay_provider.sandbox.server import ApiServer
from kuberay_provider.simulation import Run, Scenario, load_scenario, simulate
from kuberay_provider.simulation.clock import EPOCH
from kuberay_provider.simulation.results import HOUR, Tally, Waited, summarize
from kuberay_provider.simulation.run import longest_wind_down, resting_pods
from kuberay_provider.simulation.workload import Task, Workload, placed_together

PEERS = {"ray": STOCK, "provider": OURS}
START_TIME_S = IDLE_TIMEOUT_S = 15
BILL_TOLERANCE, WAIT_TOLERANCE = 0.15, 0.25
BILL_GOALS = {"bursts": 0.6, "trickle": 0.6, "data": 0.7}  # of Ray's
LIBRARIES = ("data", "train")  # cases that run the function of that name in the probe
SEEDS = 20  # of the model, for what Ray leaves to chance
CPU, GPU = shape_of({"CPU": 1}), shape_of({"GPU": 1})


class Replayed(NamedTuple):
    run: Run
    measured: Scenario  # with the real start and load times, and a library's recorded workload
    seconds: float  # until the work had ended


def built_in() -> dict[str, Scenario]:
    def scenario(tasks: list[Task], *groups: builders.Document) -> Scenario:
        annotations = {"kuberay-provider/optimize": "balanced"}
        cluster = builders.raycluster(
            "replay", *groups, idle_timeout=IDLE_TIMEOUT_S, annotations=annotations
        )
        workload = Workload("built in", sorted(tasks, key=lambda task: task.start))
        return Scenario(cluster, workload, start_time=START_TIME_S)

    def warm(most: int, **spec: object) -> builders.Document:
        return builders.worker_group("warm", replicas=1, min_replicas=1, max_replicas=most, **spec)

    bursts = [Task(35 * burst, 0.5, CPU) for burst in range(3) for _ in range(10)]
    # The trickle begins once the long tasks, and the pods that they wait for, are done.
    trickle = [Task(0, 25, CPU)] * 6 + [Task(45 + 1.2 * n, 0.5, CPU, True) for n in range(150)]
    chance, shapes = random.Random(0), [CPU, shape_of({"GPU": 0.5}), GPU]
    mixed = [
        Task(chance.uniform(0, 30) + 80 * (n % 2), chance.uniform(2, 20), chance.choice(shapes))
        for n in range(24)
    ]
    bundles = [Task(60 * (n // 2), 8, GPU, kind="bundle", placement_group="g") for n in range(14)]
    starts = [*range(0, 170, 10), *(burst + n for burst in (5, 110) for n in range(40))]
    requests = [Task(start, 4, shape_of({}), kind="request", deployment="m") for start in starts]
    scaling = {"min_replicas": 1, "max_replicas": 3, "upscale_delay_s": 5, "downscale_delay_s": 15}
    deployment = {
        "name": "m",
        "max_ongoing_requests": 2,
        "ray_actor_options": {"num_gpus": 1},
        "autoscaling_config": scaling | {"metrics_interval_s": 2, "look_back_period_s": 6},
    }
    serve = {"proxy_location": "HeadOnly", "applications": [{"deployments": [deployment]}]}
    memory = {"memory": "8Gi"}  # Data's tasks ask for some.
    cpu, one_gpu = (
        builders.worker_group("cpu", cpu=2, max_replicas=2, limits=memory),
        {"nvidia.com/gpu": 1, **memory},
    )
    gpu = builders.worker_group("gpu", max_replicas=3, limits=one_gpu)
    return {
        "trickle": scenario(trickle, warm(6)),
        "mixed": scenario(mixed, cpu, gpu),
        "bursts": scenario(bursts, warm(8)),
        "placement-group": replace(scenario(bundles, gpu), start_time=12),
        "serve": replace(
            scenario(requests, warm(3, limits=one_gpu)), serve_config=json.dumps(serve)
        ),
        "data": scenario([], cpu, gpu).with_annotations({"price.cpu": "1", "price.gpu": "10"}),
        "train": scenario([], gpu),
    }


def replay(
    scenario: Scenario, sidecar: str, server: ApiServer | None = None, library: str = ""
) -> Replayed:
    """Run the scenario's workload, or else the library, on real Ray. Bill it as `simulate` does."""
    groups, submitted = scenario.cluster.groups, placed_together(scenario.workload.tasks)
    tasks = [task for rows in submitted for task in rows]
    with Sandbox(server) as sandbox:
        sandbox.apply(dict(scenario.document), agents=bool(library or scenario.serve_config))
        for name, group in groups.items():
            sandbox.wait_for(lambda: len(sandbox.ready(name)) == group.desired_pods)  # noqa: B023
        sandbox.kubelet.delay_start(scenario.start_time)
        process = sandbox.start_ray_sidecar() if sidecar == "ray" else sandbox.start_sidecar()
        rows = [
            [task._asdict() | {"shape": 0, "resources": dict(task.shape.resources)} for task in it]
            for it in submitted
        ]
        (sandbox.directory / "rows.json").write_text(json.dumps(rows))
        orders = {"folder": str(sandbox.directory), "library": library, "port": sandbox.free_port()}
        orders |= {"serve_config": scenario.serve_config, "load_time": scenario.load_time}
        probe = ("-m", "benchmarks.probes.replay", json.dumps(orders))
        driver = sandbox.start("driver", *probe, env={"PYTHONPATH": str(Path(__file__).parents[1])})
        sign = "Fetched pod data" if sidecar == "ray" else "is autoscaling"
        sandbox.wait_for(lambda: "connected" in driver.log or driver.poll() is not None, 300)
        sandbox.wait_for(lambda: sign in process.log, 300)
        (sandbox.directory / "go").touch()

        longest = sum(task.start + task.duration for task in tasks) + longest_wind_down(scenario)
        sandbox.wait_for(lambda: reports(driver) or driver.poll() is not None, longest)
        assert driver.poll() is None and process.poll() is None, sandbox.logs()
        [report] = reports(driver)
        resting = resting_pods(scenario, time.time() if sidecar == "provider" else None)
        sandbox.wait_for(
            lambda: all(
                sum(not life.gone for life in sandbox.pod_lives(name)) <= resting[name]
                for name in groups
            ),
            longest_wind_down(scenario),
            what="the workers to go",
        )
        lives, now, origin = sandbox.pod_lives(), time.time(), report["origin"]
        loaded = {mark.stem: mark.stat().st_mtime for mark in sandbox.directory.glob("*.loaded")}
        runs = zip(tasks, report["runs"], strict=True)
        waits = [Waited(task.start, began - origin - task.start) for task, (began, _) in runs]
        if library:
            tasks, waits = _recorded(sandbox)
    lifetimes = [
        PaidWorker(it.group, scenario.prices[it.group], {}, max(it.created - origin, 0), end)
        for it in lives
        if it.group in groups and (end := (it.gone or now) - origin) > 0
    ]
    last_end = report["last_end"] - origin
    launched = [life for life in lives if life.ready and life.created > origin]
    loads = [loaded[life.name] - life.ready for life in launched if life.name in loaded]
    starts = [it.ready - it.created for it in launched] or [0]
    # The model draws starts evenly from a range, which gets the real mean and deviation.
    spread = min(statistics.pstdev(starts) * math.sqrt(12), 2 * statistics.fmean(starts))
    measured = replace(
        scenario,
        workload=scenario.workload._replace(tasks=tasks),
        start_time=statistics.fmean(starts) - spread / 2,
        start_spread=spread,
        load_time=statistics.median(loads or [scenario.load_time]),
    )
    run = summarize(scenario, lifetimes, Tally(waits, EPOCH + last_end), resting)
    return Replayed(run, measured, last_end)


def _recorded(sandbox: Sandbox) -> tuple[list[Task], list[Waited]]:
    """Return the rows that `record` makes of the sandbox's history, and how long each waited."""
    script = """
        import os, pickle, time
        from kuberay_provider.ray_internals.history import Tables, read_history
        from kuberay_provider.simulation.recording import as_tasks
        runs = read_history(Tables(os.environ["RAY_ADDRESS"], 60)).runs
        print("rows:", pickle.dumps(as_tasks(runs, time.time())).hex())
    """
    rows = pickle.loads(bytes.fromhex(sandbox.run_driver(script).partition("rows:")[2]))
    waits = [Waited(row.start, max(run.start - run.submitted, 0)) for row, run in rows]
    return [row for row, _ in rows], waits


def compare(
    scenarios: Mapping[str, Scenario],
    server: ApiServer | None = None,
    sidecars: tuple[str, ...] = tuple(PEERS),
) -> list[Table]:
    """Run one at a time, since real nodes that share the cores slow each other's start."""
    return [
        table_of(
            name, {it: replay(scenario, it, server, name * (name in LIBRARIES)) for it in sidecars}
        )
        for name, scenario in scenarios.items()
    ]


def table_of(name: str, replays: Mapping[str, Replayed]) -> Table:
    table, bills = Table(f"The bill on real Ray and in the model: {name}"), {}
    for sidecar, (real, measured, seconds) in replays.items():
        peer, runs = PEERS[sidecar], [simulate(measured, sidecar, seed=n) for n in range(SEEDS)]
        bills[sidecar] = _both(real.cost * HOUR, [run.cost * HOUR for run in runs])
        waits = _both(real.mean_wait_s, [run.mean_wait_s for run in runs])
        close = _within(BILL_TOLERANCE, bills[sidecar])
        table.add(f"{peer}: pod-seconds at their price", "", bills[sidecar], close)
        table.add(f"{peer}: mean wait", "s", waits, _within(WAIT_TOLERANCE, waits))
        start_time = measured.start_time + measured.start_spread / 2
        table.add(f"{peer}: start time of a pod", "s", {"Real": start_time})
        table.add(f"{peer}: until the work has ended", "s", {"Real": seconds})
        if name == "placement-group":
            late = _both(_late_over_first(real), [_late_over_first(run) for run in runs])
            goal = at_most(0.33, "", late["Real"]) if sidecar == "provider" else None
            table.add(f"{peer}: wait from the fifth time, over the first", "", late, goal)
    if len(replays) == len(PEERS):
        ours, rays = replays["provider"], replays["ray"]
        ratios = {kind: bill / bills["ray"][kind] for kind, bill in bills["provider"].items()}
        goal = at_most(BILL_GOALS[name], "", ratios["Real"]) if name in BILL_GOALS else None
        table.add("Our bill over Ray's", "", ratios, goal)
        slower = ours.seconds / rays.seconds
        table.add("Our time over Ray's", "", {"Real": slower}, at_most(1.1, "", slower))
        wait, longest = ours.run.mean_wait_s, round(rays.run.mean_wait_s * 1.1 + 1, 1)
        table.add("Our mean wait", "s", {"Real": wait}, at_most(longest, "s", wait))
    if name == "placement-group" and "provider" in bills:
        bill = bills["provider"]
        table.add("Our pod-seconds", "", bill, at_most(600, "", bill["Real"]))
    if (load := os.getloadavg()[1]) > 2 * (os.cpu_count() or 1):
        table.note = f"The load average was {load:.0f}, which slows real nodes and not the model."
    return table


def _both(real: float, simulated: list[float]) -> dict[str, float]:
    return {"Real": real, "Simulated": statistics.fmean(simulated)}


def _within(tolerance: float, figures: Mapping[str, float]) -> Verdict:
    error = figures["Simulated"] / figures["Real"] - 1
    return Verdict(f"within {tolerance:.0%}", abs(error) <= tolerance, f"{error:+.0%}")


def _late_over_first(run: Run) -> float:
    """Return the mean wait from the fifth minute on, as a share of the first wait."""
    late = [wait.seconds for wait in run.waits if wait.start >= 240]
    return statistics.fmean(late) / min(run.waits).seconds


def measure(server: ApiServer, quick: bool) -> list[Table]:
    scenarios = built_in()
    if quick:
        tiny = replace(scenarios["mixed"], workload=Workload("tiny", [Task(0, 1, CPU)]))
        scenarios = {"one task": replace(tiny, start_time=0).with_idle_timeout(1)}
    return compare(scenarios, server)


@click.command()
@click.option("--only", type=click.Choice(list(built_in())), multiple=True, help="Run just this.")
@click.option("-f", "cluster", metavar="FILE", help="A manifest, to go with --workload.")
@click.option("--workload", metavar="FILE", help="Replayed in real time, on at most 23 workers.")
@click.option("--start-time", type=click.FloatRange(0), default=START_TIME_S, help="With -f.")
@click.option("--sidecar", type=click.Choice(list(PEERS)), multiple=True, default=list(PEERS))
def main(
    only: tuple[str, ...],
    cluster: str | None,
    workload: str | None,
    start_time: float,
    sidecar: tuple[str, ...],
) -> None:
    """Replay workloads on real Ray under both sidecars, and compare with `simulate`."""
    if bool(cluster) != bool(workload):
        raise click.UsageError("-f and --workload go together")
    try:
        scenarios = {name: each for name, each in built_in().items() if not only or name in only}
        if cluster and workload:
            scenarios = {workload: load_scenario(cluster, workload, None, start_time)}
            scenarios[workload].check()
        print("\n\n".join(table.markdown() for table in compare(scenarios, None, sidecar)))
    except ProviderError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
