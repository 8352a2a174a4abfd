"""Chooses the workers whose Serve replicas move, and where new replicas and spares may go.

Serve decides where a replica lands. We only choose which workers exist, and which are drained. A
worker that runs nothing but Serve is drained if the packer finds that its replicas

spread   are too many for their spot group, and fit another group;
dearer   fit on new workers that cost less, which start first;
surplus  fit on the other busy workers, with room to grow. One goes at a time, after a calm spell.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from kuberay_provider.model.libraries import is_replica
from kuberay_provider.model.ray_state import is_declared
from kuberay_provider.model.work import OnDrain, Work
from kuberay_provider.policy.demand.values import Demand
from kuberay_provider.policy.disruption.candidates import Candidate, Rule
from kuberay_provider.policy.facts import State
from kuberay_provider.policy.packing.bins import SLACK, Bin, Kind, Source, fits
from kuberay_provider.policy.replicas import Replica
from kuberay_provider.policy.serving.capacity import Capacity
from kuberay_provider.policy.serving.fleet import REMEMBERED_S
from kuberay_provider.policy.survey import Survey

# Spares for each unspread replica, times the share of the last day spent replacing lost workers.
_SPARES_WEIGHT = {"cost": 0, "balanced": 20, "latency": 100}
_MOST_TRIED = 8
_YOUNG_FOR_ONE_MORE = 6  # Packing leaves room for one more replica for each so many young ones.
_MOVE = Rule.ONCE_REPLACED
_RELEASED = "optimize finds that Serve has scaled down"


class ServePlan:
    def __init__(self, survey: Survey) -> None:
        self._survey, self._fleet, fleet = survey, survey.fleet, survey.fleet
        self.candidates: list[Candidate] = []
        self.limits: dict[str, int] = {}  # the pods that new replicas may add to each spot group
        self.spares: list[Demand] = []
        self.probes: set[str] = set()  # one pod of each full spot group, which waits for a machine
        self.released: set[str] = set()  # the workers that Serve has left, and that go at once
        if not fleet.sizes:
            return
        self._capacity = capacity = Capacity(survey)
        have_pods = [capacity.assign(deployment) for deployment in fleet.unplaced.elements()]
        if have_pods:
            self.limits = {name: math.ceil(-capacity.free[name] - SLACK) for name in fleet.spot}
        is_calm = all(have_pods) and not (survey.is_settling or survey.losses)
        if not survey.losses:  # The replacements of lost replicas will end that overload.
            self._run_ahead_of_serve()
        self._keep_probes(needs_spares=self._add_spares())
        if not survey.facts.requested:  # It would have each drained worker replaced.
            self._choose_moves(is_calm)
        # Serve has waited before it scaled down, and what still runs could take a rebound.
        if is_calm and not self.candidates and 2 * len(capacity.vacant) <= len(capacity.staying):
            for it in (each for each in capacity.vacant if each.name in fleet.homes):
                if not it.busy and it.group.settings.optimize != "latency":
                    self.released.add(it.name)
                    self.candidates.append(Candidate(it, "surplus", _RELEASED, Rule.IF_UNNEEDED))

    def _add_spares(self) -> bool:
        """Keep workers ready in other spot groups for lone replicas. Return if any is wanted."""
        fleet, survey = self._fleet, self._survey
        risk, is_wanted = len(survey.outages) * survey.start_time / REMEMBERED_S, False
        for name in fleet.spot:
            share = min(risk * _SPARES_WEIGHT[survey.facts.groups[name].settings.optimize], 1)
            alone = (d for d, it in fleet.placed.items() if it[name] and fleet.sizes[d] == 1)
            others = tuple(it for it in fleet.spot if it in self._capacity.sound and it != name)
            for shape, count in Counter(map(fleet.shapes.get, alone if share else ())).items():
                is_wanted, spares = True, math.ceil(count * share)
                if shape and others:
                    self.spares.append(Demand(shape, spares, "spare", groups=others))
        return is_wanted

    def _keep_probes(self, needs_spares: bool) -> None:
        """Keep a pod waiting in each full group that is wanted, or it is tried without end."""
        fleet, survey, capacity = self._fleet, self._survey, self._capacity
        in_use = {name for each in fleet.placed.values() for name in +each}
        in_use.update(name for name, pods in capacity.free.items() if pods > 0)
        wanted = {it for name in in_use for it in capacity.cheaper_than.get(name, ())}
        wants_all = needs_spares or any(fleet.exposed(fleet.sizes, name) for name in fleet.spot)
        for name in survey.failures.keys() & fleet.spot:
            blocked = (it for it in survey.starts[name].clocks if it in survey.failures[name].slow)
            self.probes.update(islice(blocked, wants_all or name in wanted))

    def _run_ahead_of_serve(self) -> None:
        """Ask for workers while Serve is in its upscale delay, if requests are already queuing."""
        facts, fleet, optimized = self._survey.facts, self._fleet, self._survey.optimized
        groups = [it for it in optimized if facts.groups[it].settings.optimize != "cost"]
        for deployment, wanted in facts.overloaded.items() if groups else ():
            # Ray's demand may have replicas that its tables do not show as waiting.
            shape = fleet.shapes.get(deployment)
            asked = sum(each.count for each in facts.tasks if each.shape == shape)
            missing = wanted - fleet.sizes[deployment] - max(asked - fleet.unplaced[deployment], 0)
            if missing > 0 and shape:
                self.spares.append(Demand(shape, missing, "spare", groups=tuple(groups)))

    def _choose_moves(self, is_calm: bool) -> None:
        survey, under_way, movable = self._survey, self._survey.memory.retirements, []
        spare = Counter(each.group.name for each in self._capacity.staying)
        spare.subtract(survey.floors)
        for each in self._capacity.staying:
            if _could_move(each, each.name in under_way):
                movable.append(each)
            elif each.is_inspected and _demands([each]):
                survey.inspect(each)  # Or what was found would be forgotten at once.
        movable.sort(key=lambda it: (it.name not in under_way, -_price(it), it.load, it.name))
        batches: dict[str, list[Replica]] = {}  # Small workers may only together fill a large one.
        for worker in movable:
            name, is_new = worker.group.name, worker.name not in under_way
            if spare[name] > len(batch := batches.setdefault(name, [])) and (is_calm or not is_new):
                batch.append(worker)
                if self._move_to_another_group(batch, is_new):
                    spare[name] -= len(batches.pop(name))
                del batch[:-_MOST_TRIED]
        moving = {each.replica.name for each in self.candidates}
        rest = [it for it in movable if it.name not in moving and spare[it.group.name] > 0]
        replicas = (each for group in survey.replicas.values() for each in group if each.nodes)
        is_leaving = any(State.DRAINING in each.states for each in replicas)
        if rest and not (moving or is_leaving):
            self._pack(rest[:_MOST_TRIED])

    def _move_to_another_group(self, batch: Sequence[Replica], is_new: bool) -> bool:
        """Move these workers' replicas together, if that spreads them or costs less."""
        fleet, source, price = self._fleet, batch[0].group.name, _price(batch[0])
        deployments = [work.deployment for it in batch for work in it.work if is_replica(work)]
        exposed, bill = fleet.exposed(deployments, source), price * len(batch) - SLACK
        capacity, options = self._capacity, []
        better = capacity.prices.keys() - exposed if exposed else capacity.cheaper_than[source]
        # While Serve scales down, replicas move only to workers that it has left.
        may_launch = not is_new or fleet.shrinking.isdisjoint(deployments)
        for name in better:
            is_open = (may_launch and name in capacity.sound) or capacity.free[name] > 0
            if is_open and fleet.has_room(deployments, source, name):
                pods = capacity.pods_for(_demands(batch), name)
                cost = pods * (capacity.prices[name] or 0.0)
                if pods and (exposed or cost < bill):
                    share = sum(fleet.placed[each][name] for each in deployments)
                    options.append((cost, capacity.free[name] < pods, share, name, pods))
        # Serve prefers an empty worker, so none may be where the replicas should not go.
        elsewhere = (each for each in capacity.vacant if each.group.name not in better)
        if not options or (is_new and any(_would_take(it, _demands(batch)) for it in elsewhere)):
            return False
        *_, target, pods = min(options)
        cause, why = "dearer", f"optimize moves its work to the cheaper group {target}"
        if exposed:
            cause, why = "spread", f"optimize spreads its replicas to group {target}"
        self.candidates += (Candidate(it, cause, why, _MOVE, (target,)) for it in batch)
        capacity.free[target] -= pods
        # A probe that has just got a machine stays while these workers are inspected.
        self.probes.update(islice(self._survey.starts[target].clocks, is_new))
        for deployment in deployments:
            fleet.placed[deployment].update({source: -1, target: 1})
        return True

    def _pack(self, movable: Sequence[Replica]) -> None:
        survey, fleet, capacity = self._survey, self._fleet, self._capacity
        takers: dict[object, list[Replica]] = {}
        for worker in movable:
            demands, source = _demands([worker]), worker.group.name
            if (key := tuple(demands)) not in takers:
                takers[key] = [each for each in capacity.staying if _would_take(each, demands)]
            is_lured = any(_would_take(each, demands) for each in capacity.vacant)
            if is_lured or all(each is worker for each in takers[key]):
                continue
            deployments = [work.deployment for work in worker.work if is_replica(work)]
            into = tuple(it for it in capacity.prices if fleet.has_room(deployments, source, it))
            others = (it for it in takers[key] if it is not worker and it.group.name in into)
            more = ((it.shape, fleet.young[it.shape] // _YOUNG_FOR_ONE_MORE) for it in demands)
            growth = (Demand(shape, count, "spare") for shape, count in more if count)
            has_room = capacity.has_room([*demands, *growth], list(map(_bin_of, others)))
            if has_room and survey.timer.passed(survey.calm_since + worker.group.idle_timeout):
                why = "optimize finds that its replicas fit on the other workers"
                self.candidates.append(Candidate(worker, "surplus", why, _MOVE, into, "running"))
                if all(work.on_drain is not OnDrain.HARMED for work in worker.work):
                    return


def _price(replica: Replica) -> float:
    return (replica.group.settings.price or 0.0) * len(replica.hosts)


def _could_move(replica: Replica, is_under_way: bool) -> bool:
    """Return whether it has running replicas, and no other work that would keep it long."""
    work, is_pinned = replica.work, any(host.pod.keep for host in replica.hosts)
    if is_pinned or any(it.phase == "starting" for it in work) or not any(map(_needs_room, work)):
        return False
    if is_under_way:  # A task that has landed since then ends by itself.
        return all(it.deployment or it.on_drain is OnDrain.ENDS for it in work)
    serves = sum(n for it in work for name, n in it.shape.resources if is_declared(name))
    used = sum(n for node in replica.nodes for n in node.used.values())
    return replica.only_serves and used <= serves + 1e-3


def _demands(replicas: Sequence[Replica]) -> list[Demand]:
    shapes = [it.shape for each in replicas for it in each.work if _needs_room(it)]
    return [Demand(shape, shapes.count(shape), "replacement") for shape in dict.fromkeys(shapes)]


def _needs_room(work: Work) -> bool:
    return bool(work.deployment and work.phase == "running" and work.shape.resources)


def _bin_of(replica: Replica) -> Bin:
    node = replica.nodes[-1]
    return Bin(Kind(replica.group.name, Source.RUNNING, node.total, node.labels), node.free)


def _would_take(replica: Replica, demands: Sequence[Demand]) -> bool:
    return any(fits(each.shape, replica.nodes[-1].free) for each in demands)
