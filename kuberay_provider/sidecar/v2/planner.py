"""Stands between Ray's reconciler and Ray's scheduler for one pass.

The reconciler gets launches only. What Ray would remove is kept here, because a removal must be
checked for whole replicas and drained before Ray's records may change.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ray.autoscaler.v2.scheduler import IResourceScheduler, SchedulingReply, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated.instance_manager_pb2 import Instance, LaunchRequest, TerminationRequest

from kuberay_provider.node_types import is_conservative
from kuberay_provider.objects.pod import Pod, Wait
from kuberay_provider.scaling import conservative
from kuberay_provider.scaling.census import whole_replicas
from kuberay_provider.scaling.fallback import is_blocked
from kuberay_provider.scaling.removal import unneeded_replicas
from kuberay_provider.scaling.waiting import why_never_created
from kuberay_provider.sidecar.nodes import RayNodes
from kuberay_provider.sidecar.v2.trials import Trial, Trials
from kuberay_provider.view import View

PODLESS = (Instance.QUEUED, Instance.REQUESTED)


@dataclass(frozen=True)
class Withdrawal:
    """A group's failed capacity, which others can do without."""

    group: str
    wait: Wait
    replicas: list[list[Pod]]
    missing_pods: bool  # also those that were never created


@dataclass
class Outcome:
    request: SchedulingRequest
    reply: SchedulingReply  # as the reconciler got it
    trial: Trial  # what stays unmet once every pending pod has started
    idle: set[str] = field(default_factory=set)  # pods past their idle timeout
    excess: set[str] = field(default_factory=set)  # pods above a lowered maximum
    spare: set[str] = field(default_factory=set)  # pending pods that nothing needs
    cancelled: set[str] = field(default_factory=set)  # requests that are unneeded or unanswerable
    withdrawal: Withdrawal | None = None
    needs_listing: bool = False


class Planner(IResourceScheduler):  # type: ignore[misc]
    outcome: Outcome

    def __init__(
        self,
        view: View,
        nodes: RayNodes,
        protected: set[str],
        dead: set[str],
        failed: Mapping[str, list[Pod]],
    ) -> None:
        self._view, self._nodes, self._protected, self._failed = view, nodes, protected, failed
        self._unusable = Counter(view.live[name].group for name in dead & protected)
        self._unusable.update({name: len(each.stuck) for name, each in view.census.items()})

    def schedule(self, request: SchedulingRequest) -> SchedulingReply:
        view = self._view
        cancelled = self._unanswerable(request.current_instances)
        instances = [i for i in request.current_instances if _id(i) not in cancelled]
        request.current_instances = sorted(instances, key=self._most_useful_first)
        failing = self._failing(instances)
        all_failed = set().union(*failing.values())
        gated = {name for name, group in view.cluster.groups.items() if group.scale_gates}
        avoided = {*view.closed, *view.back_offs, *gated, *failing}

        trials = Trials(request, self._unusable)
        # One plan does without the failed pods. The other hopes that they start after all.
        sober, hopeful = trials.run(avoided, all_failed), trials.run(avoided)
        # Ray may cancel tasks that are called infeasible, so a passing restriction must not count.
        reply = replace(trials.unrestricted.reply, to_terminate=[])
        if hasattr(sober.reply, "to_ippr"):
            reply.to_ippr = sober.reply.to_ippr
        outcome = self.outcome = Outcome(request, reply, hopeful, cancelled=cancelled)
        for name, failed in failing.items():
            keeping = trials.run({*view.closed, *avoided - {name}})
            if trials.run(avoided, failed).unmet <= keeping.unmet:
                outcome.withdrawal = outcome.withdrawal or self._withdrawal(name)
        if outcome.withdrawal and not view.snapshot.listed:
            # On a lagging watch those pods may be starting.
            outcome.withdrawal, outcome.needs_listing, reply.to_launch = None, True, []
            return reply

        launches = self._bounded(sober.launches)
        if hopeful.unmet and not launches:
            # With no alternative, a place in the queue of a failing group is better than none.
            outcome.trial = trials.run(view.closed)
            launches = self._bounded(outcome.trial.launches)
        self._note_removals(sober, outcome.trial, all_failed)
        reply.to_launch = [LaunchRequest(instance_type=g, count=n) for g, n in launches.items()]
        return reply

    def _unanswerable(self, instances: list[AutoscalerInstance]) -> set[str]:
        """Requests in a group that refuses them or has no room. Ray cannot cancel one."""
        view = self._view
        room = {
            name: view.shaped[name].max_workers - len(view.workers.get(name, ()))
            for name in view.census
            if name not in view.refused
        }
        cancelled = set()
        for each in instances:
            if each.im_instance.status in PODLESS:
                group = each.im_instance.instance_type
                room[group] = room.get(group, 0) - 1
                if room[group] < 0:
                    cancelled.add(_id(each))
        return cancelled

    def _most_useful_first(self, instance: AutoscalerInstance) -> tuple[int, str]:
        # Among equal nodes Ray fills the first. So whole replicas, and blocked pods, stay spare.
        pod = self._view.live.get(instance.cloud_instance_id)
        if pod is None:
            return 4, ""
        if pod.name in self._protected or pod.name in self._nodes.busy:
            return 0, ""
        if pod.replica or pod.running:
            return 1, pod.replica or ""
        return 3 if is_blocked(pod) else 2, ""

    def _failed_pods(self, name: str) -> set[str]:
        pods, group = self._view.workers.get(name, {}), self._view.cluster.groups[name]
        failed = whole_replicas([pod.name for pod in self._failed.get(name, ())], pods, group)
        return failed - whole_replicas(failed & self._nodes.busy, pods, group)

    def _failing(self, instances: list[AutoscalerInstance]) -> dict[str, set[str]]:
        """By group, the instances that are not to be counted on."""
        groups = self._view.cluster.groups
        pods = {pod for name in self._failed for pod in self._failed_pods(name)}
        gated = {name for name, group in groups.items() if group.scale_gates}
        failing: dict[str, set[str]] = {}
        for each in instances if pods or gated else ():
            name = each.im_instance.instance_type
            held_back = name in gated and each.im_instance.status in PODLESS
            if held_back or each.cloud_instance_id in pods:
                failing.setdefault(name, set()).add(_id(each))
        return failing

    def _withdrawal(self, name: str) -> Withdrawal | None:
        view, census = self._view, self._view.census[name]
        group, failed = census.group, self._failed_pods(name) - self._protected
        replicas = unneeded_replicas(view.workers.get(name, {}), group, failed, ())
        above_minimum = group.clamp(group.replicas) > group.min_replicas
        missing = bool(group.scale_gates and census.never_created and above_minimum)
        if not replicas and not missing:
            return None
        waits = (pod.wait for pod in self._failed.get(name, ()) if pod.wait)
        wait = next(waits, None) or why_never_created(group, view.cluster)
        return Withdrawal(name, wait, replicas, missing)

    def _note_removals(self, sober: Trial, hopeful: Trial, failed: set[str]) -> None:
        outcome = self.outcome
        spare = failed.intersection(hopeful.spare).union(sober.spare)
        causes = {each.instance_id: each.cause for each in sober.reply.to_terminate}
        if hopeful.unmet < sober.unmet:
            # A placement group that waits for one failed pod still needs its other workers.
            spare.intersection_update(hopeful.spare)
            agreed = {each.instance_id for each in hopeful.reply.to_terminate}
            causes = {id_: cause for id_, cause in causes.items() if id_ in agreed}
        withdrawal = outcome.withdrawal
        emptied = withdrawal.group if withdrawal and withdrawal.missing_pods else None
        for each in outcome.request.current_instances if spare or causes or emptied else ():
            id_, pod, record = _id(each), each.cloud_instance_id, each.im_instance
            if pod is None:
                if id_ in spare or record.instance_type == emptied:
                    outcome.cancelled.add(id_)
            elif id_ in causes:
                is_idle = causes[id_] == TerminationRequest.Cause.IDLE
                (outcome.idle if is_idle else outcome.excess).add(pod)
            elif id_ in spare:
                outcome.spare.add(pod)

    def _bounded(self, launches: dict[str, int]) -> dict[str, int]:
        view, withdrawal = self._view, self.outcome.withdrawal
        if not launches or not is_conservative(view.cluster.document):
            return launches
        podless = Counter(
            each.im_instance.instance_type
            for each in self.outcome.request.current_instances
            if each.im_instance.status in PODLESS
        )
        loads = {}
        for name, census in view.census.items():
            pods = view.workers.get(name, {})
            running = sum(pod in self._nodes.living for pod in pods)
            going = (
                sum(map(len, withdrawal.replicas)) if withdrawal and withdrawal.group == name else 0
            )
            staying = len(pods) - going
            loads[name] = conservative.Load(
                census.group.hosts,
                running,
                pending=max(staying - running, 0) + podless[name],
                promised=staying + census.owed,
            )
        allowed = conservative.allowed_launches(launches, loads)
        return {name: count for name, count in allowed.items() if count > 0}


def _id(instance: AutoscalerInstance) -> str:
    return str(instance.im_instance.instance_id)
