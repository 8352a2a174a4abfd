"""Each kind of demand gets the right workers, keeps them while it lasts, and gives them back."""

import pytest

from e2e.whole.autoscalers import Autoscaler, under_the_sidecar
from e2e.whole.jobs import Job
from kuberay_provider.sandbox.builders import worker_group
from tests.whole.support import empties, has_workers, names, stays_at, undrained

pytestmark = pytest.mark.ray

IDLE_S = 4
PAST_IDLE_S = IDLE_S + 2


@under_the_sidecar
def test_actors_get_workers_of_the_groups_that_have_their_resources(sandbox, autoscaler):
    groups = [
        worker_group("gpu", limits={"nvidia.com/gpu": 1}),
        worker_group("custom", resources={"licence": 1}),
        worker_group("cpu"),
    ]
    autoscaler.start(sandbox, *groups, idle_timeout=IDLE_S)
    special = [{"num_gpus": 1}, {"resources": {"licence": 1}}]
    first = Job(sandbox, "actors", options=[{"num_cpus": 1, **own} for own in special])
    on_gpu, on_custom = first.runs(2)
    second = Job(sandbox, "actors", options=[{"num_cpus": 1}])
    [on_cpu] = second.runs(1)

    first.finish()
    empties(sandbox, "gpu")
    empties(sandbox, "custom")
    second.finish()
    empties(sandbox, "cpu")
    made = [sandbox.pods_ever(group["groupName"]) for group in groups]
    assert made == [[on_gpu], [on_custom], [on_cpu]]


@under_the_sidecar
def test_a_multi_host_replica_comes_stays_and_goes_whole(sandbox, autoscaler):
    autoscaler.start(sandbox, worker_group("slice", hosts=2), idle_timeout=IDLE_S)
    job = Job(sandbox, "actors", options=[{"num_cpus": 1}])
    job.runs(1)
    hosts = has_workers(sandbox, "slice", 2)
    stays_at(sandbox, PAST_IDLE_S, slice=1)
    assert undrained(sandbox, hosts)

    job.finish()
    empties(sandbox, "slice")
    assert sorted(sandbox.pods_ever("slice")) == hosts


@under_the_sidecar
def test_placement_groups_get_the_workers_that_their_strategy_needs(sandbox, autoscaler):
    # Two bundles fit one worker, so only STRICT_SPREAD needs a second.
    needs = {"PACK": 1, "STRICT_PACK": 1, "SPREAD": 1, "STRICT_SPREAD": 2}
    groups = {strategy: strategy.lower().replace("_", "-") for strategy in needs}
    specs = [worker_group(name, cpu=2, resources={name: 2}) for name in groups.values()]
    autoscaler.start(sandbox, *specs, idle_timeout=IDLE_S)
    jobs = {
        strategy: Job(sandbox, "bundles", strategy=strategy, shapes=[{"CPU": 1, name: 1}] * 2)
        for strategy, name in groups.items()
    }
    used = {strategy: sorted(set(job.runs(2))) for strategy, job in jobs.items()}
    assert {strategy: len(pods) for strategy, pods in used.items()} == needs
    # Nothing runs now, but the bundles are still reserved.
    stays_at(sandbox, PAST_IDLE_S, **{groups[strategy]: needs[strategy] for strategy in needs})
    assert undrained(sandbox, [pod for pods in used.values() for pod in pods])

    for job in jobs.values():
        job.finish()
    for strategy, name in groups.items():
        empties(sandbox, name)
        assert sorted(sandbox.pods_ever(name)) == used[strategy]


def test_under_v1_requested_workers_stay_until_the_request_ends(sandbox):
    Autoscaler("sidecar", "v1").start(sandbox, worker_group("cpu"), idle_timeout=1)
    sandbox.request_resources(2)
    requested = has_workers(sandbox, "cpu", 2)
    stays_at(sandbox, 3, cpu=2)

    sandbox.request_resources()
    empties(sandbox, "cpu")
    assert sorted(sandbox.pods_ever("cpu")) == requested


def test_requested_workers_go_by_the_idle_timeout_of_their_own_group(sandbox):
    # KubeRay refuses a group's own idle timeout under v1.
    quick = worker_group("quick", resources={"quick": 1}, idleTimeoutSeconds=1)
    usual = worker_group("usual", resources={"usual": 1})
    Autoscaler("sidecar", "v2").start(sandbox, quick, usual, idle_timeout=600)
    sandbox.request_resources(bundles=[{"quick": 1}, {"usual": 1}])
    requested = has_workers(sandbox, "quick", 1) + has_workers(sandbox, "usual", 1)
    stays_at(sandbox, 3, quick=1, usual=1)

    sandbox.request_resources()
    empties(sandbox, "quick")
    assert undrained(sandbox, names(sandbox, "usual"))
    assert sandbox.pods_ever("quick") + sandbox.pods_ever("usual") == requested
