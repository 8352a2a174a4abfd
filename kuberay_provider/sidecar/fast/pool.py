"""The cluster's nodes, sorted into kinds once and kept so from one round to the next.

A round costs in proportion to the kinds and to the nodes that it takes, so a thousand placement
groups do not walk the cluster a thousand times. Ray breaks ties by its list of nodes and reorders
that list in each round; a number for each node, its place, keeps the same order.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from operator import itemgetter

from ray.autoscaler.v2.scheduler import (
    ResourceRequestSource,
    SchedulingNode,
    SchedulingNodeStatus,
    SchedulingRequest,
)
from ray.core.generated.autoscaler_pb2 import ResourceRequest
from ray.core.generated.instance_manager_pb2 import NodeKind

from kuberay_provider.sidecar import compat
from kuberay_provider.sidecar.fast.likeness import RUNNING, Likeness, NotCovered
from kuberay_provider.sidecar.fast.packing import Kind, Load, Packer


@dataclass
class Round:
    """A placement that Ray may yet keep or drop."""

    requests: list[ResourceRequest]  # one of each run
    taken: list[tuple[SchedulingNode, Load]] = field(default_factory=list)
    launched: list[tuple[SchedulingNode, Load]] = field(default_factory=list)
    unplaced: list[ResourceRequest] = field(default_factory=list)


class Pool:
    def __init__(
        self,
        nodes: list[SchedulingNode],
        room: dict[str, int],
        request: SchedulingRequest,
        source: ResourceRequestSource,
    ) -> None:
        """`room` is how many more nodes each type may have."""
        if not compat.SCORES_FIRST_LOOKALIKE_ONLY and len(set(map(id, nodes))) < len(nodes):
            raise NotCovered("this Ray packs the nodes that it adds for min_workers as one")
        self.source = source
        self._room = room
        self._size = len(nodes)
        self._max_size = request.max_num_nodes
        self._ties = compat.tie_breaker(request)
        self._likeness = Likeness(_rounds(request, source), source)
        self._new_nodes = [
            SchedulingNode.from_node_config(config, SchedulingNodeStatus.TO_LAUNCH, NodeKind.WORKER)
            for config in request.node_type_configs.values()
        ]
        self._kinds: dict[Hashable, Kind] = {}
        self._unsorted = list(enumerate(nodes))  # sorted only if another round comes
        self._lent: list[tuple[Kind, int, SchedulingNode]] = []  # to a round not yet kept
        self._front, self._back = 0, len(nodes)  # every place is in this range

    def nodes(self) -> list[SchedulingNode]:
        """In Ray's order."""
        self._take_back()
        placed = [
            (place + kind.shift, node)
            for kind in self._kinds.values()
            for place, node in kind.members
        ]
        return [node for _, node in sorted(placed + self._unsorted, key=itemgetter(0))]

    def try_round(self, requests: list[ResourceRequest]) -> Round:
        """Place requests on the nodes there are, then on new ones. Nothing lasts until `keep`."""
        self._take_back()
        self._sort_into_kinds()
        packer = Packer(requests, self.source, self._ties)
        round_ = Round([run.request for run in packer.runs])
        for kind, load in packer.picks(self._kinds.values()):
            place, node = kind.take_first()
            self._lent.append((kind, place, node))
            round_.taken.append((node, load))
        round_.launched = self._launch(packer)
        round_.unplaced = packer.unplaced()
        self._likeness.round_is_over(round_.requests)
        return round_

    def keep(self, round_: Round) -> None:
        """Ray's new order: nodes taken, the others, running nodes that had no room, new nodes."""
        self._lent.clear()
        self._kinds = {key: kind for key, kind in self._kinds.items() if kind.members}
        self._move_full_nodes_back(round_.requests)
        self._front -= len(round_.taken)
        for start, loads in (self._front, round_.taken), (self._back, round_.launched):
            for place, (node, load) in enumerate(loads, start):
                self._unsorted.append((place, load.placed_on(node, self.source)))
        self._back += len(round_.launched)
        self._size += len(round_.launched)
        for node, _ in round_.launched:
            self._room[node.node_type] -= 1

    def _launch(self, packer: Packer) -> list[tuple[SchedulingNode, Load]]:
        room = dict(self._room)
        kinds = [Kind([each]) for each in enumerate(self._new_nodes) if room[each[1].node_type] > 0]
        launched: list[tuple[SchedulingNode, Load]] = []
        for kind, load in packer.picks(kinds):
            if self._max_size is not None and self._size + len(launched) >= self._max_size:
                break
            _, node = kind.take_first()
            launched.append((node, load))
            room[node.node_type] -= 1
            if room[node.node_type] > 0:  # behind the other types, so equal types take turns
                kind.add(len(self._new_nodes) + len(launched), node)
        return launched

    def _move_full_nodes_back(self, requests: list[ResourceRequest]) -> None:
        is_full = compat.moves_to_back(requests)
        full = [
            kind
            for kind in self._kinds.values()
            if kind.first.im_instance_status == RUNNING
            and is_full(kind.first.get_available_resources(self.source))
        ]
        if full:
            span = self._back - self._front
            self._back += span
            for kind in full:
                kind.shift += span

    def _sort_into_kinds(self) -> None:
        for place, node in self._unsorted:
            key = self._likeness.key(node)
            if key not in self._kinds:
                self._kinds[key] = Kind()
            self._kinds[key].add(place, node)
        self._unsorted.clear()

    def _take_back(self) -> None:
        for kind, place, node in self._lent:
            kind.add(place, node)
        self._lent.clear()


def _rounds(
    request: SchedulingRequest, source: ResourceRequestSource
) -> list[list[ResourceRequest]]:
    if source is ResourceRequestSource.CLUSTER_RESOURCE_CONSTRAINT:
        return [
            [counted.request for counted in constraint.resource_requests]
            for constraint in request.cluster_resource_constraints
        ]
    gangs = [compat.possible_bundles(gang) for gang in request.gang_resource_requests]
    return [*gangs, [counted.request for counted in request.resource_requests]]
