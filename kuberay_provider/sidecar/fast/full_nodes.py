"""Leaves out of a request the nodes that Ray would only count.

A running node that is not idle and has room for no request is neither given work nor removed, as
long as its type is within its maximum. It is replaced by lowering that type's limits by one.
"""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from ray.autoscaler.v2.scheduler import SchedulingRequest, _fits
from ray.core.generated.autoscaler_pb2 import NodeState

from kuberay_provider.sidecar import compat
from kuberay_provider.sidecar.fast.likeness import RUNNING


def without_full_nodes(request: SchedulingRequest) -> SchedulingRequest:
    # Each of these reads more of a node than its type and its free resources.
    if (
        any(each.resource_requests for each in request.cluster_resource_constraints)
        or request.max_num_nodes is not None
        or not request.disable_launch_config_check
    ):
        return request
    configs, instances = request.node_type_configs, request.current_instances
    types = [each.im_instance.instance_type if each.im_instance else "" for each in instances]
    counts = Counter(types)
    within = {name for name, config in configs.items() if counts[name] <= config.max_worker_nodes}
    has_room = _room_test(request)

    reduced = copy.copy(request)
    left_out: dict[str, int] = {}
    reduced.current_instances = []
    for name, each in zip(types, instances, strict=True):
        node = each.ray_node
        busy = name in within and node and each.im_instance.status == RUNNING
        if busy and not node.idle_duration_ms and not has_room(node):
            if name in left_out:
                left_out[name] += 1
                continue
            left_out[name] = 0  # The first stays: Ray breaks ties by where each type first appears.
        reduced.current_instances.append(each)
    reduced.node_type_configs = {
        name: replace(
            config,
            min_worker_nodes=max(config.min_worker_nodes - left_out.get(name, 0), 0),
            max_worker_nodes=config.max_worker_nodes - left_out.get(name, 0),
        )
        for name, config in configs.items()
    }
    return reduced


def _room_test(request: SchedulingRequest) -> Callable[[NodeState], bool]:
    wanted = [counted.request for counted in request.resource_requests]
    for gang in request.gang_resource_requests:
        wanted += compat.possible_bundles(gang)
    shapes = [dict(shape) for shape in {frozenset(r.resources_bundle.items()) for r in wanted}]
    names = {name for shape in shapes for name in shape}
    answers: dict[tuple[float | None, ...], bool] = {}

    def has_room(node: NodeState) -> bool:
        free = node.available_resources
        offer = tuple(map(free.get, names))
        if offer not in answers:
            answers[offer] = any(_fits(free, shape) for shape in shapes)
        return answers[offer]

    return has_room
