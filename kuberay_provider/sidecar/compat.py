"""The one module that knows how Ray's versions differ, from 2.50 on.

It asks what this Ray has, never which version it is, so that releases in between work too.
"""

import inspect
import pkgutil
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import prometheus_client
from ray._private import ray_constants
from ray.autoscaler.v2.instance_manager.reconciler import Reconciler
from ray.core.generated.autoscaler_pb2 import AutoscalingState, DrainNodeReason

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
