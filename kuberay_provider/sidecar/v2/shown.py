"""The cluster's state as Ray's reconciler is shown it.

It holds only living nodes of pods that stay, so Ray never counts on a worker that is leaving. A
worker that must not go is never idle, and the hosts of a replica are idle only as long as all are.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ray.core.generated.autoscaler_pb2 import (
    ClusterResourceState,
    NodeState,
    ResourceRequestByCount,
)

from kuberay_provider.objects.pod import HEAD, Pod
from kuberay_provider.objects.raycluster import HEAD_GROUP
from kuberay_provider.scaling import lasting
from kuberay_provider.scaling.census import replicas_of
from kuberay_provider.sidecar.nodes import RayNodes
from kuberay_provider.view import View

# Raylets report what waits once a second, and drivers report to them once a second, while used
# resources show at once. So for a moment the tasks that a new node took are counted twice.
SETTLE_S = 3.0


class ShownState(NamedTuple):
    """Shaped like Ray's ClusterResourceState, since filling that would copy every node."""

    cluster_resource_state_version: int
    node_states: list[NodeState]
    pending_resource_requests: list[object]
    pending_gang_resource_requests: list[object]
    cluster_resource_constraints: list[object]


def node_type_of(pod: Pod) -> str:
    return HEAD_GROUP if pod.kind == HEAD else pod.group


class Shaper:
    """Changes the nodes of the state that it is given."""

    def __init__(self) -> None:
        self.next_deadline = math.inf
        self._known: Collection[str] | None = None
        self._settled_at: dict[str, float] = {}
        self._unused: set[str] = set()
        self._demand: lasting.History = {}

    def show(
        self,
        state: ClusterResourceState,
        nodes: RayNodes,
        view: View,
        pods: Mapping[str, Pod],
        protected: Collection[str],
        now: float,
    ) -> ShownState:
        shown = []
        for name, living in nodes.living.items():
            if pod := pods.get(name):
                for node in living:
                    node.ray_node_type_name = node_type_of(pod)
                    if name in protected:
                        node.idle_duration_ms = 0
                shown += living
        _share_idleness(nodes, view)
        next_rise = self._drop_brief_demand(state, view.steering.scale_up_delay, now)
        self._settle(nodes, now)
        requests = _wanted(state.pending_resource_requests)
        next_settled = min(self._settled_at.values(), default=math.inf) if requests else math.inf
        self.next_deadline = min(next_rise, next_settled)
        return ShownState(
            state.cluster_resource_state_version,
            shown,
            requests,
            list(state.pending_gang_resource_requests),
            list(state.cluster_resource_constraints),
        )

    def _settle(self, nodes: RayNodes, now: float) -> None:
        """Show a new node as empty until the demand that its first work answered is withdrawn."""
        if self._known is not None:
            self._unused.update(nodes.living.keys() - self._known)
        self._known = set(nodes.living)
        self._settled_at.update(dict.fromkeys(self._unused & nodes.busy, now + SETTLE_S))
        self._unused = (self._unused & self._known) - nodes.busy
        self._settled_at = {
            name: at for name, at in self._settled_at.items() if now < at and name in self._known
        }
        for name in self._settled_at:
            for node in nodes.living[name]:
                # What placement groups hold is withdrawn from the demand at once.
                if not any("_group_" in resource for resource in node.total_resources):
                    node.available_resources.update(node.total_resources)

    def _drop_brief_demand(self, state: ClusterResourceState, delay: float, now: float) -> float:
        """Lower each count to what has lasted for `delay`. Returns when one will rise."""
        if not delay:
            self._demand = {}
            return math.inf
        requested = [
            each for c in state.cluster_resource_constraints for each in c.resource_requests
        ]
        counted = [
            (source + each.request.SerializeToString(deterministic=True), each)
            for source, requests in ((b"t", state.pending_resource_requests), (b"r", requested))
            for each in requests
        ]
        gangs = state.pending_gang_resource_requests
        counts = Counter(b"g" + gang.details.encode() for gang in gangs)
        for shape, each in counted:
            counts[shape] += each.count
        # Demand that is older than this process may have pods on their way already.
        seen_at = now if self._known is not None else -math.inf
        self._demand = lasting.observe(self._demand, counts, delay, seen_at)

        left = {shape: lasting.lasted(self._demand, shape, delay, now) for shape in counts}
        for shape, each in counted:
            each.count = min(each.count, left[shape])
            left[shape] -= each.count
        for index in reversed(range(len(gangs))):
            if not left[b"g" + gangs[index].details.encode()]:
                del gangs[index]
        return lasting.next_rise(self._demand, delay, now)


def _wanted(requests: Iterable[ResourceRequestByCount]) -> list[object]:
    return [each for each in requests if each.count]


def _share_idleness(nodes: RayNodes, view: View) -> None:
    for name, group in view.cluster.groups.items():
        if group.hosts > 1:
            for hosts in replicas_of(view.workers.get(name, {}).values(), group):
                living = [node for pod in hosts for node in nodes.living.get(pod.name, ())]
                shortest = min((node.idle_duration_ms for node in living), default=0)
                for node in living:
                    node.idle_duration_ms = shortest
