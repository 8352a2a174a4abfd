"""What each group with `optimize` has for Serve's replicas: a price, room and free pods."""

import math
from collections.abc import Iterator, Sequence

from kuberay_provider.model.libraries import is_replica
from kuberay_provider.model.ray_state import Shape
from kuberay_provider.policy.demand.values import Demand
from kuberay_provider.policy.packing.best_first import rays_rank
from kuberay_provider.policy.packing.bins import SLACK, Bin, Want
from kuberay_provider.policy.packing.packer import Bins, Packer
from kuberay_provider.policy.packing.supply import offer_of
from kuberay_provider.policy.replicas import Replica
from kuberay_provider.policy.survey import Survey


class Capacity:
    def __init__(self, survey: Survey) -> None:
        self._survey, fleet = survey, survey.fleet
        groups = {name: survey.facts.groups[name] for name in survey.optimized}
        self.prices = {name: group.settings.price for name, group in groups.items()}
        self._offers = {name: offer_of(group, survey) for name, group in groups.items()}
        self._pods: dict[object, int] = {}
        wants = {it: Want(Demand(it, 1, "task"), 1) for it in fleet.shapes.values() if it.resources}
        self._rooms = {  # by group and shape, the replicas that a new worker holds
            name: {shape: want.room_in(offer) for shape, want in wants.items()}
            for name, offer in self._offers.items()
        }
        self.cheaper_than = {n: [it for it in groups if self._is_cheaper(it, n)] for n in groups}
        replicas = (each for name in groups for each in survey.replicas[name])
        self.staying = [it for it in replicas if it.nodes and it.serves and not it.terminating]
        self.vacant = [each for each in self.staying if not _has_lasting_work(each)]
        # A spot group that has just lost all its workers is full. The operator tries it anyway.
        full = {loss.group for loss in survey.losses.values()}.intersection(fleet.spot)
        full -= {each.group.name for each in self.staying}
        self.sound = [name for name in groups if survey.can_grow(name) and name not in full]
        self._delays = {name: sorted(self._delays_in(name)) for name in groups}
        self._delays |= {name: list(filter(math.isfinite, self._delays[name])) for name in full}
        self.free: dict[str, float] = {name: len(it) for name, it in self._delays.items()}

    def assign(self, deployment: str) -> bool:
        """Count a waiting replica where it will go. Return whether a pod is there for it."""
        fleet, free = self._survey.fleet, self.free
        shape, placed = fleet.shapes.get(deployment, Shape(())), fleet.placed[deployment]
        rooms = {name: n for name, it in self._rooms.items() if (n := it.get(shape, 1))}
        # Serve takes the first pod that joins. Equal groups share the new ones evenly.
        there = [
            (self._delays[name][-math.ceil(free[name] - SLACK)], name)
            for name in rooms
            if free[name] > SLACK
        ]
        new = (
            ((self.prices[name] or 0.0) / room, placed[name], name)
            for name, room in rooms.items()
            if name in self.sound and fleet.has_room([deployment], "", name)
        )
        if name := (min(there) if there else min(new, default=("",)))[-1]:
            placed[name] += 1
            free[name] -= 1 / rooms[name]
        return bool(there)

    def pods_for(self, demands: Sequence[Demand], group: str) -> int:
        """Return how many of a group's workers would hold the demand, or 0 if none would."""
        if (key := (group, *demands)) not in self._pods:
            pods = self._offers[group].times(most := sum(each.count for each in demands))
            self._pods[key] = self.has_room(demands, [pods]) * (most - pods.count)
        return self._pods[key]

    def has_room(self, demands: Sequence[Demand], bins: Sequence[Bin]) -> bool:
        """Return whether the packer of launches finds room for all the demand in these bins."""
        return Packer([Bins(bins)], self._survey.room, rays_rank(True)).place(demands)

    def _is_cheaper(self, group: str, than: str) -> bool:
        """Return whether a group asks less for a worker, or for the room of some replica."""
        price, other = self.prices[group], self.prices[than]
        if price is None or other is None:
            return False
        ours, theirs = self._rooms[group], self._rooms[than].items()
        return price < other or any(price * n < other * ours[shape] for shape, n in theirs if n)

    def _delays_in(self, name: str) -> Iterator[float]:
        """Yield the seconds until each of a group's pods that has no work can take a replica."""
        # The packer sees no room beside a replica that stops, and would launch in a dearer group.
        empty = (each for each in self.vacant if not any(map(is_replica, each.work)))
        yield from (0.0 for each in empty if each.group.name == name)
        for each in self._survey.replicas[name]:
            if each.is_pending and not self._survey.failed_hosts(each):
                yield self._survey.time_to_join(each.hosts[0])
        yield from [math.inf] * self._survey.facts.groups[name].owed


def _has_lasting_work(replica: Replica) -> bool:
    """Return whether it has work that takes room and is not about to stop."""
    if not replica.work:
        return replica.working
    return any(each.shape.resources and each.phase != "stopping" for each in replica.work)
