"""Real tasks make workers come and go, under either of Ray's autoscalers, in an outage too."""

import os
import time

import pytest

from e2e.whole.autoscalers import under_sidecar_and_plugin
from e2e.whole.jobs import Job
from kuberay_provider.sandbox.builders import worker_group
from tests.whole.support import empties, undrained

pytestmark = pytest.mark.ray

# E2E_OUTAGE_S=300 tests the five minutes that the docs promise.
OUTAGE_S = float(os.environ.get("E2E_OUTAGE_S", "12"))


@under_sidecar_and_plugin
def test_tasks_get_just_the_workers_they_need_and_give_them_back(sandbox, autoscaler):
    gpu = worker_group("gpu", limits={"nvidia.com/gpu": 1})
    autoscaler.start(sandbox, gpu, worker_group("cpu"), idle_timeout=4)
    job = Job(sandbox, "tasks", count=3)
    used = job.runs(3)

    job.finish()
    empties(sandbox, "cpu")
    assert sorted(sandbox.pods_ever("cpu")) == sorted(used)
    assert sandbox.pods_ever("gpu") == []


@pytest.mark.timeout(OUTAGE_S + 300)
@under_sidecar_and_plugin
def test_an_api_outage_costs_no_busy_worker_and_scaling_resumes(sandbox, relay, autoscaler):
    process = autoscaler.start(sandbox, worker_group("cpu"), idle_timeout=4, relay=relay)
    steady, early = Job(sandbox, "tasks", count=1), Job(sandbox, "tasks", count=1)
    workers = steady.runs(1) + early.runs(1)

    with relay.outage():
        # One worker passes its idle timeout, and is busy again by the end.
        early.finish()
        time.sleep(OUTAGE_S / 2)
        assert undrained(sandbox, workers), process.log
        late = Job(sandbox, "tasks", count=2)
        assert late.runs(1) == workers[1:]
        time.sleep(OUTAGE_S / 2)
        assert len(late.attempts()) == 1

    used = {*workers, *late.runs(2)}
    steady.finish()
    late.finish()
    empties(sandbox, "cpu")
    assert sorted(sandbox.pods_ever("cpu")) == sorted(used)
