"""Which nodes Ray's scheduler cannot tell apart, given the requests that are still to be placed.

Two nodes get the same key only if any of those requests fit both alike and earn both the same
score. A key leaves out what makes each node unique without changing either: its `node:` resource,
its id label, the size of an object store that nothing uses.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from ray.autoscaler.v2.scheduler import ResourceRequestSource, SchedulingNode, _fits
from ray.core.generated.autoscaler_pb2 import ResourceRequest
from ray.core.generated.instance_manager_pb2 import Instance

from kuberay_provider.sidecar import compat

Label = tuple[str, str]
RUNNING = Instance.RAY_RUNNING


class NotCovered(Exception):
    """Only Ray's own search is sure to give Ray's answer."""


class Likeness:
    def __init__(
        self, rounds: Iterable[Sequence[ResourceRequest]], source: ResourceRequestSource
    ) -> None:
        """A round is what Ray places in one go: a placement group, all tasks, or a constraint."""
        self._source = source
        self._selected: set[Label] = set()
        self._avoided: Counter[Label] = Counter()  # by how many rounds to come
        shapes = set()
        for requests in rounds:
            self._avoided.update(set(avoided_labels(requests)))
            self._selected.update(_selected_labels(requests))
            shapes.update({frozenset(request.resources_bundle.items()) for request in requests})
        if not self._selected.isdisjoint(self._avoided):
            raise NotCovered("a selector reads a label that placing a bundle sets")
        self._shapes = [dict(shape) for shape in shapes]
        self._wanted = {name for shape in self._shapes for name in shape}
        self._has_room: dict[Hashable, bool] = {}
        self._histories: dict[Hashable, Hashable] = {}

    def round_is_over(self, requests: Sequence[ResourceRequest]) -> None:
        """Stop telling nodes apart by labels that only this round avoided."""
        for label in set(avoided_labels(requests)):
            self._avoided[label] -= 1

    def key(self, node: SchedulingNode) -> Hashable:
        free = node.get_available_resources(self._source)
        running: bool = node.im_instance_status == RUNNING
        offer = frozenset([item for item in free.items() if item[0] in self._wanted])
        if offer not in self._has_room:
            self._has_room[offer] = any(_fits(free, shape) for shape in self._shapes)
        if not self._has_room[offer]:
            return running

        scored, unused = [], 0
        for name, total in node.total_resources.items():
            left = free.get(name)
            if name in self._wanted or name == "GPU" or left not in (None, total):
                scored.append((name, total, left))  # in order, because Ray adds up floats
            elif left:
                unused += 1
        labels = frozenset(
            [
                item
                for item in node.labels.items()
                if item in self._selected or self._avoided.get(item)
            ]
        )
        history = self._history(node)
        if not running and compat.SCORES_FIRST_LOOKALIKE_ONLY:
            self._check_lookalikes_score_alike(node, history)
        return running, node.node_type, offer, tuple(scored), unused, labels, history

    def _history(self, node: SchedulingNode) -> Hashable:
        """What Ray's score reads of the requests that were placed on the node earlier."""
        placed = node.get_sched_requests(self._source)
        if not placed:
            return None
        asked = {
            (name, n > 0) for request in placed for name, n in request.resources_bundle.items()
        }
        return frozenset(asked), node._satisfies_label_constraints(placed)

    def _check_lookalikes_score_alike(self, node: SchedulingNode, history: Hashable) -> None:
        free = node.get_available_resources(self._source)
        look = node.node_type, frozenset(free.items()), frozenset(node.labels.items())
        if self._histories.setdefault(look, history) != history:
            raise NotCovered("pending nodes look alike to Ray but would score differently")


def avoided_labels(requests: Iterable[ResourceRequest]) -> Iterator[Label]:
    """A STRICT_SPREAD bundle avoids nodes with its label, and labels the node that it takes."""
    for request in requests:
        for constraint in request.placement_constraints:
            if constraint.HasField("anti_affinity"):
                yield constraint.anti_affinity.label_name, constraint.anti_affinity.label_value


def _selected_labels(requests: Iterable[ResourceRequest]) -> Iterator[Label]:
    for request in requests:
        for selector in request.label_selectors:
            for constraint in selector.label_constraints:
                for value in constraint.label_values:
                    yield constraint.label_key, value
