"""Edits to the RayCluster take effect under a running sidecar."""

import pytest

from e2e.whole.autoscalers import under_the_sidecar
from e2e.whole.jobs import Job
from kuberay_provider.sandbox.builders import worker_group
from tests.whole.support import empties, has_workers, names

pytestmark = [pytest.mark.ray, under_the_sidecar]


def test_idle_workers_follow_the_minimum(sandbox, autoscaler):
    autoscaler.start(sandbox, worker_group("cpu", replicas=1, min_replicas=1), idle_timeout=1)
    has_workers(sandbox, "cpu", 1)
    sandbox.edit_group("cpu", minReplicas=2)
    workers = has_workers(sandbox, "cpu", 2)
    sandbox.holds(lambda: sorted(sandbox.ready("cpu")) == workers, 4, what="the minimum")

    sandbox.edit_group("cpu", minReplicas=1)
    has_workers(sandbox, "cpu", 1)
    sandbox.edit_group("cpu", minReplicas=0)
    empties(sandbox, "cpu")
    assert sorted(sandbox.pods_ever("cpu")) == workers


def test_busy_workers_follow_the_maximum(sandbox, autoscaler):
    autoscaler.start(sandbox, worker_group("cpu", max_replicas=1, grace=2))
    job = Job(sandbox, "waves", shapes=[(3, 600)])
    job.runs(1)
    sandbox.edit_group("cpu", maxReplicas=2)
    workers = sorted(job.runs(2))

    sandbox.annotate({"kuberay-provider/drain-timeout": "1"})  # v2 would wait for the work.
    sandbox.edit_group("cpu", maxReplicas=1)
    left = has_workers(sandbox, "cpu", 1)
    sandbox.holds(lambda: names(sandbox, "cpu") == left, 3, what="the worker within the maximum")
    assert sorted(sandbox.pods_ever("cpu")) == workers


def test_a_group_added_in_front_takes_the_demand_that_waited_for_it(sandbox, autoscaler):
    autoscaler.start(sandbox, worker_group("cpu"), idle_timeout=4)
    job = Job(sandbox, "actors", options=[{"num_cpus": 1}, {"num_gpus": 1}])
    job.runs(1)
    gpu = worker_group("gpu", limits={"nvidia.com/gpu": 1})
    sandbox.edit(lambda cluster: cluster["spec"]["workerGroupSpecs"].insert(0, gpu))
    on_cpu, on_gpu = job.runs(2)

    job.finish()
    empties(sandbox, "gpu")
    empties(sandbox, "cpu")
    assert (sandbox.pods_ever("cpu"), sandbox.pods_ever("gpu")) == ([on_cpu], [on_gpu])
