"""The scheduler of Ray's own v2 sidecar and the limits that it ships with, for `simulate`."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ray.autoscaler._private import constants
from ray.autoscaler.v2.instance_manager.config import InstanceReconcileConfig, NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated import autoscaler_pb2, instance_manager_pb2

from kuberay_provider.objects.ray_state import Counted, RayNode

PASS_INTERVAL_S: float = constants.AUTOSCALER_UPDATE_INTERVAL_S
MOST_LAUNCHES: int = constants.AUTOSCALER_MAX_CONCURRENT_LAUNCHES
START_TIMEOUT_S: float = InstanceReconcileConfig().allocate_status_timeout_s
_RECOVERY_S: float = getattr(constants, "RAY_AUTOSCALER_AVAILABILITY_RECOVERY_S", 600)


class Instance(NamedTuple):
    group: str
    node: RayNode | None = None  # None while it is queued or starts
    is_head: bool = False


class StockScheduler:
    def __init__(self, config: Mapping[str, Any]) -> None:
        """`config` is an autoscaler config in which each node type has its `idle_timeout_s`."""
        self._scheduler = ResourceDemandScheduler()
        self._config = config

    def schedule(
        self,
        instances: Sequence[Instance],
        waiting: Sequence[Counted],
        timeout_ages: Mapping[str, float],
        left_out: Counter[str],
    ) -> tuple[dict[str, int], list[str]]:
        """The pods to launch by group, and the ids of the nodes to drain.

        `timeout_ages` are the seconds since a group's pod was given up, if none has started since.
        `left_out` counts each group's workers that are not in `instances`, and that stay.
        """
        types = {
            name: _build(
                NodeTypeConfig,
                name=name,
                min_worker_nodes=max(each["min_workers"] - left_out[name], 0),
                max_worker_nodes=max(each["max_workers"] - left_out[name], 0)
                + (name == self._config["head_node_type"]),
                idle_timeout_s=each["idle_timeout_s"],
                priority=each.get("priority", 0),
                resources=each["resources"],
                labels=each["labels"],
            )
            for name, each in self._config["available_node_types"].items()
        }
        latest = min(timeout_ages.values(), default=0.0)
        request = _build(
            SchedulingRequest,
            disable_launch_config_check=True,
            node_type_configs=types,
            max_num_nodes=sum(each.max_worker_nodes for each in types.values()),
            resource_requests=[
                autoscaler_pb2.ResourceRequestByCount(
                    request={"resources_bundle": dict(each.shape.resources)}, count=each.count
                )
                for each in waiting
            ],
            current_instances=[_as_rays(str(n), each) for n, each in enumerate(instances)],
            # Ray's CloudResourceMonitor gives these scores, but reads the real clock to do so.
            cloud_resource_availabilities={
                group: (age - latest) / 1e9 for group, age in timeout_ages.items()
            },
            recoverable_resource_availabilities={
                group: 0.0 if age < min(10, _RECOVERY_S / 10) else min(age / _RECOVERY_S, 1.0)
                for group, age in timeout_ages.items()
            },
        )
        reply = self._scheduler.schedule(request)
        launches = {launch.instance_type: launch.count for launch in reply.to_launch}
        return launches, [each.ray_node_id for each in reply.to_terminate if each.ray_node_id]


def _build(kind: Any, **values: Any) -> Any:
    """An older Ray lacks some of the fields, and the behaviour that goes with them."""
    known = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in values.items() if name in known})


def _as_rays(instance_id: str, instance: Instance) -> Any:
    node = instance.node
    record = instance_manager_pb2.Instance(
        instance_id=instance_id,
        instance_type=instance.group,
        status="RAY_RUNNING" if node else "ALLOCATED",
        node_kind="HEAD" if instance.is_head else "WORKER",
        node_id=node.id if node else None,
    )
    state = node and autoscaler_pb2.NodeState(
        total_resources=node.total,
        available_resources=node.free,
        idle_duration_ms=int(node.idle_for * 1000),
    )
    return AutoscalerInstance(im_instance=record, ray_node=state, cloud_instance_id=instance_id)
