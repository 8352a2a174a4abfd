"""Asks Ray's scheduler what it would do if some groups were full and some pods were gone."""

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ray.autoscaler.v2.instance_manager.common import InstanceUtil
from ray.autoscaler.v2.scheduler import SchedulingReply, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated.autoscaler_pb2 import (
    ClusterResourceConstraint,
    ResourceRequest,
    ResourceRequestByCount,
)
from ray.core.generated.instance_manager_pb2 import Instance

from kuberay_provider.objects.raycluster import HEAD_GROUP
from kuberay_provider.scaling.shaping import reachable_maximum
from kuberay_provider.sidecar.fast.scheduler import FastScheduler

PODLESS = (Instance.QUEUED, Instance.REQUESTED)


def id_of(instance: AutoscalerInstance) -> str:
    return str(instance.im_instance.instance_id)


@dataclass(frozen=True)
class Trial:
    reply: SchedulingReply
    spare: list[str]  # pending instances that nothing was placed on
    left_out: list[ResourceRequest]  # of `request_resources`: what the open groups cannot hold

    @cached_property
    def launches(self) -> dict[str, int]:
        return {launch.instance_type: launch.count for launch in self.reply.to_launch}

    @property
    def unmet(self) -> int:
        gangs = self.reply.infeasible_gang_resource_requests
        return len(self.reply.infeasible_resource_requests) + len(gangs) + len(self.left_out)


class Trials:
    def __init__(self, request: SchedulingRequest, unusable: Mapping[str, int]) -> None:
        """`unusable` counts, by group, the pods that hold a place and can run nothing."""
        self.request, self._unusable, self._scheduler = request, unusable, FastScheduler()
        self._done: dict[tuple[frozenset[str], frozenset[str]], Trial] = {}
        self.unrestricted = Trial(*self._scheduler.decide(request), [])

    def run(self, full: Collection[str], without: Collection[str] = ()) -> Trial:
        growing = self.unrestricted.launches
        if not without and not any(name in full or self._unusable.get(name) for name in growing):
            return self.unrestricted
        key = frozenset(full), frozenset(without)
        if key not in self._done:
            self._done[key] = self._decide(self._restricted(*key))
        return self._done[key]

    def without_launches(self, without: Collection[str]) -> Trial:
        return self.run(self.request.node_type_configs, without)

    def _restricted(self, full: Collection[str], without: Collection[str]) -> SchedulingRequest:
        request = copy.copy(self.request)
        request.current_instances = [
            each
            for each in request.current_instances
            if each.im_instance.instance_id not in without
        ]
        counts, request.node_type_configs = _count_by_type(request.current_instances), {}
        for name, config in self.request.node_type_configs.items():
            unusable = self._unusable.get(name, 0)
            most = reachable_maximum(config.max_worker_nodes, counts[name], unusable, name in full)
            request.node_type_configs[name] = replace(
                config, max_worker_nodes=most, min_worker_nodes=min(most, config.min_worker_nodes)
            )
        return request

    def _decide(self, request: SchedulingRequest) -> Trial:
        decision = self._scheduler.decide(request)
        never_fits = self.unrestricted.reply.infeasible_cluster_resource_constraints
        if never_fits or not decision.reply.infeasible_cluster_resource_constraints:
            return Trial(*decision, [])
        # Ray meets `request_resources` whole or not at all, which would let one group stop others.
        wanted = list(request.cluster_resource_constraints[0].resource_requests)
        left_out = self._left_out(request, wanted)
        request.cluster_resource_constraints = [_less(wanted, left_out)]
        reduced = self._scheduler.decide(request)
        if reduced.reply.infeasible_cluster_resource_constraints:
            left_out = [each.request for each in wanted for _ in range(each.count)]
        return Trial(*reduced, left_out)

    def _left_out(
        self, request: SchedulingRequest, wanted: list[ResourceRequestByCount]
    ) -> list[ResourceRequest]:
        # The constraint is about total capacity, which is what tasks meet in an empty cluster.
        configs = {
            name: replace(config, min_worker_nodes=0)
            for name, config in request.node_type_configs.items()
        }
        for each in request.current_instances:
            if each.im_instance.instance_type == HEAD_GROUP and each.ray_node is not None:
                totals = dict(each.ray_node.total_resources)
                configs[HEAD_GROUP] = replace(
                    configs[HEAD_GROUP], resources=totals, min_worker_nodes=1, max_worker_nodes=1
                )
        empty = SchedulingRequest(
            disable_launch_config_check=True, node_type_configs=configs, resource_requests=wanted
        )
        return list(self._scheduler.decide(empty).reply.infeasible_resource_requests)


def _count_by_type(instances: Iterable[AutoscalerInstance]) -> Counter[str]:
    """The instances that Ray's scheduler counts."""
    return Counter(
        each.im_instance.instance_type
        for each in instances
        if InstanceUtil.is_ray_running_reachable(each.im_instance.status)
    )


def count_shapes(requests: Iterable[ResourceRequest]) -> Counter[bytes]:
    return Counter(request.SerializeToString(deterministic=True) for request in requests)


def _less(
    wanted: list[ResourceRequestByCount], left_out: list[ResourceRequest]
) -> ClusterResourceConstraint:
    surplus, constraint = count_shapes(left_out), ClusterResourceConstraint()
    for each in wanted:
        shape = each.request.SerializeToString(deterministic=True)
        dropped = min(each.count, surplus[shape])
        surplus[shape] -= dropped
        if dropped < each.count:
            constraint.resource_requests.add(request=each.request, count=each.count - dropped)
    return constraint
