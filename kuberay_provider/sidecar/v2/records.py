"""Keeps Ray's instance records true to the pods, around each run of its reconciler.

A record that no longer matches is deleted, and Ray then adopts the pod again together with its
Ray node. So no record can get stuck or abort a pass, and none outlives its pod.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from ray.autoscaler.v2.instance_manager.node_provider import CloudInstance
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

from kuberay_provider.objects.pod import HEAD, Pod
from kuberay_provider.sidecar import compat
from kuberay_provider.sidecar.fast.instances import Instances
from kuberay_provider.sidecar.reporting import Reporting
from kuberay_provider.sidecar.v2.planner import Planner
from kuberay_provider.sidecar.v2.shown import ShownState, node_type_of
from kuberay_provider.sidecar.v2.trials import PODLESS

_ENDED = (Instance.TERMINATED, Instance.ALLOCATION_FAILED, Instance.TERMINATING)
_HEAD, _WORKER = NodeKind.HEAD, NodeKind.WORKER  # slow to look up for each pod


class Records:
    def __init__(self, reporting: Reporting) -> None:
        self._reporting = reporting
        self._monitor = compat.cloud_resource_monitor()
        self.instances = Instances([self._monitor] if self._monitor else [])

    def reconcile(
        self, state: ShownState, pods: Mapping[str, Pod], planner: Planner, **arguments: Any
    ) -> Any:
        living = {node.node_id.hex() for node in state.node_states}
        gone, outdated = [], []
        for each in self.instances.all():
            if each.cloud_instance_id and each.cloud_instance_id not in pods:
                gone.append(each.instance_id)
            elif each.node_id and each.node_id not in living:
                outdated.append(each.instance_id)
        self.instances.forget(gone + outdated)
        self._reporting.prometheus.stopped_nodes.inc(len(gone))
        return compat.reconcile(
            instance_manager=self.instances,
            scheduler=planner,
            cloud_resource_monitor=self._monitor,
            ray_cluster_resource_state=state,
            non_terminated_cloud_instances={n: _as_instance(pod) for n, pod in pods.items()},
            metrics_reporter=self._reporting.ray_metrics,
            **arguments,
        )

    def sweep(self, cancelled: Collection[str]) -> Counter[str]:
        """Delete the records that are over, and count by group the pods that Ray still awaits."""
        awaited: Counter[str] = Counter()
        ended = list(cancelled)
        for each in self.instances.all():
            status = each.status
            if status == Instance.REQUESTED and each.instance_id not in cancelled:
                awaited[each.instance_type] += 1
            elif status in _ENDED:
                ended.append(each.instance_id)
        self.instances.forget(ended)
        return awaited

    def forget_requests(self) -> None:
        self.instances.forget([i.instance_id for i in self.instances.all() if i.status in PODLESS])


def _as_instance(pod: Pod) -> CloudInstance:
    kind = _HEAD if pod.kind == HEAD else _WORKER
    return CloudInstance(pod.name, node_type_of(pod), kind, pod.started_at is not None)
