"""The only place that refuses a removal. Each refusal says why.

`Admission` asks what is known before demand is placed: pins, pauses, the budget, and work that a
drain would harm. `Release` asks what is known after: who is needed, and whether the work has
somewhere to go. The v1 sidecar, where Ray places the demand, asks `protected`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

from kuberay_provider.model.annotations import DEFAULT_BUDGET, GroupSettings
from kuberay_provider.model.explanation import Stay
from kuberay_provider.model.pod import HEAD, KEEP_ANNOTATION, Pod
from kuberay_provider.model.raycluster import Group, RayCluster
from kuberay_provider.policy.disruption import unneeded, what_if
from kuberay_provider.policy.disruption.candidates import Candidate, Rule
from kuberay_provider.policy.facts import Facts, GroupFacts, State
from kuberay_provider.policy.needs import Needs
from kuberay_provider.policy.replicas import Replica
from kuberay_provider.policy.state.starts import NOT_JOINED, crash_loop, is_about_to_join
from kuberay_provider.policy.survey import Survey
from kuberay_provider.replicas.census import replicas_of, workers_by_group

INSPECTING = Stay("inspecting", "what runs there has yet to be read")
BESIDE_BUSY = Stay("busy", "another host of its replica is busy")
_BUSY = Stay("busy", "work has just landed on it")
_NO_ROOM = "there is no room for a replacement"
_MAKE_ROOM = "Raise maxReplicas or the limit, or set drain-timeout"
_BETWEEN_TASKS_S = 10.0
_NEEDED = {
    "demand": Stay("demand", "work that waits, or that may have to move, is to use it"),
    "probe": Stay("optimize", "it waits for a spot machine, which Serve's replicas could move to"),
    "request_resources": Stay("request_resources", "request_resources needs it"),
    "headroom": Stay("headroom", "it is kept free as headroom"),
}


def pinned(pods: Iterable[Pod], group: Group, settings: GroupSettings, halted: bool) -> Stay | None:
    """Return why a replica may not be removed for any reason of ours, if there is such a pin."""
    if halted or group.suspended:
        return Stay("paused", "the group or the RayCluster is suspended")
    if settings.scale_down_paused:
        return Stay("paused", "scale-down is paused by an annotation")
    if any(pod.keep for pod in pods):
        return Stay("pinned", f"the annotation {KEEP_ANNOTATION} keeps it")
    return None


def protected(
    live: Mapping[str, Pod],
    cluster: RayCluster,
    settings: Mapping[str, GroupSettings],
    busy: set[str],
) -> set[str]:
    """Return the pods that Ray's v1 autoscaler must keep: pinned, not ours, or by a busy host."""
    names = {name for name, pod in live.items() if pod.kind == HEAD}
    for name, pods in workers_by_group(live.values()).items():
        if (group := cluster.groups.get(name)) is None:
            names.update(pods)
            continue
        for hosts in replicas_of(pods.values(), group):
            beside_busy = group.hosts > 1 and any(pod.name in busy for pod in hosts)
            if beside_busy or pinned(hosts, group, settings[name], cluster.halted):
                names.update(pod.name for pod in hosts)
    return names


def in_whole_numbers(loose: int, group: Group) -> int:
    """Round down to whole replicas, or the operator would remake hosts that have no label."""
    return loose - loose % group.hosts


def pin_of(replica: Replica, facts: Facts) -> Stay | None:
    group = replica.group
    return pinned((host.pod for host in replica.hosts), group.spec, group.settings, facts.halted)


class Admission:
    """Admits one group's candidates, in the order of their reasons."""

    def __init__(self, group: GroupFacts, survey: Survey) -> None:
        self._survey = survey
        self._budget = group.settings.disruption_budget.of(len(survey.replicas[group.name]))
        self._retiring = 0

    def refusal(self, candidate: Candidate) -> Stay | None:
        replica, rule = candidate.replica, candidate.rule
        stay = None if rule is Rule.UNDER_WAY else self._refusal(candidate)
        if stay is None or stay is INSPECTING:
            self._retiring += rule is not Rule.IF_UNNEEDED and bool(replica.nodes)
        return stay

    def _refusal(self, candidate: Candidate) -> Stay | None:
        replica, facts = candidate.replica, self._survey.facts
        if stay := pin_of(replica, facts):
            return stay
        if not facts.writes_work and replica.nodes:
            return Stay("writes-failing", "patches fail, so a drained worker could not be replaced")
        if candidate.rule is Rule.IF_NOT_BUSY and replica.busy:
            return BESIDE_BUSY
        if candidate.rule is Rule.IF_UNNEEDED and replica.work:
            self._survey.inspect(replica)
            work = replica.work[0]
            return Stay("owner", f"{work} {work.caution}") if work.kind == "owner" else _BUSY
        if candidate.rule is Rule.ONCE_REPLACED and replica.nodes:
            return self._drain_refusal(candidate)
        return None

    def _drain_refusal(self, candidate: Candidate) -> Stay | None:
        """Ask the tables first and the budget next, so that few raylets have to be asked."""
        replica, survey = candidate.replica, self._survey
        survey.lists_work |= replica.working
        stay = None if candidate.is_overruled else what_if.harm(candidate)
        # A Serve replica's move takes nothing away at any time, so only a user's budget binds it.
        is_default = replica.group.settings.disruption_budget is DEFAULT_BUDGET
        is_free = is_default and candidate.is_our_own and candidate.replaced
        if not (stay or is_free) and self._retiring >= self._budget:
            return Stay("budget", f"the disruption-budget is {self._budget} replica(s) at once")
        if replica.is_inspected or not stay:
            survey.inspect(replica)
        return stay or (None if replica.is_inspected or replica.can_just_stop else INSPECTING)


class Release:
    """Releases one group's admitted candidates, once demand has been placed."""

    def __init__(
        self, group: GroupFacts, survey: Survey, needs: Needs, successors: what_if.Successors
    ) -> None:
        self._group, self._survey, self._needs, self._successors = group, survey, needs, successors
        self._floor, self._going = survey.floors[group.name], successors.going
        self.gone: Counter[bool] = Counter()  # pods, by whether they had joined
        self.without_room: set[str] = set()  # replicas that go before their replacement starts
        self.stuck: set[str] = set()  # replicas that cannot go until there is more room

    def refusal(self, candidate: Candidate, replaced: bool) -> Stay | None:
        if candidate.rule is Rule.IF_UNNEEDED:
            return self._needed(candidate)
        if candidate.rule is Rule.ONCE_REPLACED and candidate.replica.nodes:
            # Other work may take the room of a Serve replica, so its place is never taken as given.
            asks = not replaced or (candidate.replaced and what_if.moving_demand(candidate))
            if stay := (asks and self._unreplaced(candidate)) or self._dead_end(candidate):
                return stay
            self._going[candidate.replica.name] = self._group.name
        return None

    def need_of(self, replica: Replica, *, wishes: bool = True) -> Stay | None:
        """Return what keeps a replica that has no work, if anything does."""
        needs, name = self._needs, self._group.name
        if (needer := needs.needer(replica.pods)) and (wishes or needer == "demand"):
            return _NEEDED[needer]
        joined = len(replica.hosts) - replica.states.count(State.PENDING)
        if needs.staying[name] - self.gone.total() - len(replica.hosts) < self._floor or (
            replica.serves and needs.serving[name] - self.gone[True] - joined < self._floor
        ):
            return Stay("minReplicas", f"minReplicas is {self._group.spec.min_replicas}")
        return self._kept_warm(replica, bool(joined)) if wishes else None

    def _kept_warm(self, replica: Replica, joined: bool) -> Stay | None:
        needs, name, unclaimed = self._needs, self._group.name, self._survey.unclaimed.pods
        advice = self._survey.advice.by_group.get(name)
        if advice is None or replica.name in needs.choice.serve.released:
            return None
        if unclaimed.issuperset(replica.pods) and not advice.known.warm:
            return None  # The CPU tasks that passed through it are no reason to keep it.
        there = needs.serving[name] if joined else needs.staying[name] - needs.serving[name]
        kept = (advice.serving if joined else advice.starting)[name]
        if there - self.gone[joined] > kept:
            return None
        return Stay("optimize", f"optimize keeps it for {advice.known.why}")

    def keeps_failing_pods(self) -> bool:
        """Return whether demand still waits that the group's failing pods might yet run."""
        name, failure = self._group.name, self._survey.failures.get(self._group.name)
        if failure is None:
            return False
        slow_and_wanted = bool(failure.slow) and name in self._needs.groups_wanted
        return slow_and_wanted or name in self._needs.failing_groups_in_use

    def _needed(self, candidate: Candidate) -> Stay | None:
        replica, name = candidate.replica, self._group.name
        if candidate.cause == unneeded.FAILED and self.keeps_failing_pods():
            return _NEEDED["demand"]
        if not self._survey.facts.understood and name in self._needs.groups_wanted:
            # Ray's scheduler may have launched it, for reasons of its own.
            return _NEEDED["demand"]
        if replica.is_pending and self._survey.is_settling:  # The demand may be counted short.
            return _NEEDED["demand"]
        if stay := self.need_of(replica, wishes=candidate.cause != "limit"):
            return stay
        clocks, timer = self._survey.starts[name], self._survey.timer
        if any(is_about_to_join(clocks, host.pod, timer) for host in replica.hosts):
            return Stay("idle-timeout", "it is about to join Ray, and could take a task as it goes")
        self.gone.update(state is not State.PENDING for state in replica.states)
        return None

    def _unreplaced(self, candidate: Candidate) -> Stay | None:
        group, needs, name = self._group, self._needs, self._group.name
        places = needs.places_of_work.get(candidate.replica.name, ())
        work_has_a_place = all(each.runs for each in places)
        starts = self._survey.starts[name]
        is_starting = bool(starts.clocks or group.owed or needs.room.launched[name])
        if work_has_a_place and not (
            needs.serving[name] < self._floor
            or needs.request_waits_in
            or name in needs.short_of_headroom
            or (candidate.unproven and is_starting)
        ):
            return self._between_tasks(candidate.replica) if candidate.unproven else None
        if is_starting or any(each.kind and not each.runs for each in places):
            return self._not_started
        if group.closed:
            return Stay("replacement", f"no replacement can start: {group.closed.message}")
        if needs.room.left(name):
            waits_elsewhere = needs.request_waits_in - {""}
            if work_has_a_place and not waits_elsewhere:
                return None
            return Stay("replacement", "its work has nowhere to go yet")
        return self._without_room(candidate, work_has_a_place)

    def _without_room(self, candidate: Candidate, work_has_a_place: bool) -> Stay | None:
        """Let a replica go before its replacement starts, if its work can bear the gap."""
        group, name = self._group, candidate.replica.name
        if group.name not in candidate.into or candidate.is_our_own:
            return Stay("replacement", _NO_ROOM)
        if not self._goes_alone(name) or group.named or group.ending:
            return Stay("replacement", f"{_NO_ROOM}, so one goes at a time")
        if work_has_a_place:
            return None
        if not candidate.is_overruled and (work := self._successors.only_copy(candidate)):
            self.stuck.add(name)
            outage = f"deployment {work.deployment} has no replica to spare"
            return Stay("replacement", f"{_NO_ROOM}, and {outage}. {_MAKE_ROOM}")
        self.without_room.add(name)
        return None

    def _goes_alone(self, name: str) -> bool:
        return all(it == name or group != self._group.name for it, group in self._going.items())

    def _dead_end(self, candidate: Candidate) -> Stay | None:
        """Refuse a drain after which the job's next tasks would have no worker."""
        if not self._successors.are_needed(candidate):
            return None
        if (others := self._successors.of(candidate)) is None:
            return INSPECTING
        name, left = candidate.replica.name, {each.name for each in others} - self._going.keys()
        if left - self._needs.choice.leaving or (left and self._goes_alone(name)):
            return None
        self.stuck.add(name)
        stalls = "its job's next tasks would have no other worker, so it goes once it is idle"
        return Stay("replacement", f"{stalls}. {_MAKE_ROOM}")

    @cached_property
    def _not_started(self) -> Stay:
        group = self._group
        pods = (worker.pod for worker in group.workers if worker.state is State.PENDING)
        waits = (pod.wait or NOT_JOINED for pod in pods)
        wait = crash_loop(self._survey.starts[group.name], group) or next(waits, group.missing)
        cause = f" ({wait})" if wait else ""
        return Stay("replacement", f"its replacement has yet to start{cause}")

    def _between_tasks(self, replica: Replica) -> Stay | None:
        """Keep a recently used worker until the new template has started once."""
        last_used = self._survey.facts.now - min(node.idle_for for node in replica.nodes)
        if replica.busy or any(node.held for node in replica.nodes):
            return None
        if self._survey.timer.passed(last_used + _BETWEEN_TASKS_S):
            return None
        return Stay("replacement", "it was in use just now, and no new worker has started yet")
