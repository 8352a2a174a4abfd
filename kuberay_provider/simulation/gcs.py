"""What a real cluster would show of the raylets, and as late. It is our sidecar's `Ray`.

Once a second the GCS asks all raylets for their status, their free resources and what waits, and
it shows those answers until the next. Only a node's joining and its death show at once. Task
events are a second late, and are read as seldom and sampled as the real ones are. A task's age
counts from when its node was first inspected.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from kuberay_provider.model import libraries
from kuberay_provider.model.ray_state import Counted, Gang, RayNode, RayState, Shape, TaskRun
from kuberay_provider.model.task_sample import pause_after_reading, sample_of
from kuberay_provider.model.work import UNPLACED, OnDrain, Work, WorkReport
from kuberay_provider.simulation.clock import Alarm
from kuberay_provider.simulation.placement import total_of
from kuberay_provider.simulation.raylets import Lease, Node, Raylets, Submission
from kuberay_provider.simulation.serve import Replica, Serve

REPORT_INTERVAL_S = 1.0
EVENT_DELAY_S = 1.0
HOLD_DELAY_S = 2.0  # and then until the next report
STORED_TASKS = 100_000


class Gcs:
    def __init__(self, raylets: Raylets, serve: Serve) -> None:
        self.raylets, self._serve, self._clock = raylets, serve, raylets.clock
        raylets.on_node, raylets.on_queue = self._on_node, self._report_soon
        raylets.on_lease, serve.on_replica = self._on_lease, self._on_replica
        # True for a change that the sidecar's polling looks for: demand, or a node's status.
        self.on_change: Callable[[bool], None] = lambda wakes: None
        self._state = RayState()  # without the nodes
        self._living: dict[str, Node] = {}  # by id
        # By pod, each with the time since which it is idle. A dead one stays as long as its pod.
        self.shown: dict[str, tuple[RayNode, float]] = {}
        self._changed: dict[Node, None] = {}  # since the last report
        self._next_report = Alarm(self._clock, self._take_reports)
        self._wanted_holds = frozenset[str]()

        self._has_actors = bool(serve.deployments)  # or bundles, now or earlier
        self._inspected_since: dict[str, float] = {}
        self._checked: set[str] = set()  # since the last reading

        self._unreported: deque[tuple[float, TaskRun]] = deque()  # task events, with their times
        self._running: dict[str, TaskRun] = {}
        self._ended: deque[TaskRun] = deque(maxlen=STORED_TASKS)
        self._sample: Sequence[TaskRun] = ()
        self._next_sample_at, self._reads_tasks = 0.0, False

    def request_resources(self, counts: Counter[Shape]) -> None:
        self._show_state(replace(self._state, requested=_counted(counts)))

    def state(self) -> RayState:
        nodes = [
            replace(node, idle_for=self._clock.now - since) if node.status == "idle" else node
            for node, since in self.shown.values()
        ]
        return replace(self._state, nodes=tuple(nodes))

    def start_times(self, node_ids: Collection[str]) -> Mapping[str, float]:
        raise AssertionError("Only a pod that has restarted is asked about, and none does.")

    def work(self, nodes: Collection[RayNode], everywhere: bool) -> WorkReport:
        now, known, serve = self._clock.now, self._inspected_since, self._serve
        inspected, self._checked = {node.id for node in nodes} | self._checked, set()
        self._inspected_since = {id_: known.get(id_, now) for id_ in inspected}
        serve.is_watched = everywhere or bool(inspected)
        if not (inspected or (everywhere and self._has_actors)):
            # Tables that are empty need no reading, which saves the pass that would ask for it.
            return WorkReport(everywhere=not self._has_actors)
        by_node = {id_: self._work_on(node, id_ in inspected) for id_, node in self._living.items()}
        by_node[UNPLACED] = serve.unplaced()
        work = (each for id_ in inspected for each in by_node.get(id_, ()))
        if any(it.deployment and it.on_drain is OnDrain.HARMED for it in work):
            self.on_change(False)  # Its requests end meanwhile.
        overloaded = {name: n for name, it in serve.deployments.items() if (n := it.overloaded)}
        return WorkReport(by_node, dict.fromkeys(inspected, now), True, overloaded)

    def work_now(self, node: RayNode) -> Sequence[Work]:
        self._checked.add(node.id)
        return self._work_on(self._living[node.id], True) if node.id in self._living else ()

    def end_actor(self, actor_id: str) -> None:
        raise AssertionError("No simulated actor is one of Data's helpers.")

    def recent_tasks(self, limit: int) -> Sequence[TaskRun]:
        now, running, ended, events = self._clock.now, self._running, self._ended, self._unreported
        self._reads_tasks = True
        if not events or events[0][0] > now:
            return self._sample
        if now < self._next_sample_at:
            self._clock.at(self._next_sample_at, self.on_change, False)
            return self._sample
        while events and events[0][0] <= now:
            _, run = events.popleft()
            if running.pop(run.id, None):
                ended.append(run)
            else:
                running[run.id] = run
        stored = min(len(running) + len(ended), STORED_TASKS)
        newest = islice(reversed(running.values()), limit if stored <= limit else limit // 2)
        self._sample = sample_of(list(newest), reversed(ended), limit)
        self._next_sample_at = now + pause_after_reading(stored)
        return self._sample

    def drain_idle(self, node_id: str, message: str) -> bool:
        node = self._living.get(node_id)
        return not (node and (node.running or node.held)) and self.stop_node(node_id)

    def drain(self, node_id: str, message: str, deadline: float | None) -> bool:
        if node := self._living.get(node_id):
            self.raylets.drain(node, deadline or math.inf)
        return True

    def stop_node(self, node_id: str) -> bool:
        if node := self._living.get(node_id):
            self.raylets.kill(node)
        return True

    def set_holds(self, node_ids: Collection[str], state: RayState) -> None:
        if (wanted := frozenset(node_ids)) != self._wanted_holds:
            self._wanted_holds, due = wanted, self._clock.next_tick(REPORT_INTERVAL_S)
            self._clock.at(due + HOLD_DELAY_S, self._change_holds, wanted)

    def _change_holds(self, wanted: frozenset[str]) -> None:
        for node in filter(None, map(self._living.get, sorted(wanted ^ self._state.holds))):
            # A hold is a placement group, which cannot land on a node that already drains.
            if node.held != (held := node.id in wanted and not node.draining):
                node.held = held
                self.raylets.settle(node)
        self._take_reports()
        self._show_state(replace(self._state, holds=wanted))

    def _on_node(self, node: Node) -> None:
        if node.dead or node.pod not in self.shown:
            self._living = {each.id: each for each in self.raylets.by_pod.values()}
            self._show(node)
        else:
            self._changed[node] = None
            self._report_soon()

    def _report_soon(self) -> None:
        self._next_report.set(self._clock.next_tick(REPORT_INTERVAL_S))

    def _on_replica(self) -> None:
        next_reading = self._clock.next_tick(REPORT_INTERVAL_S)
        self._clock.at(next_reading, self.on_change, self._serve.is_watched)

    def _on_lease(self, lease: Lease) -> None:
        if (task := lease.task).kind != "task":
            self._has_actors = True
            self.on_change(False)
            return
        times = lease.started_at, lease.ended_at
        run = TaskRun(str(lease.number), lease.node.id, "task", dict(task.shape.resources), *times)
        self._unreported.append((self._clock.now + EVENT_DELAY_S, run))
        if self._reads_tasks:
            self._clock.after(EVENT_DELAY_S, self.on_change, False)

    def _take_reports(self) -> None:
        changed, self._changed = self._changed, {}
        for node in (each for each in changed if not each.dead):
            self._show(node)
        queues = self.raylets.queues.items()
        counts = (Counted(shapes[0], len(queue)) for (kind, shapes), queue in queues if not kind)
        waiting = tuple(sorted(counts, key=lambda each: each.shape.resources))
        gangs = tuple(_gang(work) for (kind, _), queue in queues if kind for work in queue)
        self._show_state(replace(self._state, tasks=waiting, gangs=gangs))

    def _show_state(self, state: RayState) -> None:
        if state != self._state:
            self._state = state
            self.on_change(True)

    def _show(self, node: Node) -> None:
        shown = node.id, node.pod, node.status, node.resources, node.free(), node.labels
        after = RayNode(*shown, working=bool(node.running), held=node.held)
        before, _ = self.shown.get(node.pod, (None, 0.0))
        self.shown[node.pod] = after, node.idle_since
        if after != before or after.status == "idle":
            self.on_change(before is None or before.status != after.status or node.draining)

    def _work_on(self, node: Node, inspected: bool) -> list[Work]:
        """Return a node's actors and bundles and, if it is inspected, its tasks."""
        since = self._inspected_since.get(node.id, self._clock.now) if inspected else math.inf
        return [_work(it, since) for it in node.running if inspected or it.task.kind != "task"]


def _work(lease: Lease, inspected_since: float) -> Work:
    task, id_, started = lease.task, str(lease.number), lease.started_at
    if isinstance(lease.work, Replica):
        return lease.work.as_work(lease, inspected_since)
    if task.kind == "proxy":
        return Work("actor", task.shape, OnDrain.ENDS, id_)
    work = Work("task", task.shape, OnDrain.ENDS, id_, job=task.job, started_at=started)
    if task.kind == "task":
        return replace(work, started_at=max(started, inspected_since))
    if task.kind == "bundle":
        caution = libraries.BUNDLE_CAUTION
        return replace(work, kind="bundle", on_drain=OnDrain.HARMED, caution=caution)
    name = libraries.DATA_POOL + task.dataset if task.dataset else ""
    on_drain, caution = libraries.actor_on_drain("", "", name)
    return replace(work, kind="actor", on_drain=on_drain, class_name=name, caution=caution)


def _gang(work: Submission) -> Gang:
    """Return a waiting placement group as the GCS reports it to an autoscaler."""
    strategy, shapes = work.demand
    if strategy == "STRICT_PACK":
        shapes = (total_of(shapes),)
    elif strategy == "STRICT_SPREAD":
        shapes = tuple(replace(shape, apart=f"_PG_{work.id}") for shape in shapes)
    return Gang(work.id, _counted(Counter(shapes)))


def _counted(counts: Counter[Shape]) -> tuple[Counted, ...]:
    return tuple(Counted(shape, count) for shape, count in counts.items())
