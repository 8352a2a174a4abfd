"""A status or a report as text for a terminal. Others' words are kept to one printable line."""

from collections import Counter
from collections.abc import Iterator, Sequence

import click

from kuberay_provider.inspection.findings import Report
from kuberay_provider.inspection.status import ClusterStatus, GroupStatus
from kuberay_provider.kube.text import one_line
from kuberay_provider.scaling.explanation import UnmetDemand

MESSAGES_PER_REASON = 3  # the kubelet's words name the pod, so each pod may have its own
_COLOURS = {"error": "red", "warning": "yellow", "skipped": "cyan"}

Row = Sequence[object]


def status_text(status: ClusterStatus) -> str:
    counts = [
        (it.name, it.minimum, it.maximum, it.desired, it.ready, it.pending, it.leaving)
        for it in status.groups
    ]
    waiting = [row for group in status.groups for row in _waiting_rows(group)]
    conditions = [(it.type, it.status, it.group, it.message) for it in status.conditions]
    sections = [
        f"RayCluster {status.namespace}/{status.name}, counted in pods",
        _table(("GROUP", "MIN", "MAX", "DESIRED", "READY", "PENDING", "LEAVING"), counts),
        _table(("WAITING", "PODS", "REASON", "MESSAGE"), waiting),
        _table(("CONDITION", "STATUS", "GROUP", "MESSAGE"), conditions),
        "\n".join(f"Fix for {it.type}: {one_line(it.fix)}" for it in status.conditions if it.fix),
        _demand(status),
    ]
    return "\n\n".join(filter(None, sections))


def report_text(report: Report) -> str:
    lines = []
    for finding in report.findings:
        severity = click.style(f"{finding.severity:8}", fg=_COLOURS[finding.severity], bold=True)
        lines += [f"{severity} {one_line(finding.message)}", f"{'':8} Fix: {one_line(finding.fix)}"]
    counts = ", ".join(_counted(report.count(kind), kind) for kind in ("error", "warning"))
    return "\n".join([*lines, one_line(f"{report.namespace}/{report.name}: {counts}")])


def reports_text(reports: Sequence[Report]) -> str:
    totals = (
        _counted(sum(it.count(kind) for it in reports), kind) for kind in ("error", "warning")
    )
    sections = [
        click.style(one_line(f"== {it.namespace}/{it.name}"), bold=True) + "\n" + report_text(it)
        for it in reports
    ]
    return "\n\n".join([*sections, f"{_counted(len(reports), 'cluster')}: {', '.join(totals)}"])


def _waiting_rows(group: GroupStatus) -> Iterator[Row]:
    shown: Counter[str] = Counter()
    others: Counter[str] = Counter()
    for waiting in group.waiting:
        reason = waiting.reason.value
        if shown[reason] < MESSAGES_PER_REASON:
            shown[reason] += 1
            yield group.name, waiting.count, reason, waiting.message
        else:
            others[reason] += waiting.count
    for reason, count in others.items():
        yield group.name, count, reason, "(other messages: see -o json)"


def _demand(status: ClusterStatus) -> str:
    if status.unmet_demand is None:
        return f"Unmet demand is not shown: {status.unmet_demand_unknown}"
    rows = [(_shape(it), it.count, it.cause, it.message) for it in status.unmet_demand]
    return _table(("UNMET DEMAND", "COUNT", "CAUSE", "MESSAGE"), rows) or "No unmet demand."


def _shape(demand: UnmetDemand) -> str:
    return ", ".join(f"{name}: {amount:.15g}" for name, amount in demand.resources.items())


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _table(header: Row, rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    cells = [["-" if cell is None else one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    first, *rest = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join([click.style(first, bold=True), *rest])
