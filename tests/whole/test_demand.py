"""The sidecar gives demand the workers that it needs, no more, and takes them back."""

import pytest

from kuberay_provider.sandbox.builders import worker_group
from tests.whole.support import (
    empties,
    has_pods,
    has_workers,
    needs_ray,
    replicas_written,
    says,
    scales_to,
    start,
    stays_at,
    undrained,
)

pytestmark = pytest.mark.ray


def test_workers_come_for_demand_and_go_when_it_ends(sandbox):
    start(sandbox, worker_group("cpu"), idle_timeout=3)
    sandbox.request_resources(2)
    workers = has_workers(sandbox, "cpu", 2)
    assert sandbox.replicas("cpu") == 2

    sandbox.request_resources()
    empties(sandbox, "cpu")
    assert sorted(sandbox.pods_ever("cpu")) == workers


def test_a_thousand_workers_are_one_patch_and_one_more_is_another(sandbox, relay):
    start(sandbox, worker_group("cpu", max_replicas=2000), relay=relay)
    sandbox.operator.pause()
    sandbox.request_resources(1000)
    scales_to(sandbox, cpu=1000)
    assert len(relay.sent("patch rayclusters")) == 1

    sandbox.request_resources(1001)
    scales_to(sandbox, cpu=1001)
    assert replicas_written(relay) == [{0: 1000}, {0: 1001}]


def test_sixteen_hosts_are_one_replica(sandbox, relay):
    sandbox.kubelet.behave("slice", "pulling")
    start(sandbox, worker_group("slice", hosts=16), relay=relay)
    sandbox.request_resources(16)
    has_pods(sandbox, "slice", 16)
    stays_at(sandbox, slice=1)
    assert replicas_written(relay) == [{0: 1}]


def test_an_idle_host_stays_while_another_of_its_replica_is_needed(sandbox):
    start(sandbox, worker_group("pair", hosts=2), idle_timeout=3)
    sandbox.request_resources(1)
    hosts = has_workers(sandbox, "pair", 2)
    stays_at(sandbox, pair=1)
    assert undrained(sandbox, hosts)

    sandbox.request_resources()
    empties(sandbox, "pair")
    assert sorted(sandbox.pods_ever("pair")) == hosts


@pytest.mark.parametrize(
    ("groups", "bundle"),
    [
        ([worker_group("no-cpu", cpu=None), worker_group("fit")], {"CPU": 1}),
        ([worker_group("fit", limits={"nvidia.com/mig-1g.10gb": 1})], {"GPU": 1}),
        pytest.param(
            [worker_group("fit", resources={"licence": 0.5})],
            {"licence": 0.5},
            marks=needs_ray(2, 61, "may refuse a fraction in request_resources"),
        ),
    ],
    ids=["beside-an-unreadable-group", "mig", "half-a-licence"],
)
def test_a_group_scales_from_zero_on_what_it_will_advertise(sandbox, relay, groups, bundle):
    sandbox.kubelet.behave("fit", "never-start")
    start(sandbox, *groups, relay=relay)
    sandbox.request_resources(bundles=[bundle])
    has_pods(sandbox, "fit", 1)
    assert replicas_written(relay) == [{len(groups) - 1: 1}]


def test_conservative_upscaling_keeps_at_most_five_pods_pending(sandbox):
    sandbox.kubelet.behave("cpu", "never-start")
    start(sandbox, worker_group("cpu", max_replicas=200), upscaling_mode="Conservative")
    sandbox.request_resources(100)
    has_pods(sandbox, "cpu", 5)
    stays_at(sandbox, cpu=5)
    assert len(sandbox.pods_ever("cpu")) == 5


def test_pending_pods_leave_as_they_cease_to_be_needed(sandbox):
    sandbox.kubelet.behave("cpu", "unschedulable")
    start(sandbox, worker_group("cpu"), idle_timeout=1)
    sandbox.request_resources(3)
    has_pods(sandbox, "cpu", 3)

    sandbox.request_resources(1)
    has_pods(sandbox, "cpu", 1)
    stays_at(sandbox, 2, cpu=1)

    sandbox.request_resources()
    empties(sandbox, "cpu")
    assert len(sandbox.pods_ever("cpu")) == 3


def test_three_workers_that_advertise_too_little_are_reported_and_no_more_are_launched(sandbox):
    sandbox.kubelet.behave("gpu", "ray", resources={"CPU": 1})
    sidecar = start(sandbox, worker_group("gpu", limits={"nvidia.com/gpu": 1}), idle_timeout=2)
    sandbox.request_resources(bundles=[{"GPU": 1}])
    warning = "advertises GPU 0 instead of 1"
    says(sandbox, sidecar, warning)

    empties(sandbox, "gpu")
    stays_at(sandbox, 2, gpu=0)
    assert len(sandbox.pods_ever("gpu")) == 3
    assert sidecar.log.count(warning) == 1
