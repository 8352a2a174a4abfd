"""The simulated bill with `optimize`, beside Ray's sidecar as shipped and with its best timeout.

`python -m benchmarks.savings` runs the traces in KUBERAY_WORKLOADS, a folder of folders that each
hold cluster.yaml, workload.csv and perhaps capacity.csv. `--generated` runs made-up workloads,
and `--random N` that many random clusters, from the seeds that `optimize` was not tuned on.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

import click

from benchmarks.foresight import foresight_cost
from benchmarks.generated import GENERATED
from benchmarks.random_clusters import HELD_OUT, random_scenario
from benchmarks.results import Table, at_most
from kuberay_provider.errors import ProviderError
from kuberay_provider.policy.forecast.parameters import MODES
from kuberay_provider.simulation import Run, Scenario, load_scenario, simulate
from kuberay_provider.simulation.results import floor_cost

TRACES_START_TIME_S = 180
IDLE_TIMEOUTS_S = (30, 60, 120, 300, 1200)
DEARER = 1.1
FORESIGHT = "With foresight / Ray's"
AS_SHIPPED, TUNED, WORK = "Bill / Ray's", "Bill / tuned Ray's", "Ray's bill / the work"


def traces(folder: Path) -> dict[str, Scenario]:
    scenarios = {}
    for each in sorted(path.parent for path in folder.glob("*/workload.csv")):
        capacity = each / "capacity.csv"
        scenarios[each.name] = load_scenario(
            str(each / "cluster.yaml"),
            str(each / "workload.csv"),
            str(capacity) if capacity.exists() else None,
            TRACES_START_TIME_S,
        )
    if not scenarios:
        raise ProviderError(f"{folder}: none of its folders holds a workload.csv")
    return scenarios


def best_tuned(under_ray: Callable[[int], Run], timeouts: Sequence[int], wait: float) -> Run:
    """The cheapest run that waits no longer than `wait`, or else the one that waits least."""
    runs = [under_ray(timeout) for timeout in timeouts]
    quick = [run for run in runs if run.mean_wait_s <= wait]
    if not quick:
        return min(runs, key=lambda run: run.mean_wait_s)
    return min(quick, key=lambda run: run.cost)


def compare(
    scenarios: Mapping[str, Scenario], mode: str, timeouts: Sequence[int], foresight: bool = False
) -> list[Table]:
    bills, waits = Table(f"Simulated bills, `{mode}`"), Table(f"Simulated mean waits, `{mode}`")
    pods = Table(f"Simulated pods, `{mode}`")
    for name, scenario in scenarios.items():
        rays = simulate(scenario, "ray")
        ours = simulate(scenario.with_annotations({"optimize": mode}), "provider")
        ratios = {WORK: rays.cost / floor_cost(scenario), AS_SHIPPED: ours.cost / rays.cost}
        seconds = {"Ray": rays.mean_wait_s, "Ours": ours.mean_wait_s}
        limit = 1.1 * rays.mean_wait_s + 1
        if foresight:
            ratios[FORESIGHT] = foresight_cost(scenario, limit) / rays.cost
        if timeouts:
            tuned = best_tuned(
                lambda timeout: simulate(scenario.with_idle_timeout(timeout), "ray"),  # noqa: B023
                timeouts,
                ours.mean_wait_s,
            )
            ratios[TUNED], seconds["Tuned Ray"] = ours.cost / tuned.cost, tuned.mean_wait_s
        bills.add(f"`{name}`", "", ratios, at_most(DEARER, "", ratios[AS_SHIPPED]))
        waits.add(f"`{name}`", "s", seconds, at_most(round(limit, 2), "s", ours.mean_wait_s))
        counts = {"Ray's": rays.workers_started, "Ours": ours.workers_started}
        counts |= {"Ray cancelled": rays.cancelled_pods, "We cancelled": ours.cancelled_pods}
        pods.add(f"`{name}`", "", counts)
        click.echo(f"{name}: {ratios}, {seconds}, {counts}", err=True)
    verdicts = zip(bills.verdicts, waits.verdicts, strict=True)
    misses = sum(not (bill.met and wait.met) for bill, wait in verdicts)
    waits.note = f"{misses} of {len(scenarios)} miss the aim for waits, or cost over 10% more."
    for table, label, total in ((bills, "Geometric mean", geometric_mean), (pods, "All", sum)):
        columns = table.rows[0].figures
        table.add(label, "", {it: total([row.figures[it] for row in table.rows]) for it in columns})
    return [bills, waits, pods]


@click.command()
@click.option(
    "--traces",
    "folder",
    envvar="KUBERAY_WORKLOADS",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of traces.",
)
@click.option("--generated", is_flag=True, help="Run made-up workloads.")
@click.option("--random", "seeds", default=0, help="Run this many random clusters.")
@click.option("--tuned", is_flag=True, help="Also run Ray's sidecar with its best idle timeout.")
@click.option("--foresight", is_flag=True, help="Also run a policy that knows the future.")
@click.option("--only", multiple=True, help="Run just this workload.")
@click.option("--mode", type=click.Choice(list(MODES)), default="balanced", show_default=True)
def main(
    folder: Path | None,
    generated: bool,
    seeds: int,
    tuned: bool,
    foresight: bool,
    only: tuple[str, ...],
    mode: str,
) -> None:
    """Simulate workloads under both sidecars, and print the bills and waits."""
    try:
        if generated:
            scenarios = {name: make() for name, make in GENERATED.items()}
        elif seeds:
            scenarios = {str(n): random_scenario(n) for n in range(HELD_OUT, HELD_OUT + seeds)}
        elif folder:
            scenarios = traces(folder)
        else:
            raise click.UsageError("set KUBERAY_WORKLOADS, or pass --generated or --random")
        if unknown := sorted(set(only) - scenarios.keys()):
            raise click.UsageError(
                f"no workload {unknown[0]!r}: choose from {', '.join(scenarios)}"
            )
        chosen = {name: each for name, each in scenarios.items() if not only or name in only}
        tables = compare(chosen, mode, IDLE_TIMEOUTS_S if tuned else (), foresight)
    except ProviderError as error:
        raise click.ClickException(str(error)) from None
    print("\n\n".join(table.markdown() for table in tables))


if __name__ == "__main__":
    main()
