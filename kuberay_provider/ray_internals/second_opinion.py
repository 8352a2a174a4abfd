"""Asks Ray's scheduler, for what we do not model: in-place resize, and fields that we do not know.

It takes time that grows with the square of the cluster, so it has a budget. Past that, our own
answer stands, and Ray is not asked again for a while.
"""

import dataclasses
import logging
import math
import signal
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated import autoscaler_pb2, instance_manager_pb2

from kuberay_provider.objects.ray_state import RayNode
from kuberay_provider.objects.raycluster import HEAD_GROUP
from kuberay_provider.policy.facts import Facts, State, Worker

BUDGET_S = 1.0  # of CPU
REST_S = 30.0
MOST_REQUESTS = 20_000  # Ray makes an object of each

log = logging.getLogger(__name__)


class _OutOfTime(BaseException):
    """No Exception, since Ray's code would catch one and go on."""


class SecondOpinion:
    def __init__(self) -> None:
        self._rest_until = -math.inf

    def launches(
        self, demand: Any, facts: Facts, room: Mapping[str, int], resizer: Any
    ) -> dict[str, int] | None:
        """By group, or None if there is no answer in time. `demand` is the GCS's own message."""
        if time.monotonic() < self._rest_until:
            return None
        try:
            if sum(each.count for each in (*facts.tasks, *facts.requested)) > MOST_REQUESTS:
                raise _OutOfTime
            with _cpu_limit(BUDGET_S):
                reply = ResourceDemandScheduler().schedule(
                    request_for(demand, facts, room, resizer)
                )
        except _OutOfTime:
            self._rest_until = time.monotonic() + REST_S
            log.warning(
                "This demand is too large for Ray's scheduler to answer in %g s. Launches go by "
                "resources and labels alone, and no pod is resized in place.",
                BUDGET_S,
            )
            return None
        if resizer:
            resizer.do_ippr_requests(reply.to_ippr)
        return {launch.instance_type: launch.count for launch in reply.to_launch}


def request_for(demand: Any, facts: Facts, room: Mapping[str, int], resizer: Any) -> Any:
    instances = [as_instance(str(n), *each) for n, each in enumerate(_workers(facts))]
    counts = Counter(each.im_instance.instance_type for each in instances)
    types = {
        name: with_known_fields(
            NodeTypeConfig,
            name=name,
            min_worker_nodes=0,
            max_worker_nodes=counts[name] + room.get(name, 0),
            priority=group.priority,
            resources=group.resources,
            labels=group.labels,
        )
        for name, group in facts.groups.items()
    }
    types[HEAD_GROUP] = NodeTypeConfig(HEAD_GROUP, min_worker_nodes=0, max_worker_nodes=1)
    return with_known_fields(
        SchedulingRequest,
        disable_launch_config_check=True,
        node_type_configs=types,
        resource_requests=demand.pending_resource_requests,
        gang_resource_requests=demand.pending_gang_resource_requests,
        cluster_resource_constraints=demand.cluster_resource_constraints,
        current_instances=instances,
        ippr_specs=resizer and resizer.get_ippr_specs(),
        ippr_statuses=resizer.get_ippr_statuses() if resizer else {},
    )


def _workers(facts: Facts) -> Iterator[tuple[str, str | None, RayNode | None]]:
    def described(group: str, worker: Worker) -> tuple[str, str, RayNode | None]:
        return group, worker.pod.name, worker.nodes[-1] if worker.nodes else None

    if facts.head:
        yield described(HEAD_GROUP, facts.head)
    for name, group in facts.groups.items():
        counted_on = (w for w in group.workers if w.serves or w.state is State.PENDING)
        yield from (described(name, worker) for worker in counted_on)
        yield from [(name, None, None)] * min(group.owed, MOST_REQUESTS)


def as_instance(instance_id: str, group: str, pod: str | None, node: RayNode | None) -> Any:
    record = instance_manager_pb2.Instance(
        instance_id=instance_id,
        instance_type=group,
        status="RAY_RUNNING" if node else "ALLOCATED",
        node_kind="HEAD" if group == HEAD_GROUP else "WORKER",
        node_id=node.id if node else None,
    )
    state = node and autoscaler_pb2.NodeState(
        total_resources=node.total,
        available_resources=node.free,
        labels=node.labels,
        idle_duration_ms=int(node.idle_for * 1000),
    )
    return AutoscalerInstance(im_instance=record, ray_node=state, cloud_instance_id=pod)


def with_known_fields(kind: Any, **values: Any) -> Any:
    """An older Ray lacks some of the fields, and the behaviour that goes with them."""
    known = {field.name for field in dataclasses.fields(kind)}
    return kind(**{name: value for name, value in values.items() if name in known})


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    def interrupt(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGVTALRM, interrupt)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
