"""`kuberay-provider record`: a live cluster's work as a workload file."""

import time
from contextlib import closing

import click

from kuberay_provider.cli.options import warn
from kuberay_provider.cli.output import write
from kuberay_provider.errors import ProviderError
from kuberay_provider.ray_internals.address import GCS_PORT, NotUp, knock

_CONNECT_TIMEOUT_S = 10.0
_EVENTS_OFF = "no job has run, or RAY_task_events_report_interval_ms=0 turns them off"


@click.command("record")
@click.option(
    "--gcs-address",
    metavar="HOST:PORT",
    default=f"127.0.0.1:{GCS_PORT}",
    show_default=True,
    help="The head's GCS. The default suits `kubectl port-forward HEAD_POD 6379`.",
)
def command(gcs_address: str) -> None:
    """Print a cluster's past tasks and actors for `simulate`.

    It only reads, and works beside any autoscaler. The GCS keeps the last 100,000 tasks.
    """
    try:
        knock(gcs_address, _CONNECT_TIMEOUT_S)
    except NotUp as cause:
        fix = f"run `kubectl port-forward HEAD_POD {GCS_PORT}`, or pass --gcs-address"
        raise ProviderError(f"no GCS at {gcs_address!r} ({cause}): {fix}") from None

    from kuberay_provider.ray_internals.task_events import TaskEvents
    from kuberay_provider.simulation.recording import as_tasks
    from kuberay_provider.simulation.workload import format_workload

    with closing(TaskEvents(gcs_address)) as events:
        history = events.history()
    tasks = as_tasks(history.runs, time.time())
    if history.dropped:
        warn(
            f"the history is cut short: the GCS has dropped {history.dropped:,} task(s), the "
            "oldest finished ones first. RAY_task_events_max_num_task_in_gcs makes it keep more."
        )
    if not tasks:
        if not history.has_events:
            raise ProviderError(f"nothing to record: the GCS has no task events: {_EVENTS_OFF}")
        raise ProviderError("nothing to record: no task or actor has used a resource yet")
    if not history.has_events:
        warn(f"the history is cut short: the GCS has actors but no task events: {_EVENTS_OFF}")
    if running := sum(run.ended_at is None for run in history.runs if run.resources):
        warn(f"{running:,} task(s) or actor(s) still run, and are recorded as ending now")
    if history.waiting:
        warn(f"{history.waiting:,} task(s) or actor(s) have not started, and are left out")
    write(format_workload(tasks))
