"""Where Ray's releases pack differently. Each difference is found by feature, not by number."""

from collections.abc import Callable, Mapping, Sequence

from ray.autoscaler.v2 import scheduler as ray_scheduler
from ray.autoscaler.v2.scheduler import SchedulingNode, SchedulingRequest
from ray.core.generated.autoscaler_pb2 import GangResourceRequest, ResourceRequest

# Later releases score only the first of the pending nodes that look alike. Earlier ones score all,
# and there the nodes that are added for min_workers share one set of free resources.
SCORES_FIRST_LOOKALIKE_ONLY = hasattr(ray_scheduler, "NodeStateCache")

_UNDERSTOOD_FIELDS = frozenset(
    {
        "cloud_resource_availabilities",
        "cluster_resource_constraints",
        "current_instances",
        "disable_launch_config_check",
        "gang_resource_requests",
        "idle_timeout_s",
        "ippr_specs",
        "ippr_statuses",  # read only for groups in ippr_specs
        "max_num_nodes",
        "node_type_configs",
        "recoverable_resource_availabilities",
        "resource_requests",
    }
)


def is_understood(request: SchedulingRequest) -> bool:
    """False with in-place resize, or with any input that a newer Ray has added."""
    resize = getattr(request, "ippr_specs", None)
    if resize and resize.groups:
        return False
    return not any(value for name, value in vars(request).items() if name not in _UNDERSTOOD_FIELDS)


def tie_breaker(request: SchedulingRequest) -> Callable[[SchedulingNode], tuple[float, ...]]:
    """What decides between nodes of equal score. Higher wins."""
    recoverable = getattr(request, "recoverable_resource_availabilities", {})
    available = getattr(request, "cloud_resource_availabilities", {})
    return lambda node: (
        recoverable.get(node.node_type, 1.0),
        getattr(node, "priority", 0),
        available.get(node.node_type, 1.0),
    )


def moves_to_back(requests: Sequence[ResourceRequest]) -> Callable[[Mapping[str, float]], bool]:
    """Whether a running node with these free resources goes to the end of Ray's list of nodes."""
    if not hasattr(ray_scheduler, "_can_fit_any_request"):
        return lambda free: False
    shapes = ray_scheduler._collect_unique_resource_shapes(requests)
    return lambda free: not ray_scheduler._can_fit_any_request(free, shapes)


def possible_bundles(gang: GangResourceRequest) -> list[ResourceRequest]:
    """Every bundle that some release may try to place for a placement group."""
    bundles = list(gang.requests)
    for selector in getattr(gang, "bundle_selectors", ()):
        bundles.extend(selector.resource_requests)
    return bundles
