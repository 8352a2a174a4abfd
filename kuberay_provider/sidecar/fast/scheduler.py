"""Ray's scheduling decision, at a cost that grows no faster than the cluster.

Ray's own `schedule` runs, without the full nodes and with two parts exchanged: its context does not
copy the cluster for each step, and its search for the best node works on kinds of node. Whatever
that search does not cover is decided again by Ray's. Either way the answer is Ray's.
"""

import copy
import logging
from typing import Any, NamedTuple

from ray.autoscaler.v2.scheduler import (
    ResourceDemandScheduler,
    ResourceRequestSource,
    SchedulingNode,
    SchedulingReply,
    SchedulingRequest,
)
from ray.core.generated.autoscaler_pb2 import ResourceRequest
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

from kuberay_provider.sidecar import compat
from kuberay_provider.sidecar.fast.full_nodes import without_full_nodes
from kuberay_provider.sidecar.fast.likeness import NotCovered
from kuberay_provider.sidecar.fast.overriding import overrides_take_effect
from kuberay_provider.sidecar.fast.pool import Pool, Round

logger = logging.getLogger(__name__)

_PENDING = frozenset({Instance.QUEUED, Instance.REQUESTED, Instance.ALLOCATED})


class Decision(NamedTuple):
    reply: SchedulingReply
    spare: list[str]  # ids of pending workers that nothing was placed on, in the request's order


class FastScheduler:
    def decide(self, request: SchedulingRequest) -> Decision:
        try:
            if not compat.is_understood(request):
                raise NotCovered("it has in-place resize, or an input of a newer Ray")
            return _decide(_SearchByKind(), without_full_nodes(request))
        except NotCovered as reason:
            logger.debug("Ray's own search decides this request: %s", reason)
            return _decide(_RaysSearch(), request)


def _decide(scheduler: ResourceDemandScheduler, request: SchedulingRequest) -> Decision:
    own = copy.copy(request)
    if getattr(own, "ippr_statuses", None):
        own.ippr_statuses = copy.deepcopy(own.ippr_statuses)  # Ray writes to them
    reply = scheduler.schedule(own)
    unused = {
        node.im_instance_id
        for node in own.context._nodes
        if node.im_instance_status in _PENDING
        and not any(node.sched_requests.values())
        and node.node_kind != NodeKind.HEAD
    }
    if not unused:
        return Decision(reply, [])
    ids = [each.im_instance.instance_id for each in request.current_instances if each.im_instance]
    return Decision(reply, [id_ for id_ in ids if id_ in unused])


class _Context(ResourceDemandScheduler.ScheduleContext):  # type: ignore[misc]
    @classmethod
    def from_schedule_request(cls, request: SchedulingRequest) -> Any:
        # Ray's reply does not say where it placed what, so keep hold of the context, which does.
        request.context = super().from_schedule_request(request)
        return request.context

    def get_cluster_resources(self) -> dict[str, float]:
        return {}  # It would miss the full nodes. It feeds one message, which `Reporting` makes.


class _PooledContext(_Context):
    """Holds the nodes as a pool while requests are placed, and as Ray's list at other times."""

    _pool: Pool | None = None

    @classmethod
    def from_schedule_request(cls, request: SchedulingRequest) -> Any:
        without_context = copy.copy(request)  # a cycle would keep the nodes in memory
        context = super().from_schedule_request(request)
        context._request = without_context
        return context

    @property
    def _nodes(self) -> list[SchedulingNode]:
        if self._pool is not None:
            super().update(self._pool.nodes())
        return self._listed

    @_nodes.setter
    def _nodes(self, nodes: list[SchedulingNode]) -> None:
        self._listed, self._pool = nodes, None

    def get_nodes(self) -> list[SchedulingNode]:
        return list(self._nodes)  # only the search ever drops its changes, and it makes none here

    def try_round(self, requests: list[ResourceRequest], source: ResourceRequestSource) -> Round:
        if self._pool is None or self._pool.source is not source:
            self._pool = Pool(self._nodes, self.get_node_type_available(), self._request, source)
        return self._pool.try_round(requests)

    def update(self, outcome: list[SchedulingNode] | Round) -> None:
        if not isinstance(outcome, Round):
            super().update(outcome)
        elif self._pool is not None and outcome.requests:
            self._pool.keep(outcome)


@overrides_take_effect
class _RaysSearch(ResourceDemandScheduler):  # type: ignore[misc]
    ScheduleContext = _Context


@overrides_take_effect
class _SearchByKind(ResourceDemandScheduler):  # type: ignore[misc]
    ScheduleContext = _PooledContext

    @staticmethod
    def _try_schedule(
        ctx: _PooledContext,
        requests: list[ResourceRequest],
        resource_request_source: ResourceRequestSource,
    ) -> tuple[Round, list[ResourceRequest]]:
        """Ray passes the first result to `ctx.update` if it wants to keep the placement."""
        round_ = ctx.try_round(requests, resource_request_source) if requests else Round([])
        return round_, round_.unplaced
