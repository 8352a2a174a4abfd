"""One run: submit the workload on time, and go on until the cluster is at rest again."""

import logging
import random
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from kuberay_provider.model.node_types import idle_timeout_s
from kuberay_provider.model.schedule import number_at
from kuberay_provider.simulation.clock import EPOCH, Clock
from kuberay_provider.simulation.driver import Driver
from kuberay_provider.simulation.gcs import Gcs
from kuberay_provider.simulation.pods import ApiServer, Pods
from kuberay_provider.simulation.provider_sidecar import ProviderSidecar
from kuberay_provider.simulation.raylets import Raylets
from kuberay_provider.simulation.results import HOUR, Run, Tally, summarize
from kuberay_provider.simulation.scenario import TOO_LONG, Scenario
from kuberay_provider.simulation.serve import Serve
from kuberay_provider.simulation.table import InputError
from kuberay_provider.simulation.workload import MAX_SECONDS, Task, placed_together

SIDECARS = ("ray", "provider")
# Tasks are given up when nothing has run for this long, and no change of capacity is to come.
STALL_S = 24 * HOUR


def simulate(
    scenario: Scenario,
    sidecar: str,
    *,
    on_progress: Callable[[int], None] = lambda finished_tasks: None,
    every_pass: bool = False,
    seed: int = 0,
) -> Run:
    """Replay the scenario under one of SIDECARS or "none", and return the bill and the waits.

    With `every_pass`, even passes that see nothing new are run. `seed` decides what Ray leaves to
    chance, each pod's start time, and which pods a loss of capacity takes.
    """
    scenario.check()
    clock, tally, tasks = Clock(), Tally(), scenario.workload.tasks
    api, raylets = ApiServer(scenario.document), Raylets(clock, random.Random(seed))
    gcs = Gcs(raylets, serve := Serve(scenario, raylets, tally))
    pods = Pods(scenario, api, gcs, random.Random(f"pods {seed}"))
    is_ours = sidecar == "provider" and not scenario.overrides.hand_over
    autoscaler: Any = None
    if is_ours:
        autoscaler = ProviderSidecar(scenario, api, gcs, every_pass)
    elif {"ray": True, "provider": True, "none": False}[sidecar]:
        from kuberay_provider.simulation.ray_sidecar import RaySidecar  # Ray is slow to load.

        autoscaler = RaySidecar(scenario, api, gcs, every_pass)
    driver = Driver(tasks, gcs, tally)

    def submit(rows: list[Task]) -> None:
        if (first := rows[0]).kind == "request":
            serve.deployments[scenario.deployments[first.deployment].name].submit(first)
        else:
            driver.submit(rows)

    work = sorted(placed_together(tasks), key=lambda rows: rows[0].start)
    clock.in_turn((EPOCH + rows[0].start, partial(submit, rows)) for rows in work)
    with ExitStack() as stack:
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        _run_workload(scenario, clock, tally, on_progress)
        resting = resting_pods(scenario, clock.now if is_ours else None)
        stop = clock.now + longest_wind_down(scenario)
        while serve.deployments or any(len(pods.paid[name]) > n for name, n in resting.items()):
            if not clock.step(stop):
                break
    if serve.deployments or not autoscaler:  # The workers that are left now stay for ever.
        resting = {name: len(paid) for name, paid in pods.paid.items()}
    tally.cancelled, tally.passes = pods.cancelled, autoscaler.passes if autoscaler else 0
    return summarize(scenario, pods.bills(), tally, resting)


def _run_workload(
    scenario: Scenario, clock: Clock, tally: Tally, on_progress: Callable[[int], None]
) -> None:
    """Advance the clock until every row has finished, or until the rest are given up."""
    tasks = scenario.workload.tasks
    last_input = EPOCH + max([tasks[-1].start, *(change.start for change in scenario.capacity)])
    stall = STALL_S + scenario.start_time + scenario.start_spread + scenario.load_time
    limit = EPOCH + MAX_SECONDS + stall
    while len(tally.waits) < len(tasks):
        until = limit if tally.running else min(max(last_input, tally.last_end) + stall, limit)
        if not clock.step(until):
            if tally.running:
                raise InputError(f"{scenario.workload.name}: {TOO_LONG}")
            starts = Counter(it.start for it in tasks) - Counter(it.start for it in tally.waits)
            tally.unfinished = starts.total()
            for start in starts.elements():
                tally.finish(start, clock.now, clock.now)
        on_progress(len(tally.waits))


def resting_pods(scenario: Scenario, headroom_at: float | None = None) -> dict[str, int]:
    """Return how many pods each group keeps when there is no work."""
    resting = {}
    for name, group in scenario.cluster.groups.items():
        schedule = scenario.overrides.groups[name].headroom
        headroom = 0 if headroom_at is None else number_at(schedule, headroom_at)
        resting[name] = group.clamp(headroom) * group.hosts
    return resting


def longest_wind_down(scenario: Scenario) -> float:
    """Return how long a run goes on after its work, since a sidecar may keep workers for good."""
    timeout = max(idle_timeout_s(scenario.document, each) for each in scenario.types.values())
    return scenario.start_time + scenario.start_spread + min(timeout, STALL_S) + HOUR
