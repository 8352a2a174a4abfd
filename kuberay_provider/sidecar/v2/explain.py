"""Says why demand waits, for `kuberay-provider status`, `ray status` and drivers alike."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import (
    ResourceRequestSource,
    SchedulingNode,
    SchedulingNodeStatus,
)
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.autoscaler_pb2 import AutoscalingState, ResourceRequest
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

from kuberay_provider.objects.pod import WaitReason
from kuberay_provider.scaling.explanation import Closure, Explanation, UnmetDemand
from kuberay_provider.scaling.shaping import backing_off
from kuberay_provider.sidecar.v2.planner import Outcome
from kuberay_provider.sidecar.v2.trials import Trial, count_shapes
from kuberay_provider.view import View

MAX_SHAPES = 20


def explain(view: View, outcome: Outcome, now: float) -> Explanation:
    closed = {name: backing_off(back_off) for name, back_off in view.back_offs.items()}
    closed.update(view.closed)
    configs = {name: outcome.request.node_type_configs[name] for name in view.census}
    unmet = [
        _unmet(ResourceRequest.FromString(shape), count, configs, closed)
        for shape, count in _unmet_shapes(outcome.trial).most_common(MAX_SHAPES)
    ]
    return Explanation(view.cluster.uid, tuple(unmet), closed, made_at=now // 60 * 60)


def annotate(
    state: AutoscalingState,
    instances: Iterable[Instance],
    view: View,
    explanation: Explanation,
    now: float,
) -> None:
    """Put pod names and our reasons into what `ray status` prints."""
    if state.pending_instances:
        pods = {each.instance_id: view.live.get(each.cloud_instance_id) for each in instances}
        for pending in state.pending_instances:
            if pod := pods.get(pending.instance_id):
                pending.instance_id = pod.name
                pending.details = str(pod.wait or "starting: Ray has not joined yet")
    for group, waits in view.waits.items():
        for wait, count in waits.items():
            if wait.reason is WaitReason.NEVER_CREATED and wait.message:
                _add_failure(state, group, wait.reason.value, wait.message, count, now)
    for group, closure in explanation.closed.items():
        if closure.cause == "backing-off":
            _add_failure(state, group, closure.cause, closure.message, 0, now)
    for unmet in explanation.unmet:
        _add_failure(state, str(unmet.resources), unmet.cause, unmet.message, unmet.count, now)


def messages_to_drivers(view: View, explanation: Explanation) -> Iterator[str]:
    """Free of counts, so that a message repeats only when its cause is new."""
    for group, waits in view.waits.items():
        told = {WaitReason.STARTING, WaitReason.PULLING}
        for wait in waits:
            if wait.reason not in told and (wait.message or wait.reason is WaitReason.GATED):
                told.add(wait.reason)
                yield f"Workers of group {group} are waiting ({wait})."
    for unmet in explanation.unmet:
        if unmet.cause in ("backing-off", "paused", "group-unusable"):  # Ray tells of the others.
            yield f"Requests for {unmet.resources} are waiting: {unmet.message}."


def _add_failure(
    state: AutoscalingState, what: str, cause: str, why: str, count: int, now: float
) -> None:
    title = f"{what} ({cause}: {why})"  # `ray status` prints `reason` only with -v.
    state.failed_instance_requests.add(
        ray_node_type_name=title, count=count, reason=why, start_ts=int(now), failed_ts=int(now)
    )


def _unmet_shapes(trial: Trial) -> Counter[bytes]:
    reply = trial.reply
    shapes = count_shapes([*reply.infeasible_resource_requests, *trial.left_out])
    for gang in reply.infeasible_gang_resource_requests:
        bundles = gang.bundle_selectors[0].resource_requests if gang.bundle_selectors else None
        for bundle in ResourceRequestUtil.combine_requests_with_affinity(bundles or gang.requests):
            plain = ResourceRequest(
                resources_bundle=bundle.resources_bundle, label_selectors=bundle.label_selectors
            )
            shapes[plain.SerializeToString(deterministic=True)] += 1
    for constraint in () if trial.left_out else reply.infeasible_cluster_resource_constraints:
        for each in constraint.resource_requests:
            shapes[each.request.SerializeToString(deterministic=True)] += each.count
    return shapes


def _unmet(
    request: ResourceRequest,
    count: int,
    configs: Mapping[str, NodeTypeConfig],
    closed: Mapping[str, Closure],
) -> UnmetDemand:
    resources = dict(sorted(request.resources_bundle.items()))
    groups = tuple(name for name, config in configs.items() if _fits(request, config))
    if not groups:
        message = "no group's workers have these resources and labels"
        return UnmetDemand(resources, count, "no-group-fits", message)
    for name in groups:
        if closure := closed.get(name):
            message = f"group {name}: {closure.message}"
            return UnmetDemand(resources, count, closure.cause, message, groups)
    message = f"the whole request does not fit within the maxReplicas of {', '.join(groups)}"
    return UnmetDemand(resources, count, "at-maximum", message, groups)


def _fits(request: ResourceRequest, config: NodeTypeConfig) -> bool:
    node = SchedulingNode.from_node_config(config, SchedulingNodeStatus.TO_LAUNCH, NodeKind.WORKER)
    unplaced, _ = node.try_schedule([request], ResourceRequestSource.PENDING_DEMAND)
    return not unplaced
