"""A RayJob and a RayService, whose RayClusters KubeRay makes."""

import shlex

from e2e_cluster.cluster import ONE_TASK, OURS, Cluster, hosts_in
from e2e_cluster.manifests import owner_of_cluster, stock_cluster, switch_in
from e2e_cluster.namespace import wait_for
from e2e_cluster.serving import answering_host, ray_service, serving_cluster


def test_a_rayjob_switched_in_with_via_env(namespace):
    entrypoint = shlex.join(["python", "-c", ONE_TASK.strip().replace("\n", "; ")])
    job = owner_of_cluster("RayJob", entrypoint=entrypoint, rayClusterSpec=stock_cluster()["spec"])
    switch_in(namespace, job, via_env=True)

    def ended():
        status = namespace.get("rayjob", "example").get("status", {})
        return status.get("jobDeploymentStatus") in ("Complete", "Failed") and status

    status = wait_for("the job to end", ended)
    assert status["jobStatus"] == "SUCCEEDED"
    (host,) = hosts_in(namespace.kubectl("logs", "job/example"))
    assert "-cpu-worker-" in host
    cluster = Cluster(namespace, status["rayClusterName"])
    cluster.wait_until_empty()
    assert cluster.scaled_by() == OURS


def test_a_rayservice_serves_from_a_worker_that_we_launched(namespace):
    switch_in(namespace, ray_service(namespace))
    cluster = serving_cluster(namespace)
    assert [answering_host(cluster)] == cluster.workers()
    assert cluster.scaled_by() == OURS
