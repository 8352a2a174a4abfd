"""The parts of Ray's v1 autoscaler that the v1 sidecar runs."""

from ray._private import ray_constants
from ray.autoscaler._private.autoscaler import StandardAutoscaler
from ray.autoscaler._private.monitor import Monitor

from kuberay_provider.ray_internals import compat

__all__ = ["ERROR_KEY", "STATUS_KEY", "Monitor", "StandardAutoscaler"]

STATUS_KEY: bytes = ray_constants.DEBUG_AUTOSCALING_STATUS.encode()
ERROR_KEY: bytes = ray_constants.DEBUG_AUTOSCALING_ERROR.encode()

# Were one of the methods that we override renamed, Ray would remove workers unasked.
compat.require(
    f"ray.autoscaler._private.{name}"
    for name in (
        "autoscaler:StandardAutoscaler._update",
        "autoscaler:StandardAutoscaler.drain_nodes_via_gcs",
        "autoscaler:StandardAutoscaler.schedule_node_termination",
        "autoscaler:StandardAutoscaler.terminate_scheduled_nodes",
        "monitor:Monitor.emit_metrics",
        "monitor:Monitor.update_event_summary",
        "monitor:Monitor.update_load_metrics",
        "monitor:Monitor.update_resource_requests",
    )
)
