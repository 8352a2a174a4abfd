"""Ray's nodes, matched to pods by name."""

from collections.abc import Callable, Collection, Mapping

from ray.core.generated.autoscaler_pb2 import ClusterResourceState, NodeState, NodeStatus

from kuberay_provider.objects.pod import WORKER, Pod
from kuberay_provider.scaling.removal import is_dead

_DEAD, _DRAINING, _IDLE = NodeStatus.DEAD, NodeStatus.DRAINING, NodeStatus.IDLE


class RayNodes:
    def __init__(self, state: ClusterResourceState) -> None:
        # A pod has two living nodes between a restart and the GCS noticing the first one's death.
        self.living: dict[str, list[NodeState]] = {}
        self.serving: set[str] = set()  # living, and not draining
        self.busy: set[str] = set()
        self.nameless_ips: set[str] = set()  # of nodes started without RAY_CLOUD_INSTANCE_ID
        self._dead: dict[str, list[bytes]] = {}
        for node in state.node_states:
            pod, status = node.instance_id, node.status
            if not pod:
                if status != _DEAD:
                    self.nameless_ips.add(node.node_ip_address)
                continue
            if status == _DEAD:
                self._dead.setdefault(pod, []).append(node.node_id)
                continue
            self.living.setdefault(pod, []).append(node)
            if status != _IDLE:
                self.busy.add(pod)
            if status != _DRAINING:
                self.serving.add(pod)
        self.ever_joined = self.living.keys() | self._dead.keys()

    def dead_workers(
        self,
        live: Mapping[str, Pod],
        start_times: Callable[[Collection[bytes]], Mapping[bytes, float]],
    ) -> set[str]:
        """Live pods whose Ray nodes are all dead, and whose container has not restarted since."""
        pods = [live[name] for name in self._dead if name in live and name not in self.living]
        restarted = [id_ for pod in pods if pod.restarts for id_ in self._dead[pod.name]]
        started = start_times(restarted) if restarted else {}
        return {
            pod.name
            for pod in pods
            if pod.kind == WORKER
            and is_dead(pod, max(started.get(id_, 0.0) for id_ in self._dead[pod.name]))
        }
