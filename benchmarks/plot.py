"""Cost against cluster size: one panel for each kind of work, one line for each peer."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.results import OURS


def draw(curves: Mapping[tuple[str, str], Mapping[int, float]], path: Path) -> None:
    """`curves` holds milliseconds by size, for each work and peer."""
    works = list(dict.fromkeys(work for work, _ in curves))
    figure = Figure(figsize=(3.2 * len(works), 3.4), layout="constrained")
    (axes,) = figure.subplots(1, len(works), sharey=True, squeeze=False)
    panels = dict(zip(works, axes, strict=True))
    for (work, peer), costs in curves.items():
        color = "tab:blue" if peer == OURS else "tab:orange"
        panels[work].loglog(list(costs), list(costs.values()), "o-", label=peer, color=color)
    sizes = sorted({size for costs in curves.values() for size in costs})
    for work, panel in panels.items():
        panel.set(title=work, xlabel="workers")
        panel.set_xticks(sizes, [f"{size:,}" for size in sizes])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    axes[0].set_ylabel("CPU of one pass")
    axes[0].yaxis.set_major_formatter("{x:,g} ms")
    axes[0].legend()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
