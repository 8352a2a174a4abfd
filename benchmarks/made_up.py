"""What the GCS would say of a cluster too large for one machine."""

import hashlib
from collections.abc import Iterable

from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply, NodeState, NodeStatus

from benchmarks.documents import GROUP, WORKER_CPUS, WORKER_MEMORY
from kuberay_provider.objects.raycluster import HEAD_GROUP

TWO_HOURS_MS = 2 * 3600 * 1000


def cluster_state(
    head: str,
    *,
    busy: Iterable[str] = (),
    long_idle: Iterable[str] = (),
    dead: Iterable[str] = (),
    waiting_tasks: int = 0,
    version: int = 0,
) -> bytes:
    """Nodes are given by pod name. Each task needs a whole worker."""
    reply = GetClusterResourceStateReply()
    state = reply.cluster_resource_state
    state.cluster_resource_state_version = version
    head_resources = {"node:__internal_head__": 1.0}
    state.node_states.append(_node(head, HEAD_GROUP, NodeStatus.RUNNING, head_resources))
    for status, pods in (NodeStatus.RUNNING, busy), (NodeStatus.IDLE, long_idle):
        state.node_states.extend(_node(pod, GROUP, status, {"CPU": WORKER_CPUS}) for pod in pods)
    state.node_states.extend(_node(pod, GROUP, NodeStatus.DEAD, {}) for pod in dead)
    if waiting_tasks:
        tasks = state.pending_resource_requests.add(count=waiting_tasks)
        tasks.request.resources_bundle["CPU"] = WORKER_CPUS
    return bytes(reply.SerializeToString())


def _node(pod: str, group: str, status: int, resources: dict[str, float]) -> NodeState:
    node_id = hashlib.sha224(pod.encode()).digest()
    address = "127.{}.{}.{}".format(*node_id[:3])
    unused = {
        "memory": WORKER_MEMORY,
        "object_store_memory": WORKER_MEMORY // 4 + int.from_bytes(node_id[:2], "big"),
        f"node:{address}": 1,
    }
    idle = status == NodeStatus.IDLE
    return NodeState(
        node_id=node_id,
        instance_id=pod,
        ray_node_type_name=group,
        node_ip_address=address,
        status=status,
        total_resources=unused | resources,
        available_resources=unused | resources if idle else unused,
        labels={"ray.io/node-id": node_id.hex(), "ray.io/node-group": group},
        idle_duration_ms=TWO_HOURS_MS if idle else 0,
    )
