"""Groups that offer the same kinds of resource form a pool, and are sized together."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from kuberay_provider.model.ray_state import RayNode, Shape
from kuberay_provider.policy.facts import Facts, GroupFacts
from kuberay_provider.policy.forecast.parameters import MODES, TUNED
from kuberay_provider.policy.packing.bins import SLACK, label_rank
from kuberay_provider.policy.state.starts import Starts

ByGroup = Mapping[str, Starts]
Kinds = frozenset[str]  # of resource, by which a pool is known
_MEMORY = ("memory", "object_store_memory")


class Pool:
    def __init__(
        self, groups: list[GroupFacts], earlier: list["Pool"], starts: ByGroup, usual: Shape | None
    ) -> None:
        """Size the groups by the `usual` work. Work that fits an `earlier` pool goes there."""
        self.kinds, self._earlier = kinds_of(groups[0]), earlier
        asked = [it for it in usual.resources if it[0] in self.kinds and it[1]] if usual else []
        needs = asked or [(name, groups[0].resources[name]) for name in self.kinds]
        room = {it.name: min(it.resources[name] / n for name, n in needs) for it in groups}
        self.sizes = {name: each / min(room.values()) for name, each in room.items()}  # of one pod
        order = {it.name: (self.unit_price(it), self.sizes[it.name], -it.priority) for it in groups}
        self.groups = sorted(groups, key=lambda group: order[group.name])
        self.starts = {it.name: starts[it.name] for it in self.groups}
        self.task_share = min((usual and self.share(usual)) or 1.0, 1.0)
        self.residue = TUNED.residue * self.task_share
        self.least = sum(self.sizes[it.name] * it.spec.clamp(0) for it in groups)
        self.most = sum(self.sizes[it.name] * it.spec.max_replicas for it in groups)
        self.idle_timeout = min(it.idle_timeout for it in groups)
        self.rays_timeout = self.idle_timeout + TUNED.rays_delay_s
        self.mode = max(MODES[it.settings.optimize] for it in groups)

    def share(self, shape: Shape) -> float:
        """Return the room that a shape takes in the first group it fits, or 0 if it is not ours."""
        shares = (self.sizes[it.name] / n for it in self.groups if (n := copies_in(it, shape)))
        return 0.0 if any(pool.share(shape) for pool in self._earlier) else next(shares, 0.0)

    def fullness(self, node: RayNode) -> float:
        """Return the largest share that is in use of any of a node's resources."""
        total, free = node.total, node.free
        left = [free.get(it, 0) / total[it] for it in (*self.kinds, "memory") if total.get(it)]
        return round(1 - min(left or [1]), 6)  # Rounding hides the one byte of a hold.

    def has_rival(self, group: GroupFacts) -> bool:
        """Return whether Ray would as soon launch in this group, which `optimize` does not size."""
        return not is_optimized(group) and len(kinds_of(group)) <= len(self.kinds)

    def unit_price(self, group: GroupFacts) -> float:
        price = group.settings.price
        return math.inf if price is None else round(price / self.sizes[group.name], 9)


def pools_of(facts: Facts, starts: ByGroup, usual: Mapping[Kinds, Shape | None]) -> list[Pool]:
    """Return the pools, those with fewer kinds first, since Ray keeps plain work off GPUs."""
    members, pools = defaultdict[Kinds, list[GroupFacts]](list), list[Pool]()
    for group in filter(is_optimized, facts.groups.values()):
        members[kinds_of(group)].append(group)
    for kinds in sorted(filter(None, members), key=len):
        pools.append(Pool(members[kinds], pools.copy(), starts, usual.get(kinds)))
    return pools


def is_optimized(group: GroupFacts) -> bool:
    return group.settings.optimize in MODES and group.spec.hosts == 1 and not group.removed


def kinds_of(group: GroupFacts) -> Kinds:
    return frozenset(name for name, n in group.resources.items() if n > 0 and name not in _MEMORY)


def copies_in(group: GroupFacts, shape: Shape) -> int:
    """Return how many of a shape an empty worker of the group can hold."""
    if shape.selectors and not label_rank(shape, group.labels):
        return 0
    copies = (int(group.resources.get(name, 0) / n + SLACK) for name, n in shape.resources if n > 0)
    return min(min(copies, default=0), 1) if shape.apart else min(copies, default=0)


def fits_all(group: GroupFacts, shapes: Iterable[Shape]) -> bool:
    return all(copies_in(group, shape) for shape in shapes)
