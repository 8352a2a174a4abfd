"""`python -m benchmarks`. It fails if a section does, but not for a missed goal."""

import sys
from functools import partial
from pathlib import Path

import click

from benchmarks import (
    bill,
    demand,
    jobs,
    overshoot,
    passes,
    plot,
    provider,
    reaction,
    report,
    scale,
)
from kuberay_provider.errors import ProviderError
from kuberay_provider.sandbox.real_apiserver import RealApiServer

SECTIONS = {
    "reaction": reaction.measure,
    "job": jobs.measure_job,
    "spot": jobs.measure_spot,
    "bill": bill.measure,
    "overshoot": overshoot.measure,
    "provider": provider.measure,
    "passes": passes.measure,
    "demand": demand.measure,
    "scale": scale.measure,
}
ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
PLOT = "performance.svg"


@click.command()
@click.option("--only", type=click.Choice(list(SECTIONS)), multiple=True, help="Run just this.")
@click.option("--quick", is_flag=True, help="Small sizes, to see that it works.")
@click.option("--write-docs", is_flag=True, help="Put the results into docs/performance.md.")
def main(only: tuple[str, ...], quick: bool, write_docs: bool) -> None:
    """Measure the provider and the sidecar beside Ray's own, on a real API server."""
    if write_docs and (only or quick):
        raise click.UsageError("--write-docs needs a whole run: leave out --only and --quick")
    try:
        with RealApiServer() as server:
            hardware = report.hardware(server.admin.request("GET", "/version")["gitVersion"])
            sections = {name: partial(SECTIONS[name], server, quick) for name in only or SECTIONS}
            tables, complete = report.run_sections(sections)
    except ProviderError as error:
        raise click.ClickException(str(error)) from None

    summary = f"{hardware} {report.score(tables)}"
    print(summary)
    paragraphs = [summary]
    if curves := {key: curve for table in tables for key, curve in table.curves.items()}:
        path = (PAGE.parent if write_docs else ROOT / "build") / PLOT
        path.parent.mkdir(exist_ok=True)
        plot.draw(curves, path)
        print(f"The plot is in {path}.")
        paragraphs.append(f"![CPU of one pass against the number of workers]({PLOT})")
    if write_docs:
        report.write_between_markers(PAGE, paragraphs + [table.markdown() for table in tables])
    sys.exit(0 if complete else 1)


if __name__ == "__main__":
    main()
