import copy
from unittest import mock

import pytest
from hypothesis import given, settings, strategies
from ray.autoscaler.v2.instance_manager.common import InstanceUtil
from ray.autoscaler.v2.instance_manager.instance_manager import InstanceManager
from ray.autoscaler.v2.instance_manager.instance_storage import InstanceStorage
from ray.autoscaler.v2.instance_manager.reconciler import Reconciler
from ray.autoscaler.v2.instance_manager.storage import InMemoryStorage
from ray.core.generated.instance_manager_pb2 import (
    Instance,
    InstanceUpdateEvent,
    NodeKind,
    StatusCode,
    UpdateInstanceManagerStateRequest,
)

from kuberay_provider.sidecar.fast.instances import Instances


def event(name, status, upsert=True):
    return InstanceUpdateEvent(
        instance_id=name,
        new_instance_status=status,
        upsert=upsert,
        instance_type="worker",
        node_kind=NodeKind.WORKER,
        cloud_instance_id=f"pod-{name}",
        ray_node_id=f"node-{name}",
        launch_request_id="launch",
        details="because",
    )


def update(manager, *events, version=-1):
    request = UpdateInstanceManagerStateRequest(expected_version=version, updates=events)
    return manager.update_instance_manager_state(request).status.code


def outcome(manager, events):
    try:
        result = update(manager, *events)
    except AssertionError:
        result = "refused"
    instances, version = Reconciler._get_im_instances(manager)
    instances = [copy.copy(instance) for instance in instances]
    for instance in instances:
        for transition in instance.status_history:
            assert transition.timestamp_ns
            transition.timestamp_ns = 0
    return result, instances, version


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(strategies.randoms(use_true_random=False))
def test_any_updates_end_as_in_rays_instance_manager(random):
    our_subscriber, rays_subscriber = mock.Mock(), mock.Mock()
    ours = Instances([our_subscriber])
    rays = InstanceManager(InstanceStorage("cluster", InMemoryStorage()), [rays_subscriber])
    for _ in range(15):
        statuses = {instance.instance_id: instance.status for instance in ours.all()}
        events = []
        for name in random.sample("abcd", random.randint(1, 2)):
            valid = InstanceUtil.get_valid_transitions()[statuses.get(name, Instance.UNKNOWN)]
            choices = sorted(valid) or [Instance.QUEUED, Instance.ALLOCATED]
            if random.randrange(8) == 7:
                choices = Instance.InstanceStatus.values()
            events.append(event(name, random.choice(choices), upsert=random.randrange(8) < 7))
        assert outcome(ours, events) == outcome(rays, events)
    assert our_subscriber.mock_calls == rays_subscriber.mock_calls


def test_reads_share_records_and_updates_never_change_one_that_was_read():
    instances = Instances([])
    update(instances, event("a", Instance.QUEUED))
    (read,) = instances.all()
    assert Reconciler._get_im_instances(instances)[0][0] is read
    update(instances, event("a", Instance.REQUESTED))
    assert (read.status, instances.all()[0].status) == (Instance.QUEUED, Instance.REQUESTED)


def test_a_batch_with_one_bad_transition_changes_nothing():
    instances = Instances([])
    update(instances, event("a", Instance.QUEUED), event("b", Instance.QUEUED))
    with pytest.raises(AssertionError, match="b cannot go from QUEUED to RAY_RUNNING"):
        update(instances, event("a", Instance.REQUESTED), event("b", Instance.RAY_RUNNING))
    assert [instance.status for instance in instances.all()] == [Instance.QUEUED] * 2


def test_a_forgotten_record_leaves_nothing_behind_and_outdates_earlier_reads():
    instances = Instances([])
    update(instances, event("a", Instance.QUEUED), event("b", Instance.ALLOCATED))
    _, version = Reconciler._get_im_instances(instances)
    instances.forget(["a", "never known"])
    assert [instance.instance_id for instance in instances.all()] == ["b"]
    assert "a" not in getattr(instances, "_status_summaries", {})
    stale = update(instances, event("b", Instance.RAY_RUNNING), version=version)
    assert stale == StatusCode.VERSION_MISMATCH
