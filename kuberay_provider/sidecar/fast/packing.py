"""Ray's greedy search, over kinds of node and runs of equal requests.

Ray fills every node on trial, takes the one with the best score (the earliest among equals), and
starts over with the requests that are left. Here one node of each kind is filled and scored, by
Ray's own code, and the result stands until fewer requests are left than it took.
"""

import copy
import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from ray.autoscaler.v2.scheduler import (
    ResourceDemandScheduler,
    ResourceRequestSource,
    SchedulingNode,
    SchedulingRequest,
)
from ray.core.generated.autoscaler_pb2 import ResourceRequest

from kuberay_provider.sidecar.fast.likeness import avoided_labels

TieBreaker = Callable[[SchedulingNode], tuple[float, ...]]

_NO_NODES = ResourceDemandScheduler.ScheduleContext.from_schedule_request(
    SchedulingRequest(disable_launch_config_check=True)
)


@dataclass(slots=True, eq=False)
class Kind:
    """Nodes that are alike, each with its place in Ray's list of nodes."""

    members: list[tuple[int, SchedulingNode]] = field(default_factory=list)  # a heap
    shift: int = 0  # added to each member's place, so that all can move in one step

    def add(self, place: int, node: SchedulingNode) -> None:
        heapq.heappush(self.members, (place - self.shift, node))

    def take_first(self) -> tuple[int, SchedulingNode]:
        place, node = heapq.heappop(self.members)
        return place + self.shift, node

    @property
    def first(self) -> SchedulingNode:
        return self.members[0][1]

    @property
    def first_place(self) -> int:
        return self.members[0][0] + self.shift


@dataclass(slots=True, eq=False)
class Run:
    """Equal requests that are neighbours in Ray's order."""

    request: ResourceRequest
    left: int


@dataclass(slots=True)
class Load:
    """What one node of a kind would take."""

    counts: dict[Run, int]
    cost: tuple[float, ...]  # Ray's score negated, so that the best sorts first
    requests: list[ResourceRequest]
    free: dict[str, float]  # what remains of each resource that the requests use
    labels: dict[str, str]  # set by the requests

    def placed_on(self, node: SchedulingNode, source: ResourceRequestSource) -> SchedulingNode:
        loaded = _copy(node, source)
        loaded.get_available_resources(source).update(self.free)
        loaded.get_sched_requests(source).extend(self.requests)
        loaded.labels.update(self.labels)
        return loaded


class Packer:
    """One round: the requests that are still without a node."""

    def __init__(
        self, requests: list[ResourceRequest], source: ResourceRequestSource, ties: TieBreaker
    ) -> None:
        self.runs = _in_rays_order(requests, source)
        self._source = source
        self._ties = ties
        self._left = len(requests)

    def unplaced(self) -> list[ResourceRequest]:
        return [run.request for run in self.runs for _ in range(run.left)]

    def picks(self, kinds: Iterable[Kind]) -> Iterator[tuple[Kind, Load]]:
        """Ray's choices in turn. The caller takes the kind's first node, or stops iterating."""
        loads: dict[Kind, Load | None] = dict.fromkeys(kinds)
        while self._left:
            current = self._brought_up_to_date(loads)
            if not current:
                return
            yield from self._picks_until_one_is_stale(current)
            loads = dict(current)

    def _brought_up_to_date(self, loads: dict[Kind, Load | None]) -> dict[Kind, Load]:
        current = {}
        for kind, load in loads.items():
            if not kind.members:
                continue
            if load is None or any(run.left < count for run, count in load.counts.items()):
                load = self._fill(kind.first)
            if load is not None:
                current[kind] = load
        return current

    def _picks_until_one_is_stale(self, loads: dict[Kind, Load]) -> Iterator[tuple[Kind, Load]]:
        most: dict[Run, int] = {}
        for load in loads.values():
            for run, count in load.counts.items():
                most[run] = max(count, most.get(run, 0))
        queue = [(load.cost, kind.first_place, kind) for kind, load in loads.items()]
        heapq.heapify(queue)
        stale = False
        while queue and not stale:
            _, _, kind = heapq.heappop(queue)
            load = loads[kind]
            yield kind, load
            for run, count in load.counts.items():
                run.left -= count
                self._left -= count
                stale = stale or run.left < most[run]
            if kind.members:
                heapq.heappush(queue, (load.cost, kind.first_place, kind))

    def _fill(self, node: SchedulingNode) -> Load | None:
        trial = _copy(node, self._source)
        counts = {}
        for run in self.runs:
            count = 0
            while count < run.left and trial._try_schedule_one(run.request, self._source):
                count += 1
            if count:
                counts[run] = count
        if not counts:
            return None
        score = (*trial._compute_score(self._source), *self._ties(trial))
        free = trial.get_available_resources(self._source)
        used = {name for run in counts for name in run.request.resources_bundle}
        return Load(
            counts=counts,
            cost=tuple([-part for part in score]),
            requests=[run.request for run, count in counts.items() for _ in range(count)],
            free={name: left for name, left in free.items() if name in used},
            labels=dict(avoided_labels(run.request for run in counts)),
        )


def _in_rays_order(requests: list[ResourceRequest], source: ResourceRequestSource) -> list[Run]:
    runs = [Run(copy.copy(request), len(list(equal))) for request, equal in groupby(requests)]
    if len(runs) == 1:
        return runs
    # With nowhere to put them, Ray hands the requests back in the order in which it tries them.
    by_id = {id(run.request): run for run in runs}
    _, ordered = ResourceDemandScheduler._try_schedule(
        _NO_NODES, [run.request for run in runs], source
    )
    return [
        Run(request, sum(by_id[id(each)].left for each in equal))
        for request, equal in groupby(ordered)
    ]


def _copy(node: SchedulingNode, source: ResourceRequestSource) -> SchedulingNode:
    """A node that shares with the original only what placing a request leaves alone."""
    twin = object.__new__(SchedulingNode)
    vars(twin).update(vars(node))
    free, placed = node.available_resources_for_sched, node.sched_requests
    twin.available_resources_for_sched = {**free, source: dict(free[source])}
    twin.sched_requests = {**placed, source: list(placed[source])}
    twin.labels = dict(node.labels)
    return twin
