"""What Ray's GCS says, as plain values. Times are seconds since the epoch."""

from functools import lru_cache
from typing import Literal

import msgspec

Resources = dict[str, float]
IMPLICIT = "node:__internal_implicit_resource_"  # Every node has 1 of each such resource.
OBJECT_STORE = "object_store_memory"
COMMON_RESOURCES = frozenset({"CPU", "memory", OBJECT_STORE})
NODE_ID_LABEL = "ray.io/node-id"


@lru_cache(1000)
def is_bundle(resource: str) -> bool:
    """Return whether Ray made this resource for a placement group, as `CPU_group_<id>`."""
    return "_group_" in resource and len(resource.rpartition("_")[2]) == 36


@lru_cache(1000)
def is_declared(resource: str) -> bool:
    """Return whether another worker of the same group would have this resource too."""
    return not (resource == OBJECT_STORE or resource.startswith("node:") or is_bundle(resource))


class RayVariables(msgspec.Struct, frozen=True):
    """What users set through Ray's environment variables."""

    most_launches: int | None = None  # pods that may be awaited at once
    join_timeout: float = 3600.0  # for a running pod that never joins Ray
    queued_pods_time_out: bool = False  # whether that also holds for pods that do not run
    prefers_cpu_nodes: bool = True  # for work that needs no GPU


class Constraint(msgspec.Struct, frozen=True, order=True):
    """A node's label must have one of these values or, if `negated`, none of them."""

    key: str
    values: tuple[str, ...]
    negated: bool = False


class Shape(msgspec.Struct, frozen=True, cache_hash=True):
    """What one task, actor or bundle needs of one node."""

    resources: tuple[tuple[str, float], ...]  # sorted by name
    selectors: tuple[tuple[Constraint, ...], ...] = ()  # any one must hold; the first is preferred
    apart: str = ""  # a label that the node must lack, and then gets: STRICT_SPREAD
    packed: int = 0  # how many bundles of a STRICT_PACK placement group it is the sum of

    @property
    def is_special(self) -> bool:
        """Return whether it needs more than every worker has, such as a GPU."""
        return any(n and name not in COMMON_RESOURCES for name, n in self.resources)

    def unpinned(self) -> "Shape":
        """Return the shape without what ties it to one node, which no other node could offer."""
        kept = (it for it in self.resources if is_declared(it[0]) or it[0].startswith(IMPLICIT))
        is_pinned = any(it.key == NODE_ID_LABEL for selector in self.selectors for it in selector)
        return Shape(tuple(kept), () if is_pinned else self.selectors, self.apart, self.packed)


def shape_of(resources: Resources) -> Shape:
    return Shape(tuple(sorted(resources.items())))


class Counted(msgspec.Struct, frozen=True):
    shape: Shape
    count: int


class Gang(msgspec.Struct, frozen=True):
    """A placement group that waits. It is placed whole or not at all."""

    name: str
    bundles: tuple[Counted, ...]


class RayNode(msgspec.Struct, frozen=True, gc=False):
    """A node of Ray. A hold is our tiny placement group, which keeps a draining raylet alive."""

    id: str  # in hex
    pod: str  # empty if it was started without RAY_CLOUD_INSTANCE_ID
    status: Literal["idle", "busy", "draining", "dead"]  # a hold alone makes it busy
    total: Resources = {}
    free: Resources = {}  # may leave out what is used up
    labels: dict[str, str] = {}
    idle_for: float = 0.0
    ip: str = ""
    working: bool = False  # it has tasks, actors or bundles other than a hold
    has_objects: bool = False
    held: bool = False

    @property
    def used(self) -> Resources:
        """Return the resources in use that another worker of its group would have too."""
        used = {name: round(n - self.free.get(name, 0.0), 4) for name, n in self.total.items()}
        return {name: amount for name, amount in used.items() if amount > 0 and is_declared(name)}


class RayState(msgspec.Struct, frozen=True):
    nodes: tuple[RayNode, ...] = ()
    tasks: tuple[Counted, ...] = ()  # tasks and actors that wait, as of a second or two ago
    gangs: tuple[Gang, ...] = ()
    requested: tuple[Counted, ...] = ()  # by `request_resources`
    holds: frozenset[str] = frozenset()  # ids of the nodes that a hold is on, or waits for
    understood: bool = True  # False if a request has a field that we do not know


class TaskRun(msgspec.Struct, frozen=True):
    """A task that has started on a node, from Ray's task events."""

    id: str
    node_id: str
    name: str
    resources: Resources
    started_at: float
    ended_at: float | None = None
