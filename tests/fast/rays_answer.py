"""What Ray's unchanged scheduler says, in a form that can be compared."""

import copy
from unittest import mock

from ray.autoscaler.v2.scheduler import ResourceDemandScheduler
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

PENDING = (Instance.QUEUED, Instance.REQUESTED, Instance.ALLOCATED)


def comparable(reply, spare):
    """All of a reply, in order, but for its random ids, time stamps and unread totals."""
    terminations = [copy.copy(each) for each in reply.to_terminate]
    for each in terminations:
        each.ClearField("id")
    launches = [(each.instance_type, each.count) for each in reply.to_launch]
    decisions = {name: part for name, part in vars(reply).items() if name != "cluster_resources"}
    return {**decisions, "to_launch": launches, "to_terminate": terminations, "spare": spare}


def rays_answer(request):
    last_step = ResourceDemandScheduler._enforce_idle_termination
    with mock.patch.object(
        ResourceDemandScheduler, "_enforce_idle_termination", side_effect=last_step
    ) as spy:
        reply = ResourceDemandScheduler().schedule(copy.deepcopy(request))
    (context,) = spy.call_args.args
    used = {
        node.im_instance_id for node in context.get_nodes() if any(node.sched_requests.values())
    }
    records = [each.im_instance for each in request.current_instances]
    spare = [
        record.instance_id
        for record in records
        if record.status in PENDING
        and record.node_kind != NodeKind.HEAD
        and record.instance_id not in used
    ]
    return comparable(reply, spare)
