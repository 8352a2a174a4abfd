"""One pass of the v2 sidecar: the GCS first, the pods second, Ray decides, drain, one write."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec
from ray.core.generated.autoscaler_pb2 import AutoscalingState, ClusterResourceState

from kuberay_provider.objects.pod import HEAD, WaitReason
from kuberay_provider.scaler import Scaler
from kuberay_provider.scaling.events import Event
from kuberay_provider.scaling.removal import protected
from kuberay_provider.scaling.values import Intent
from kuberay_provider.sidecar.fast.collector import collector_paused
from kuberay_provider.sidecar.gcs import Gcs
from kuberay_provider.sidecar.nodes import RayNodes
from kuberay_provider.sidecar.reporting import Reporting
from kuberay_provider.sidecar.stock_features import StockFeatures
from kuberay_provider.sidecar.v2 import explain, retiring
from kuberay_provider.sidecar.v2.config import PassConfig
from kuberay_provider.sidecar.v2.history import WorkerHistory
from kuberay_provider.sidecar.v2.planner import Outcome, Planner
from kuberay_provider.sidecar.v2.records import Records
from kuberay_provider.sidecar.v2.retiring import Departure
from kuberay_provider.sidecar.v2.shown import Shaper
from kuberay_provider.view import View

# Drained workers wait for the write, so a long run of drains is split over passes.
DRAIN_BUDGET_S = 1.0


class PassResult(NamedTuple):
    view: View
    launched: bool  # new workers were asked for, and written
    demand_waits: bool
    next_deadline: float  # when another pass is due, even if nothing changes


class V2Autoscaler:
    def __init__(
        self,
        scaler: Scaler,
        gcs: Gcs,
        reporting: Reporting,
        features: StockFeatures | None = None,
    ) -> None:
        self._scaler, self._gcs, self._reporting, self._features = scaler, gcs, reporting, features
        self._uid: str | None = None
        self._told: set[str] = set()

    @collector_paused()
    def run_pass(self, state: ClusterResourceState) -> PassResult:
        """`state` is read before the pods, and is changed in place.

        The RayCluster is the one that the scaler last read or wrote; the guard covers its age.
        """
        nodes = RayNodes(state)
        view, now = self._look(nodes), self._scaler.clock()
        dead = nodes.dead_workers(view.live, self._gcs.start_times)
        pods = {n: pod for n, pod in view.live.items() if n not in dead} if dead else view.live
        held = protected(view.live, view.cluster, view.steering.policies, nodes.busy)
        failed, next_failure = self._history.failed(view, nodes, now)

        planner = Planner(view, nodes, held, dead, failed)
        report = self._records.reconcile(
            self._shaper.show(state, nodes, view, pods, held, now),
            pods,
            planner,
            autoscaling_config=PassConfig(view.cluster, self._history.true_types(view, nodes, now)),
            cloud_provider=self._features.cloud_provider if self._features else None,
        )
        outcome = planner.outcome
        awaited = self._records.sweep(outcome.cancelled)
        long_spare, next_spare = self._history.long_spare(view, outcome.spare, now)
        if outcome.needs_listing:
            self._scaler.list_next()

        # Ray does not scale without its head, and what it reports until then is not to be trusted.
        has_head = any(
            pods[name].kind == HEAD for name in held if name in pods and name in nodes.living
        )
        broken = dead | self._history.never_joined(view, nodes, now)
        going = retiring.departures(view, nodes, outcome, held, broken, long_spare)
        gone, unfinished = self._retire(view, going if has_head else [])
        try:
            wrote = self._scaler.commit(self._intent(view, outcome, awaited, gone))
        finally:
            if self._scaler.settings.dry_run:
                self._records.forget_requests()
        self._report(state, report, view, outcome, gone, now)

        deadline = min(
            now if unfinished else math.inf,
            next_failure,
            next_spare,
            retiring.next_idle_timeout(view, nodes, now),
            self._shaper.next_deadline,
            self._scaler.next_deadline,
        )
        starting = len(report.pending_instances) - len(outcome.spare) + sum(awaited.values())
        waits = (
            state.pending_resource_requests
            or state.pending_gang_resource_requests
            or (state.cluster_resource_constraints and (starting > 0 or outcome.trial.unmet))
            or report.infeasible_cluster_resource_constraints
        )
        return PassResult(view, wrote and bool(outcome.reply.to_launch), bool(waits), deadline)

    def _look(self, nodes: RayNodes) -> View:
        cluster = self._scaler.cluster or self._scaler.read_cluster()
        detail = bool(self._features and self._features.needs_pod_detail(cluster))
        view = self._scaler.look(cluster=cluster, resize_detail=detail, serving=nodes.serving)
        if view.cluster.uid != self._uid:
            self._uid, self._shaper = view.cluster.uid, Shaper()
            self._records = Records(self._reporting)
            self._history = WorkerHistory(self._scaler.emit)
        if self._features:
            self._features.sync(view)
        return view

    def _retire(self, view: View, going: list[Departure]) -> tuple[list[Departure], bool]:
        """Those that were given up, and whether time ran out first."""
        scaler = self._scaler
        if not going:
            return [], False
        # A drain cannot be undone. So first see that the API server answers, that no one has
        # paused us meanwhile, and that no worker has joined or become busy.
        if scaler.read_cluster() != view.cluster:
            return [], True
        nodes, gone = RayNodes(self._gcs.resource_state()), []
        stop_at = time.monotonic() + DRAIN_BUDGET_S
        unfinished = False
        for departure in going:
            if unfinished := time.monotonic() > stop_at:
                break
            if scaler.settings.dry_run or retiring.drain(departure, nodes, self._gcs):
                gone.append(departure)
        scaler.give_up([pod for departure in gone for pod in departure.hosts])
        return gone, unfinished

    def _intent(
        self, view: View, outcome: Outcome, awaited: Mapping[str, int], gone: list[Departure]
    ) -> Intent:
        reasons: dict[str, dict[str, None]] = {}
        for launch in outcome.reply.to_launch:
            reasons[launch.instance_type] = {f"demand needs {launch.count} more worker(s)": None}
        for departure in gone:
            reasons.setdefault(departure.hosts[0].group, {})[departure.why] = None
        withdrawal, withdrawn = outcome.withdrawal, frozenset[str]()
        if withdrawal and withdrawal.missing_pods:
            withdrawn = frozenset({withdrawal.group})
            reasons.setdefault(withdrawal.group, {})[str(withdrawal.wait)] = None
        happens = (gone or withdrawn) and not self._scaler.settings.dry_run
        # Pods are withdrawn as never created only under a scale gate, which needs no back-off.
        if withdrawal and happens and withdrawal.wait.reason is not WaitReason.NEVER_CREATED:
            self._scaler.back_off(view.cluster.groups[withdrawal.group], withdrawal.wait)
        why = {group: "; ".join(texts) for group, texts in reasons.items()}
        return Intent(awaited=awaited, withdrawn=withdrawn, why=why)

    def _report(
        self,
        state: ClusterResourceState,
        report: AutoscalingState,
        view: View,
        outcome: Outcome,
        gone: list[Departure],
        now: float,
    ) -> None:
        explanation = explain.explain(view, outcome, now)
        explain.annotate(report, self._records.instances.all(), view, explanation, now)
        # The GCS drops a report with a lower version than its last, as a new process's would be.
        report.autoscaler_state_version = state.last_seen_autoscaler_state_version
        self._gcs.report(report, msgspec.json.encode(explanation))
        removed = [request for departure in gone for request in departure.as_ray_sees_it()]
        self._reporting.log_schedule(outcome.request, replace(outcome.reply, to_terminate=removed))
        messages = set(explain.messages_to_drivers(view, explanation))
        for message in sorted(messages - self._told):
            self._scaler.emit(Event("notice", message))
            self._reporting.tell_drivers(message, warning=True)
        self._told = messages
