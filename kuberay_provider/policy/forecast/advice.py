"""What `optimize` tells a decision: tasks to launch nothing for, and pods to keep or launch."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Mapping

from kuberay_provider.model.explanation import UnmetDemand
from kuberay_provider.model.ray_state import Counted, Shape
from kuberay_provider.policy.demand.settling import Settling
from kuberay_provider.policy.demand.values import merged
from kuberay_provider.policy.facts import Facts, GroupFacts, State, Worker
from kuberay_provider.policy.forecast.law import Forecast
from kuberay_provider.policy.forecast.learning import learn
from kuberay_provider.policy.forecast.occupancy import Occupancy
from kuberay_provider.policy.forecast.pools import ByGroup, Pool, copies_in, fits_all, pools_of
from kuberay_provider.policy.limits.room import places_held
from kuberay_provider.policy.packing.bins import SLACK

Learning = Mapping[frozenset[str], Forecast]  # by a pool's kinds of resource
_SHORT_TASK_S = 60.0


class PoolAdvice:
    """Shares a pool's workers among the cheapest groups that suit its work."""

    def __init__(self, pool: Pool, known: Forecast, failing: Container[str], now: float) -> None:
        self.pool, self.known = pool, known
        self._has_short_tasks = known.tasks.drain_time <= max(known.start_time, _SHORT_TASK_S)
        able = (it for it in pool.groups if not (it.closed or it.backs_off(now)))
        self._sound = {group.name for group in able if group.name not in failing}
        # By group, the pods to keep and to launch, and the pending ones that nothing keeps.
        self.serving, self.starting = Counter[str](), Counter[str]()
        self.launch, self._spare = Counter[str](), Counter[str]()
        sizes, usual = pool.sizes, [known.usual] if known.usual else []
        suitable = [group for group in pool.groups if fits_all(group, usual)] or pool.groups
        if not self._has_short_tasks:  # One long task could take a larger worker, and keep it.
            suitable = [it for it in suitable if sizes[it.name] <= sizes[suitable[0].name]]
        loose = Counter({it.name: self._keep_fixed(it, suitable[0]) for it in pool.groups})
        keep, movable = max(known.keep, math.ceil(known.occupancy.use - SLACK)), Counter[str]()
        left = keep - sum(sizes[name] * count for name, count in self.serving.items())
        for supply, kept in ((loose, movable), (self._spare, self.starting)):
            for name in (group.name for group in suitable):
                kept[name] = min(supply[name], _pods(left, sizes[name]))
                supply[name], left = supply[name] - kept[name], left - kept[name] * sizes[name]
        self.serving.update(movable)
        self._grow(suitable, left - (keep - known.warm))
        # A cheaper worker is launched for each dearer one in steady use, which stays until it runs.
        steady = max(known.warm, -known.tasks.lows[0][1])
        for group in suitable:
            if (to_move := min(movable[group.name] * sizes[group.name], steady)) > 0:
                self._grow(self.cheaper_groups(group), to_move)
            steady -= self.serving[group.name] * sizes[group.name]

    def can_leave(self, worker: Worker) -> bool:
        """Return whether it is idle, or all that is known of its work says that it ends soon."""
        if worker.pod.keep or worker.state is State.IDLE:
            return not worker.pod.keep
        is_young = self._has_short_tasks and worker.nodes[-1].id not in self.known.tasks.old_on
        return is_young and all(each.kind == "task" for each in worker.work or ())

    def cheaper_groups(self, dear: GroupFacts) -> list[GroupFacts]:
        """Return the groups that cost less both per pod and per unit, and fit all recent work."""
        pool, price = self.pool, dear.settings.price or 0.0
        less = (it for it in pool.groups if pool.unit_price(it) < pool.unit_price(dear))
        cheaper = [group for group in less if (group.settings.price or 0.0) < price]
        shapes = {*self.known.shapes, *dict(self.known.tasks.latest)} if cheaper else ()
        return [group for group in cheaper if fits_all(group, shapes)]

    def _keep_fixed(self, group: GroupFacts, first: GroupFacts) -> int:
        """Keep a group's workers that cannot leave, and return how many others it has."""
        if not (group.workers or group.owed):
            return 0
        name, known = group.name, self.known
        # Ray's idle timeout holds for work that the forecast does not cover.
        unusual = (each for each in set(known.shapes) if not copies_in(first, each))
        is_foreseen = known.replays.levels[1:] and not any(copies_in(group, it) for it in unusual)
        serving = [each for each in group.workers if each.serves and each.nodes]
        due = (it for it in serving if is_foreseen or it.nodes[-1].idle_for >= group.idle_timeout)
        loose = min(sum(map(self.can_leave, due)), max(len(serving) - group.spec.min_replicas, 0))
        self.serving[name] = len(serving) - loose
        if name in self._sound:
            self._spare[name] = group.owed + sum(it.state is State.PENDING for it in group.workers)
        return loose

    def _grow(self, groups: Iterable[GroupFacts], workers: float) -> None:
        for group in (each for each in groups if workers > 0 and each.name in self._sound):
            name, size = group.name, self.pool.sizes[group.name]
            coming = min(_pods(workers, size), self._spare[name])
            room = group.spec.max_replicas - places_held(group) - self.launch[name]
            launched = max(min(_pods(workers, size) - coming, room), 0)
            self._spare[name] -= coming
            self.starting[name] += coming
            self.launch[name] += launched
            workers -= (coming + launched) * size


class Advice:
    def __init__(
        self, facts: Facts, last: Learning, starts: ByGroup, new: Settling, failing: Container[str]
    ) -> None:
        self._pools: list[PoolAdvice] = []
        self.waiting: list[UnmetDemand] = []  # the tasks that nothing is launched for, and why
        tasks = Counter({each.shape: each.count for each in merged(facts.tasks, "task")})
        bundles = (each for gang in facts.gangs for each in gang.bundles)
        demand = merged((*facts.tasks, *bundles), "task")
        for pool in pools_of(facts, starts, {kinds: each.usual for kinds, each in last.items()}):
            real = Occupancy({each.shape: each.count for each in demand if pool.share(each.shape)})
            real.measure(pool, new, facts.now)
            known = learn(last.get(pool.kinds), pool, facts, real)
            self._pools.append(PoolAdvice(pool, known, failing, facts.now))
            self._hold_back(tasks, pool, known, facts)
        self.tasks_to_launch_for = [Counted(shape, count) for shape, count in tasks.items()]
        self.learning = {each.pool.kinds: each.known for each in self._pools}
        self.by_group = {name: each for each in self._pools for name in each.pool.sizes}
        self.until = min((each.known.until for each in self._pools), default=math.inf)

    def launches(self, for_demand: Counter[str]) -> Counter[str]:
        """Return the warm workers to launch. Those launched for waiting work will be warm too."""
        quiet = (it for it in self._pools if not any(for_demand[name] for name in it.pool.sizes))
        return sum((each.launch for each in quiet), Counter())

    def _hold_back(self, tasks: Counter[Shape], pool: Pool, known: Forecast, facts: Facts) -> None:
        """Take out the share of the backlog that no further worker is worth its price for."""
        # What a pool has no room for may still get workers in another.
        room = pool.most - known.occupancy.serving
        if not (backlog := known.backlog) or 0 < room <= known.for_backlog:
            return
        useful = known.for_backlog or float(not backlog.turning)
        share = max(backlog.size - useful, 0.0) / (backlog.size + known.occupancy.free)
        why = (
            f"such tasks run for {backlog.task_time:.3g} s and a new worker takes "
            f"{known.start_time:.0f} s to start, so the workers that run"
            f"{' or are on their way' if useful else ''} will take them"
        )
        rivals = [it for it in facts.groups.values() if it.spec.max_replicas and pool.has_rival(it)]
        for shape in known.occupancy.shapes.keys() & dict(known.tasks.latest).keys():
            count, resources = int(tasks[shape] * share + SLACK), dict(shape.resources)
            if count and not any(copies_in(group, shape) for group in rivals):
                tasks[shape] -= count
                self.waiting.append(UnmetDemand(resources, count, "optimize", why, (*pool.sizes,)))


def _pods(workers: float, size: float) -> int:
    """Round, so that a large pod is not kept for a small remainder."""
    return max(math.floor(workers / size + 0.5), 0)
