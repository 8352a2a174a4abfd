"""A status or a report as text for a terminal. Others' words are kept to one printable line."""

from collections import Counter
from collections.abc import Iterator, Sequence

import click

from kuberay_provider.inspection.findings import Report
from kuberay_provider.inspection.status import ClusterStatus, GroupStatus
from kuberay_provider.kube.text import one_line
from kuberay_provider.objects.ray_state import Resources

MESSAGES_PER_REASON = 3  # the kubelet's words name the pod, so each pod may have its own
MOST_UNREPORTED = 20
_UNREPORTED = ("unreported", "Ray's GCS shows it, and no report from the sidecar has it")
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
    reported = (*(status.unmet_demand or ()), *(status.waiting_demand or ()))
    rows: list[Row] = [(_shape(it.resources), it.count, it.cause, it.message) for it in reported]
    unreported = status.unreported_demand or []
    rows += [(_shape(it.resources), it.count, *_UNREPORTED) for it in unreported[:MOST_UNREPORTED]]
    if others := unreported[MOST_UNREPORTED:]:
        rows.append(("(other shapes: see -o json)", sum(it.count for it in others), *_UNREPORTED))
    shown = _table(("UNMET DEMAND", "COUNT", "CAUSE", "MESSAGE"), rows)
    if status.unmet_demand_unknown:
        why = one_line(status.unmet_demand_unknown)
        return (
            f"{shown}\nNo cause is shown: {why}" if shown else f"Unmet demand is not shown: {why}"
        )
    if not shown and status.unreported_demand is None:
        return "The sidecar reports nothing that waits, but the GCS did not answer to confirm that."
    return shown or "No unmet demand."


def _shape(resources: Resources) -> str:
    return ", ".join(f"{name}: {amount:.15g}" for name, amount in resources.items())


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _table(header: Row, rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    cells = [["-" if cell is None else one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    first, *rest = ("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join([click.style(first, bold=True), *rest])
