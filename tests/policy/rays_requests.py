"""Ray's scheduling requests, built the same way on every supported Ray."""

import dataclasses

from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.autoscaler_pb2 import (
    ClusterResourceConstraint,
    GangResourceRequest,
    NodeState,
    ResourceRequestByCount,
)
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

SPREAD = ResourceRequestUtil.PlacementConstraintType.ANTI_AFFINITY
PACK = ResourceRequestUtil.PlacementConstraintType.AFFINITY


def _known(cls, **values):
    """An instance from those of the values that this Ray has a field for."""
    names = {field.name for field in dataclasses.fields(cls)}
    return cls(**{name: value for name, value in values.items() if name in names})


def node_type(name, resources, *, least=0, most=100_000, labels=None, **more):
    return _known(
        NodeTypeConfig,
        name=name,
        resources=resources,
        min_worker_nodes=least,
        max_worker_nodes=most,
        labels=labels or {},
        **more,
    )


def instance(number, config, status=Instance.RAY_RUNNING, *, used=None, idle_ms=0, labels=None):
    """A running one has its own `node:` resource, id label and object store size, as in life."""
    kind = NodeKind.HEAD if config.name == "head" else NodeKind.WORKER
    record = Instance(
        instance_id=f"i{number}", instance_type=config.name, status=status, node_kind=kind
    )
    if status != Instance.RAY_RUNNING:
        return AutoscalerInstance(im_instance=record, cloud_instance_id=f"pod{number}")
    record.node_id = f"{number:056x}"
    total = {**config.resources, f"node:{number}": 1, "object_store_memory": 1000 + number}
    free = {name: amount - (used or {}).get(name, 0) for name, amount in total.items()}
    node = NodeState(
        total_resources=total,
        available_resources={name: amount for name, amount in free.items() if amount > 0},
        labels={**config.labels, "ray.io/node-id": record.node_id},
        dynamic_labels=labels,
        idle_duration_ms=idle_ms,
    )
    return AutoscalerInstance(im_instance=record, ray_node=node, cloud_instance_id=f"pod{number}")


def tasks(count, resources, selectors=None):
    shape = ResourceRequestUtil.make(resources, label_selectors=selectors)
    return ResourceRequestByCount(request=shape, count=count)


def gang(name, bundles, strategy=None, selectors=None):
    constraints = [(strategy, f"_PG_{name}", "")] if strategy else None
    requests = [ResourceRequestUtil.make(each, constraints, selectors) for each in bundles]
    group = GangResourceRequest(requests=requests, details=str(name))
    if hasattr(group, "bundle_selectors"):
        group.bundle_selectors.add().resource_requests.extend(requests)
    return group


def request(types, instances=(), *, demand=(), gangs=(), constraint=(), **more):
    constraints = [ClusterResourceConstraint(resource_requests=constraint)] if constraint else []
    return _known(
        SchedulingRequest,
        **{"disable_launch_config_check": True, "idle_timeout_s": 60, **more},
        node_type_configs={config.name: config for config in types},
        current_instances=list(instances),
        resource_requests=list(demand),
        gang_resource_requests=list(gangs),
        cluster_resource_constraints=constraints,
    )
