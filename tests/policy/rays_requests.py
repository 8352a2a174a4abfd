"""Ray's own messages, built the same way on every supported Ray."""

from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.autoscaler_pb2 import GangResourceRequest, ResourceRequestByCount

SPREAD = ResourceRequestUtil.PlacementConstraintType.ANTI_AFFINITY
PACK = ResourceRequestUtil.PlacementConstraintType.AFFINITY


def tasks(count, resources, selectors=None):
    shape = ResourceRequestUtil.make(resources, label_selectors=selectors)
    return ResourceRequestByCount(request=shape, count=count)


def gang(name, bundles, strategy=None, selectors=None):
    constraints = [(strategy, f"_PG_{name}", "")] if strategy else None
    requests = [ResourceRequestUtil.make(each, constraints, selectors) for each in bundles]
    group = GangResourceRequest(requests=requests, details=f"{name}:PACK|PENDING")
    if hasattr(group, "bundle_selectors"):
        group.bundle_selectors.add().resource_requests.extend(requests)
    return group
