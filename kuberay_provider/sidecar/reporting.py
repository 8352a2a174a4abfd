"""What the sidecar tells people, besides its log: messages to drivers, and metrics.

Until `publish` is called, as in a dry run, nothing leaves the process.
"""

import logging
import time
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ray._private.event.event_logger import get_event_logger
from ray._private.ray_constants import LOG_PREFIX_EVENT_SUMMARY
from ray._private.services import get_node_ip_address
from ray.autoscaler._private.constants import AUTOSCALER_METRIC_PORT
from ray.autoscaler._private.prom_metrics import AutoscalerPrometheusMetrics
from ray.autoscaler.v2.event_logger import AutoscalerEventLogger
from ray.autoscaler.v2.instance_manager.common import InstanceUtil
from ray.autoscaler.v2.metrics_reporter import AutoscalerMetricsReporter
from ray.autoscaler.v2.scheduler import SchedulingReply, SchedulingRequest
from ray.core.generated.event_pb2 import Event as RayEvent

from kuberay_provider.kube.transport import is_loopback
from kuberay_provider.sidecar import compat
from kuberay_provider.sidecar.address import join_address, split_address
from kuberay_provider.sidecar.gcs import Gcs
from kuberay_provider.sidecar.metrics import Metrics

METRICS_ADDRESS_KEY = b"AutoscalerMetricsAddress"  # the dashboard points Prometheus at it
WARN_AGAIN_S = 60  # passes follow demand, so a standing warning could come ten times a second

log = logging.getLogger(__name__)


class Reporting:
    def __init__(self, session_name: str, metrics: Metrics | None = None) -> None:
        self.metrics = metrics or Metrics()
        self.prometheus = AutoscalerPrometheusMetrics(session_name, self.metrics.registry)
        self.ray_metrics = AutoscalerMetricsReporter(self.prometheus)
        self._events: Any = None
        self._drivers_read_the_log = False
        self._warned_at: dict[str, float] = {}
        self._schedule_log = AutoscalerEventLogger(
            SimpleNamespace(
                info=self.tell_drivers,
                warning=lambda message: self.tell_drivers(message, warning=True),
                debug=log.debug,
            )
        )

    def publish(self, gcs: Gcs, log_dir: Path | None) -> None:
        """Open the metrics port and the drivers' channel. Scaling goes on without either."""
        self._serve_metrics(gcs)
        if log_dir:
            self._drivers_read_the_log = not gcs.runs_v2()
            try:
                self._events = get_event_logger(RayEvent.SourceType.AUTOSCALER, str(log_dir))
            except OSError as error:
                log.warning("Drivers will get no autoscaler messages: %s", error)

    def tell_drivers(self, message: str, *, warning: bool = False) -> None:
        if self._events is None or (warning and self._warned_lately(message)):
            return
        (self._events.warning if warning else self._events.info)(message)
        if self._drivers_read_the_log:
            log.info("%s%s", LOG_PREFIX_EVENT_SUMMARY, message)

    def log_schedule(self, request: SchedulingRequest, reply: SchedulingReply) -> None:
        """Tell drivers, in Ray's words, what is added, removed, or can never be scheduled."""
        if self._events is None:
            return
        resized = reply.to_launch or reply.to_terminate
        try:
            self._schedule_log.log_cluster_scheduling_update(
                cluster_resources=_resources_after(request, reply) if resized else {},
                launch_requests=reply.to_launch,
                terminate_requests=reply.to_terminate,
                infeasible_requests=reply.infeasible_resource_requests,
                infeasible_gang_requests=reply.infeasible_gang_resource_requests,
                infeasible_cluster_resource_constraints=(
                    reply.infeasible_cluster_resource_constraints
                ),
            )
        except Exception:
            log.exception("Could not tell drivers about this pass.")

    def _warned_lately(self, message: str) -> bool:
        now = time.monotonic()
        self._warned_at = {m: at for m, at in self._warned_at.items() if now - at < WARN_AGAIN_S}
        lately = message in self._warned_at
        self._warned_at.setdefault(message, now)
        return lately

    def _serve_metrics(self, gcs: Gcs) -> None:
        gcs_host, _ = split_address(gcs.address)
        if is_loopback(gcs_host):
            own_host = listen_on = gcs_host
        else:
            own_host = get_node_ip_address(gcs.address)
            listen_on = "::" if ":" in own_host else "0.0.0.0"
        try:
            compat.serve_metrics(listen_on, AUTOSCALER_METRIC_PORT, self.metrics.registry)
        except OSError as error:
            log.warning(
                "No metrics on port %d (%s): set AUTOSCALER_METRIC_PORT to a free one.",
                AUTOSCALER_METRIC_PORT,
                error,
            )
            return
        address = join_address(own_host, AUTOSCALER_METRIC_PORT).encode()
        gcs.on_active = lambda: gcs.put(METRICS_ADDRESS_KEY, address)


def _resources_after(request: SchedulingRequest, reply: SchedulingReply) -> dict[str, float]:
    instances = (node.im_instance for node in request.current_instances if node.im_instance)
    nodes: Counter[str] = Counter()
    for (group, status), count in Counter((i.instance_type, i.status) for i in instances).items():
        if InstanceUtil.is_ray_running_reachable(status):
            nodes[group] += count
    for launch in reply.to_launch:
        nodes[launch.instance_type] += launch.count
    nodes -= Counter(termination.instance_type for termination in reply.to_terminate)
    totals: dict[str, float] = defaultdict(float)
    for group, config in request.node_type_configs.items():
        if nodes[group]:
            for resource, amount in config.resources.items():
                totals[resource] += amount * nodes[group]
    return totals
