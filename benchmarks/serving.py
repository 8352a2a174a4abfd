"""The simulated bill of Serve under `optimize`, as a share of Ray's sidecar's on on-demand.

`python -m benchmarks.serving FOLDER...` runs folders with cluster.yaml and workload.csv, and for
spot also capacity.csv and on-demand.yaml. Pods start in 180 s, and replicas load in 60 s.
"""

from pathlib import Path

import click

from benchmarks.results import Table
from kuberay_provider.simulation import Run, load_scenario, simulate


def runs(folder: Path) -> dict[str, Run]:
    def run(manifest: str, capacity: Path | None, sidecar: str) -> Run:
        files = folder / manifest, folder / "workload.csv"
        scenario = load_scenario(*map(str, files), capacity and str(capacity), 180, load_time=60)
        return simulate(scenario, sidecar)

    if not (capacity := folder / "capacity.csv").exists():
        return {name: run("cluster.yaml", None, name) for name in ("ray", "provider")}
    return {
        "ray": run("on-demand.yaml", None, "ray"),
        "ray on spot": run("cluster.yaml", capacity, "ray"),
        "provider": run("cluster.yaml", capacity, "provider"),
    }


@click.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(folders: tuple[Path, ...]) -> None:
    """Simulate Serve under both sidecars, and print the bills, waits and losses."""
    for folder in folders:
        table, results = Table(f"`{folder.name}`, simulated"), runs(folder)
        for name, run in results.items():
            figures = {"Bill": run.cost / results["ray"].cost, "99th percentile, s": run.p99_wait_s}
            table.add(name, "", figures | {"Lost": run.lost_tasks, "Cancelled": run.cancelled_pods})
        print(table.markdown(), flush=True)


if __name__ == "__main__":
    main()
