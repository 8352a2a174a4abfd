"""Busy workers retire on a real kubelet, where the sidecar has a container of its own."""

import re

from e2e_cluster.cluster import Cluster, hosts_in, name_of
from e2e_cluster.manifests import RAY_IMAGE, pod_specs, stock_cluster, switch_in
from e2e_cluster.namespace import wait_for

# Says which worker answers, whenever that changes. One failed request ends it.
SERVE_TRAFFIC = """
import socket, time, requests
from ray import serve

@serve.deployment
def host():
    time.sleep(0.2)
    return socket.gethostname()

serve.run(host.bind())
last = None
while True:
    reply = requests.get("http://127.0.0.1:8000", timeout=30)
    reply.raise_for_status()
    if reply.text != last:
        print("Ran on", last := reply.text, flush=True)
"""
# The first task ends only when its node is draining, and is not retried.
TWO_TASKS = """
import ray, socket, sys, time

sys.stdout.reconfigure(line_buffering=True)  # for what Ray relays from tasks

@ray.remote(max_retries=0)
def work(until_drained):
    print("Started on", socket.gethostname(), flush=True)
    while until_drained and not ray._private.state.state.get_draining_nodes():
        time.sleep(0.2)
    return socket.gethostname(), bytes(5_000_000)

for until_drained in (True, False):
    print("Ran on", ray.get(work.remote(until_drained))[0], flush=True)
time.sleep(1000)
"""


def running_cluster(namespace, *, slow_to_stop=False):
    manifest = stock_cluster()
    manifest["spec"]["autoscalerOptions"]["idleTimeoutSeconds"] = 600
    if slow_to_stop:  # Ray hears nothing of an eviction, so any drain is the sidecar's.
        worker = pod_specs(manifest["spec"])[1]
        worker["containers"][0]["lifecycle"] = {"preStop": {"exec": {"command": ["sleep", "60"]}}}
        worker["terminationGracePeriodSeconds"] = 60
    switch_in(namespace, manifest)
    cluster = Cluster(namespace)
    wait_for("our sidecar", cluster.sidecar_starts)
    return cluster


def test_a_roll_of_the_image_fails_no_serve_request(namespace):
    cluster = running_cluster(namespace)
    namespace.kubectl("annotate", "raycluster", cluster.name, "kuberay-provider/roll=true")
    with cluster.driver(SERVE_TRAFFIC) as printed:
        (old,) = wait_for("the first reply", lambda: hosts_in(printed()))
        wait_for("its stamp", lambda: "made-from" in str(namespace.get("pod", old)["metadata"]))
        # Another name for the same image, so that the node has it.
        image = f"docker.io/{RAY_IMAGE}"
        assert pod_specs(cluster.get()["spec"])[1]["containers"][0]["image"] != image
        cluster.patch("/spec/workerGroupSpecs/0/template/spec/containers/0/image", image)
        wait_for("the old worker to go", lambda: printed() and old not in cluster.workers())
        (new,) = cluster.pods("worker")
        assert new["spec"]["containers"][0]["image"] == image
        assert hosts_in(printed())[-1] == name_of(new)
    assert "driver failed" not in cluster.sidecar_log() and cluster.sidecar_starts() == 1


def test_an_evicted_worker_finishes_its_task_while_a_replacement_starts(namespace):
    cluster = running_cluster(namespace, slow_to_stop=True)
    with cluster.driver(TWO_TASKS) as printed:
        (old,) = wait_for("the task", lambda: re.findall(r"Started on ([\w-]+)", printed()))
        cluster.evict(old)
        wait_for("both tasks to end", lambda: len(hosts_in(printed())) == 2)
        first, second = hosts_in(printed())
        assert first == old != second
        wait_for("only the replacement to be left", lambda: cluster.workers() == [second])
        assert cluster.replicas() == 1
