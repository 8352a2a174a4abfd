"""Samples the latest tasks from the GCS's task events, for `optimize`.

Two things about `GetTaskEvents` shape this file. Each call copies every event that the GCS holds,
whatever the limit, so a busy cluster is asked seldom. And it answers with finished tasks first,
newest first, so a limit hides the running ones unless they are asked for apart.
"""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from math import inf

from kuberay_provider.model.ray_state import TaskRun
from kuberay_provider.model.task_sample import pause_after_reading, sample_of
from kuberay_provider.ray_internals.rpc import RpcError
from kuberay_provider.ray_internals.tables import Tables, declared, task_times

log = logging.getLogger(__name__)

TIMEOUT_S = 60.0
_PATIENCE_S = 0.1  # how long a pass waits for an answer
_RETRY_S = 10.0
_NO_ACTOR = b"\xff" * 16  # An actor's calls take no resources.
_MARKER = "accelerator_type:"  # It chooses a node, and takes nothing of it.
_NOT_RUNNING = ("FINISHED", "FAILED", "PENDING_NODE_ASSIGNMENT", "PENDING_ARGS_AVAIL")


class TaskEvents:
    def __init__(self, address: str) -> None:
        self._tables = Tables(address, TIMEOUT_S)
        self._recent: Sequence[TaskRun] = ()
        self._next_read_at = 0.0

    def recent(self, limit: int) -> Sequence[TaskRun]:
        """Return the latest tasks to start or finish, by start. It never raises or waits long.

        While the GCS is slow to answer, or was asked a moment ago, this is its last answer.
        """
        if time.monotonic() >= self._next_read_at:
            self._next_read_at = inf
            reader = threading.Thread(target=self._read_recent, args=(limit,), daemon=True)
            reader.start()
            reader.join(_PATIENCE_S)
        return self._recent

    def _read_recent(self, limit: int) -> None:
        pause = _RETRY_S
        try:
            runs, running = list(self._runs(limit)), {}
            if (summary := self._tables.summary).num_truncated:
                # Each kind gets half, or more if the other has no use for it.
                running = {run.id: run for run in self._runs(limit // 2, but=_NOT_RUNNING)}
            others = (run for run in runs if run.id not in running)
            self._recent = sample_of(list(running.values()), others, limit)
            pause = pause_after_reading(summary.num_total_stored)
        except RpcError as error:
            log.warning("Task durations are not learned for now: %s", error)
        finally:
            self._next_read_at = time.monotonic() + pause

    def _runs(self, limit: int, but: Iterable[str] = ()) -> Iterator[TaskRun]:
        """Yield the tasks that have started and are not in the states `but`."""
        filters = {
            "exclude_driver": True,
            "actor_filters": [{"predicate": "EQUAL", "actor_id": _NO_ACTOR}],
            "state_filters": [{"predicate": "NOT_EQUAL", "state": state} for state in but],
        }
        for row in self._tables.tasks(limit=limit, filters=filters):
            _, start, end = task_times(row.state_updates.state_ts_ns)
            needs = declared(row.task_info.required_resources).items()
            if start < inf:
                yield TaskRun(
                    id=f"{row.task_id.hex()}-{row.attempt_number}",
                    node_id=row.state_updates.node_id.hex(),
                    name=row.task_info.name,
                    resources={name: n for name, n in needs if n and not name.startswith(_MARKER)},
                    started_at=start,
                    ended_at=end if end < inf else None,
                )
