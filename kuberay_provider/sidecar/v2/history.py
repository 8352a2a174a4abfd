"""What a pass remembers about workers for the next: who is blocked, spare, or not as predicted."""

import math
import os
from collections.abc import Callable, Collection

from ray.autoscaler.v2.instance_manager.config import InstanceReconcileConfig

from kuberay_provider.node_types import NodeType
from kuberay_provider.objects.pod import Pod
from kuberay_provider.scaling import advertised, crashes, fallback, joining
from kuberay_provider.scaling.events import Event
from kuberay_provider.sidecar.nodes import RayNodes
from kuberay_provider.sidecar.v2.retiring import idle_timeouts
from kuberay_provider.view import View

_JOIN_TIMEOUT_VARIABLE = "RAY_AUTOSCALER_RECONCILE_ALLOCATE_STATUS_TIMEOUT_S"


class WorkerHistory:
    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self._blocked: dict[str, fallback.Blocked] = {}
        self._streaks: dict[str, crashes.Streak] = {}
        self._spare_since: dict[str, float] = {}
        self._unjoined: joining.Clocks = {}
        self._advertised: dict[str, advertised.Record] = {}
        self._shortfalls: dict[str, str] = {}

    def failed(self, view: View, nodes: RayNodes, now: float) -> tuple[dict[str, list[Pod]], float]:
        """The groups that fail now, with their failed pods, and when the next pod fails."""
        self._blocked = fallback.observe(self._blocked, view.live, nodes.living, now)
        failed, soonest, streaks = {}, math.inf, {}
        for name, census in view.census.items():
            pods, policy = view.workers.get(name, {}), view.steering.policies[name]
            last, timeout = self._streaks.get(name, crashes.Streak()), policy.schedule_timeout
            streaks[name] = crashes.observe(last, census, nodes.ever_joined, timeout, now)
            crashing = crashes.failed_pods(streaks[name], pods, timeout)
            blocked, later = fallback.failed_pods(self._blocked, pods, census.group, policy, now)
            soonest = min(soonest, later)
            if blocked or crashing is not None:
                failed[name] = blocked + (crashing or [])
        self._streaks = streaks
        return failed, soonest

    def long_spare(self, view: View, spare: Collection[str], now: float) -> tuple[set[str], float]:
        """Pending pods that nothing has needed for their idle timeout, and when the next is."""
        self._spare_since = {name: self._spare_since.get(name, now) for name in spare}
        timeouts = idle_timeouts(view)
        due = {
            name: since + timeouts.get(view.live[name].group, math.inf)
            for name, since in self._spare_since.items()
        }
        soonest = min((at for at in due.values() if at > now), default=math.inf)
        return {name for name, at in due.items() if at <= now}, soonest

    def never_joined(self, view: View, nodes: RayNodes, now: float) -> set[str]:
        """Pods past Ray's time limit for joining. Queued ones count only if the user set it."""
        pods = (view.live[name] for name in view.live.keys() - nodes.living.keys())
        queued_too = _JOIN_TIMEOUT_VARIABLE in os.environ
        self._unjoined = joining.observe(self._unjoined, pods, queued_too, now)
        timeout = InstanceReconcileConfig().allocate_status_timeout_s
        return joining.overdue(self._unjoined, timeout, now)

    def true_types(self, view: View, nodes: RayNodes, now: float) -> dict[str, NodeType]:
        """The view's open types, lowered to what started workers have advertised."""
        types, records, shortfalls = dict(view.open_types), {}, {}
        for name in view.census:
            last, pods = self._advertised.get(name), view.workers.get(name, {})
            joined = {
                pod: advertised.Offer(living[-1].total_resources, living[-1].labels)
                for pod in (pods.keys() - last.judged if last else ())
                if (living := nodes.living.get(pod))
            }
            record = records[name] = advertised.observe(last, types[name], pods, joined, now)
            types[name] = advertised.corrected(types[name], record)
            warned = last and last.predicted == record.predicted and self._shortfalls.get(name)
            shortfalls[name] = warned or advertised.shortfall(record)
            if shortfalls[name] and not warned:
                message = (
                    f"group {name}: a started worker advertises {shortfalls[name]}, so Ray now "
                    "plans with that. Make the group's resources say what `ray start` is given."
                )
                self._emit(Event("notice", message, name, warning=True))
        self._advertised, self._shortfalls = records, shortfalls
        return types
