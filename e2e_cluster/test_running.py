"""One cluster with our sidecar in charge, and what can happen to it. Each test leaves it sound."""

import json
from pathlib import Path

import pytest

from e2e_cluster.cluster import OURS, RAYS_OWN, Cluster, hosts_in, name_of, true_conditions
from e2e_cluster.manifests import (
    SHORT_IDLE_TIMEOUT_S,
    kuberay_sets_args,
    stock_cluster,
    switch_in,
)
from e2e_cluster.namespace import wait_for
from tests.manifests.install_page import block


@pytest.fixture(scope="module")
def example(shared_namespace):
    if kuberay_sets_args():
        shared_namespace.follow_manual("kubectl apply -f config/raycluster.yaml")
    else:
        switch_in(shared_namespace, stock_cluster())
    return Cluster(shared_namespace)


@pytest.fixture
def cluster(example):
    """With no workers, and a short idle timeout."""
    example.patch("/spec/autoscalerOptions/idleTimeoutSeconds", SHORT_IDLE_TIMEOUT_S)
    wait_for("our sidecar", example.sidecar_starts)
    example.wait_until_empty()
    return example


def test_a_job_runs_on_a_worker_that_the_sidecar_launches_and_then_removes(example):
    example.head()
    assert example.workers() == []
    (host,) = hosts_in(example.namespace.follow_manual("ray job submit"))
    assert host.startswith("example-cpu-worker-")
    example.wait_until_empty()
    assert example.scaled_by() == OURS
    assert example.sidecar_starts() == 1


def test_doctor_and_status_find_nothing_wrong(cluster):
    assert "0 errors" in cluster.namespace.follow_manual("doctor --cluster-name")
    # In the sidecar's container, status has the pod's Role and reaches the GCS.
    command = ("/opt/kuberay-provider/bin/kuberay-provider", "status", "-o", "json")
    status = json.loads(cluster.exec(*command, container="autoscaler"))
    assert true_conditions(status) == {"HeadReady", "Autoscaling"}
    assert status["unmet_demand"] == []


def test_an_eviction_moves_the_work_to_one_new_worker(cluster):
    with cluster.busy_worker() as hosts:
        cluster.evict(hosts()[0])
        wait_for("the actor to move", lambda: len(hosts()) == 2)
        wait_for("only the new worker to be left", lambda: cluster.workers() == hosts()[1:])
        assert cluster.replicas() == 1


def test_hand_over_and_back_with_no_restart(cluster):
    hand_over, take_over = block("sh", "annotate").splitlines()
    head, starts = name_of(cluster.head()), cluster.sidecar_starts()
    cluster.namespace.shell(hand_over)
    wait_for("the hand-over", lambda: "Handing over" in cluster.sidecar_log())
    with cluster.busy_worker() as hosts:
        assert cluster.scaled_by() == RAYS_OWN
        assert "HandedOver" in cluster.conditions()
        cluster.namespace.shell(take_over)
        wait_for("ours to take over", lambda: cluster.sidecar_starts() > starts)
        assert cluster.workers() == hosts()
    cluster.wait_until_empty()
    assert cluster.scaled_by() == OURS
    assert name_of(cluster.head()) == head
    wait_for(
        "`ray status` to see the worker go", lambda: " cpu\n" not in _active_nodes(cluster), 60
    )


def _active_nodes(cluster):
    return cluster.exec("ray", "status").partition("Pending:")[0]


def test_the_sidecar_survives_the_kernel_killing_its_child_for_memory(cluster):
    whole = "cat /sys/fs/cgroup/memory.oom.group 2>/dev/null || true"
    if cluster.exec("sh", "-c", whole, container="autoscaler").strip() == "1":
        pytest.skip(
            "this kubelet has the kernel kill the whole container: set singleProcessOOMKill"
        )
    starts = cluster.sidecar_starts()
    cluster.python(Path(__file__).with_name("fill_memory.py").read_text(), container="autoscaler")
    wait_for("a new child", lambda: cluster.sidecar_starts() > starts)
    assert "killed by signal 9" in cluster.sidecar_log()
    cluster.assert_a_task_gets_a_new_worker()


def test_a_new_head_takes_over_from_one_that_had_a_worker(cluster):
    cluster.request_cpus(1)
    wait_for("a worker to join", lambda: " cpu\n" in _active_nodes(cluster))
    head = name_of(cluster.head())
    cluster.namespace.follow_manual("kubectl delete pod")
    assert name_of(cluster.head()) != head
    assert hosts_in(cluster.namespace.follow_manual("ray job submit"))
    cluster.wait_until_empty()
    assert cluster.scaled_by() == OURS
