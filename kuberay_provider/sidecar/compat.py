"""The one module that knows how Ray's versions differ, from 2.50 on.

It asks what this Ray has, never which version it is, so that releases in between work too.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import prometheus_client
from ray._private import ray_constants
from ray.autoscaler.v2 import scheduler as ray_scheduler
from ray.autoscaler.v2.instance_manager.reconciler import Reconciler
from ray.autoscaler.v2.scheduler import SchedulingNode, SchedulingRequest
from ray.core.generated.autoscaler_pb2 import (
    AutoscalingState,
    DrainNodeReason,
    GangResourceRequest,
    ResourceRequest,
)

_INSTANCE_MANAGER = "ray.autoscaler.v2.instance_manager"
_KUBERAY_PROVIDER = f"{_INSTANCE_MANAGER}.cloud_providers.kuberay.cloud_provider:KubeRayProvider"
GUARDED_METRICS_SERVER = (
    "ray._private.authentication.http_token_authentication:start_metrics_http_server"
)
_RECONCILE_TAKES = frozenset(inspect.signature(Reconciler.reconcile).parameters)

# Private names that are first used long after start-up. Imports vouch for the others.
NEEDED = (
    "ray._raylet:InnerGcsClient.drain_node",
    "ray._raylet:InnerGcsClient.drain_nodes",
    "ray._raylet:InnerGcsClient.get_all_node_info",
    "ray._raylet:InnerGcsClient.get_cluster_resource_state",
    "ray._raylet:InnerGcsClient.report_autoscaling_state",
    "ray.autoscaler.v2.event_logger:AutoscalerEventLogger.log_cluster_scheduling_update",
    f"{_INSTANCE_MANAGER}.common:InstanceUtil.is_ray_running_reachable",
)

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


def find(name: str) -> Any:
    """What `module:attribute` names, or None if this Ray lacks it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


def require(names: Iterable[str]) -> None:
    if missing := [name.replace(":", ".") for name in names if find(name) is None]:
        raise ImportError(f"there is no {', '.join(missing)}")


def reconcile(*, cloud_resource_monitor: Any, **arguments: Any) -> AutoscalingState:
    """`Reconciler.reconcile`, with the arguments that the newest Ray takes."""
    if "cloud_resource_monitor" in _RECONCILE_TAKES:
        arguments["cloud_resource_monitor"] = cloud_resource_monitor
    return Reconciler.reconcile(**arguments)


def cloud_resource_monitor() -> Any:
    """A new subscriber for the instance manager, or None if this Ray has no such thing."""
    monitor = find(f"{_INSTANCE_MANAGER}.subscribers.cloud_resource_monitor:CloudResourceMonitor")
    return monitor and monitor()


@cache
def can_resize_in_place() -> bool:
    return find(f"{_KUBERAY_PROVIDER}.do_ippr_requests") is not None


def can_end_idle_clusters() -> bool:
    return find(f"{_KUBERAY_PROVIDER}._refresh_idle_termination_config") is not None


def is_leader(client: Any) -> bool:
    elections = getattr(ray_constants, "RAY_ENABLE_GCS_LEADER_ELECTION", False)
    return not elections or bool(client.is_gcs_leader())


def require_token() -> None:
    """Raise if a token is needed and there is none. Ray's client would abort the process."""
    setup = "ray._private.authentication.authentication_token_setup"
    if ensure_token := find(f"{setup}:ensure_token_if_auth_enabled"):
        ensure_token(create_token_if_missing=False)


def is_authentication_error(error: BaseException) -> bool:
    return isinstance(error, find("ray.exceptions:AuthenticationError") or ())


def drain_idle(client: Any, node_id_hex: str, message: str, timeout: float) -> tuple[bool, str]:
    """Whether the raylet agreed that it is idle, and if not, why."""
    request = (node_id_hex, DrainNodeReason.DRAIN_NODE_REASON_IDLE_TERMINATION, message, 0)
    try:
        accepted, refusal = client.drain_node(*request, timeout=timeout)
    except TypeError:  # It takes no time limit: the supervisor's is the only one.
        accepted, refusal = client.drain_node(*request)
    return accepted, refusal


def log_dir(client: Any, head: Any, timeout: float) -> Path:
    """Where the head, given as its GcsNodeInfo, keeps its logs."""
    temp_dir = getattr(head, "temp_dir", "")
    if not temp_dir:
        namespace = ray_constants.KV_NAMESPACE_SESSION
        stored = client.internal_kv_get(b"temp_dir", namespace, timeout=timeout)
        temp_dir = stored.decode() if stored else "/tmp/ray"
    return Path(temp_dir, ray_constants.SESSION_LATEST, "logs")


def serve_metrics(host: str, port: int, registry: prometheus_client.CollectorRegistry) -> None:
    """Serve as this Ray's own sidecar does: behind its token, if it has that."""
    serve = find(GUARDED_METRICS_SERVER) or prometheus_client.start_http_server
    serve(port=port, addr=host, registry=registry)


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
