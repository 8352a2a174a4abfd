"""A cluster that runs Ray's own sidecar, under restricted Pod Security, tries ours and switches."""

import os
import shutil

import pytest

from e2e_cluster.cluster import RAYS_OWN, Cluster, name_of
from e2e_cluster.manifests import needs_kuberay_1_7, pod_specs, stock_cluster, switch_in
from e2e_cluster.namespace import wait_for
from tests.manifests.install_page import block

RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def restricted_cluster():
    cluster = stock_cluster()
    containers = [pod["containers"][0] for pod in pod_specs(cluster["spec"])]
    for container in [cluster["spec"]["autoscalerOptions"], *containers]:
        container["securityContext"] = RESTRICTED
    return cluster


@pytest.fixture(scope="module")
def cluster(shared_namespace):
    label = "pod-security.kubernetes.io/enforce=restricted"
    shared_namespace.kubectl("label", "namespace", shared_namespace.name, label)
    shared_namespace.apply(restricted_cluster())
    return Cluster(shared_namespace)


def test_the_dry_run_says_what_it_would_do_and_leaves_it_to_rays_sidecar(cluster):
    namespace = cluster.namespace
    if payload := os.environ.get("E2E_PAYLOAD"):
        shutil.copytree(payload, namespace.folder / "build/payload")
    else:
        namespace.follow_manual("build.sh build/payload x86_64")
    cluster.head()
    with namespace.background("bash", "-ec", block("sh", "run --dry-run")) as printed:
        wait_for("the dry run to start", lambda: "as a dry run" in printed())
        for workers in (1, 2, 3):  # If Ray's sidecar happens to act first, there is nothing to say.
            cluster.request_cpus(4 * workers)
            wait_for("Ray's sidecar to scale", lambda count=workers: cluster.replicas() == count)
            if "would scale" in printed():
                break
        assert "Dry run: would scale" in printed()
    assert cluster.scaled_by() == RAYS_OWN
    cluster.request_cpus(0)
    cluster.wait_until_empty()


def test_enable_takes_effect_in_the_next_head_pod(cluster):
    head = name_of(cluster.head())
    switch_in(cluster.namespace, restricted_cluster())
    assert name_of(cluster.head()) == head
    assert cluster.sidecar_starts() == 0
    assert "HeadOutdated" in cluster.conditions()
    cluster.namespace.follow_manual("kubectl delete pod")
    cluster.assert_a_task_gets_a_new_worker()
    assert "0 errors" in cluster.namespace.follow_manual("doctor --cluster-name")
    assert "HeadOutdated" not in cluster.conditions()


def test_remove_restores_the_raycluster(cluster):
    needs_kuberay_1_7()  # the manual's command reads the file of that route
    switch_in(cluster.namespace, restricted_cluster())
    cluster.namespace.follow_manual("--remove")
    spec, original = cluster.get()["spec"], restricted_cluster()["spec"]
    assert spec["autoscalerOptions"] == original["autoscalerOptions"]
    assert pod_specs(spec) == pod_specs(original)
