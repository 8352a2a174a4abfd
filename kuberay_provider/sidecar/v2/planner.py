"""Stands between Ray's reconciler and Ray's scheduler for one pass.

The reconciler gets launches only. What Ray would remove is kept here, because a removal must be
checked for whole replicas and drained before Ray's records may change.
"""

import copy
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ray.autoscaler.v2.scheduler import IResourceScheduler, SchedulingReply, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated.instance_manager_pb2 import LaunchRequest

from kuberay_provider.node_types import is_conservative
from kuberay_provider.objects.pod import Pod, Wait
from kuberay_provider.scaling import conservative
from kuberay_provider.scaling.census import whole_replicas
from kuberay_provider.scaling.crashes import CRASHING
from kuberay_provider.scaling.fallback import is_blocked
from kuberay_provider.scaling.removal import unneeded_replicas
from kuberay_provider.scaling.waiting import why_never_created
from kuberay_provider.sidecar.nodes import RayNodes
from kuberay_provider.sidecar.v2.promised import count_podless, launches_with, promised_instances
from kuberay_provider.sidecar.v2.releases import Releases, releases
from kuberay_provider.sidecar.v2.trials import PODLESS, Trial, Trials, id_of
from kuberay_provider.view import View


@dataclass(frozen=True)
class Withdrawal:
    """A group's failed capacity, which others can do without."""

    group: str
    wait: Wait
    replicas: list[list[Pod]]
    missing_pods: bool  # also those that the operator has yet to create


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
        gated = (name for name, group in view.cluster.groups.items() if group.scale_gates)
        self._doubtful = {*gated, *failed}
        self._unusable = Counter(view.live[name].group for name in dead & protected)
        self._unusable.update({name: len(each.stuck) for name, each in view.census.items()})

    def schedule(self, request: SchedulingRequest) -> SchedulingReply:
        view = self._view
        cancelled = self._unanswerable(request.current_instances)
        instances = [i for i in request.current_instances if id_of(i) not in cancelled]
        request.current_instances = sorted(instances, key=self._most_useful_first)
        failing = self._failing(instances)
        all_failed = set().union(*failing.values())
        avoided = {*view.closed, *view.back_offs, *self._doubtful}
        promised, shown = promised_instances(view, instances, avoided), copy.copy(request)
        shown.current_instances = request.current_instances + promised

        trials = Trials(shown, self._unusable)
        if failing:
            avoided = _with_earlier_failures(avoided, view, trials, all_failed)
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

        chosen = sober
        if hopeful.unmet and not sober.launches:
            # With no alternative, a place in the queue of a failing group is better than none.
            chosen = outcome.trial = trials.run(view.closed)
        launches = self._bounded(launches_with(chosen, promised))
        self._note_removals(releases(trials, sober, outcome.trial, all_failed))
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
                    cancelled.add(id_of(each))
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
        failed = {pod.name for pod in self._failed.get(name, ())}
        hosts = whole_replicas(failed, pods, group)
        return failed | (hosts - whole_replicas(hosts & self._nodes.busy, pods, group))

    def _failing(self, instances: list[AutoscalerInstance]) -> dict[str, set[str]]:
        """By group, the instances that are not to be counted on."""
        pods = {pod for name in self._failed for pod in self._failed_pods(name)}
        failing: dict[str, set[str]] = {name: set() for name in self._failed}
        for each in instances if self._doubtful else ():
            name = each.im_instance.instance_type
            held_back = name in self._doubtful and each.im_instance.status in PODLESS
            if held_back or each.cloud_instance_id in pods:
                failing.setdefault(name, set()).add(id_of(each))
        return failing

    def _withdrawal(self, name: str) -> Withdrawal | None:
        view, census = self._view, self._view.census[name]
        if view.steering.policies[name].scale_down_paused:
            return None
        group, failed = census.group, self._failed_pods(name) - self._protected
        replicas = unneeded_replicas(view.workers.get(name, {}), group, failed, ())
        above_minimum = group.clamp(group.replicas) > group.min_replicas
        has_failed = name in self._failed
        missing = above_minimum and bool(census.owed if has_failed else census.never_created)
        if not replicas and not missing:
            return None
        waits = (pod.wait for pod in self._failed.get(name, ()) if pod.wait)
        wait = next(waits, CRASHING if has_failed else why_never_created(group, view.cluster))
        return Withdrawal(name, wait, replicas, missing)

    def _note_removals(self, released: Releases) -> None:
        outcome, withdrawal = self.outcome, self.outcome.withdrawal
        emptied = withdrawal.group if withdrawal and withdrawal.missing_pods else None
        for each in outcome.request.current_instances if any(released) or emptied else ():
            id_, pod = id_of(each), each.cloud_instance_id
            if pod is None:
                if id_ in released.spare or each.im_instance.instance_type == emptied:
                    outcome.cancelled.add(id_)
            elif id_ in released.idle:
                outcome.idle.add(pod)
            elif id_ in released.excess:
                outcome.excess.add(pod)
            elif id_ in released.spare:
                outcome.spare.add(pod)

    def _bounded(self, launches: dict[str, int]) -> dict[str, int]:
        view, withdrawal = self._view, self.outcome.withdrawal
        if not launches or not is_conservative(view.cluster.document):
            return launches
        podless = count_podless(self.outcome.request.current_instances)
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


def _with_earlier_failures(
    avoided: set[str], view: View, trials: Trials, failed: set[str]
) -> set[str]:
    """Add the groups whose back-off is over, as far as the others can hold the demand.

    A back-off is shorter than a timeout. Left to their priorities, two failing groups would hand
    the demand back and forth, and a third would never get it.
    """
    unmet = trials.run(avoided, failed).unmet
    for name in view.failed_before:
        if trials.run(avoided | {name}, failed).unmet <= unmet:
            avoided = avoided | {name}
    return avoided
