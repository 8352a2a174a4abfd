"""The CPU time of whole v2 passes, against the API server and a made-up GCS."""

import logging
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ray.autoscaler._private.kuberay.autoscaling_config import AutoscalingConfigProducer
from ray.autoscaler.v2.autoscaler import Autoscaler
from ray.autoscaler.v2.instance_manager.config import KubeRayConfigReader
from ray.autoscaler.v2.instance_manager.reconciler import Reconciler
from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply

from benchmarks.documents import CLUSTER, GROUP
from benchmarks.probes import arguments, give_ray_its_token, report
from benchmarks.results import OURS
from kuberay_provider.kube import ClusterApi, connect, pod_source
from kuberay_provider.scaler import Scaler
from kuberay_provider.settings import Settings
from kuberay_provider.sidecar.reporting import Reporting
from kuberay_provider.sidecar.v2.autoscaler import V2Autoscaler

Pass = Callable[[bytes], dict[str, float]]  # from the GCS's reply to milliseconds


def ours(clusters: ClusterApi) -> Pass:
    pods = pod_source("watch", clusters.client, clusters.namespace, CLUSTER)
    scaler = Scaler(clusters, pods, Settings())
    gcs: Any = SimpleNamespace(report=lambda state, _: state.SerializeToString(), start_times=None)
    autoscaler = V2Autoscaler(scaler, gcs, Reporting("benchmark"))

    def run(reply: bytes) -> dict[str, float]:
        began = time.process_time()
        scaler.read_cluster()
        autoscaler.run_pass(GetClusterResourceStateReply.FromString(reply).cluster_resource_state)
        return {"pass": 1000 * (time.process_time() - began)}

    return run


def rays(clusters: ClusterApi) -> Pass:
    give_ray_its_token()
    gcs, costs, reconcile = SimpleNamespace(), {}, Reconciler.reconcile
    reader = KubeRayConfigReader(AutoscalingConfigProducer(CLUSTER, clusters.namespace))
    metrics = Reporting("benchmark").ray_metrics
    autoscaler = Autoscaler("benchmark", reader, gcs, metrics_reporter=metrics)

    def timed_reconcile(**given: Any) -> Any:
        began = time.process_time()
        state = reconcile(**given)
        costs["reconciler"] = 1000 * (time.process_time() - began)
        return state

    def run(reply: bytes) -> dict[str, float]:
        gcs.get_cluster_resource_state = lambda **_: reply
        began = time.process_time()
        autoscaler.update_autoscaling_state().SerializeToString()  # None if the pass failed
        return {"pass": 1000 * (time.process_time() - began), **costs}

    Reconciler.reconcile = timed_reconcile
    return run


def main(peer: str, namespace: str, before: str, during: str, repeats: int) -> None:
    """`before` and `during` are files that hold the GCS's reply."""
    logging.disable(logging.INFO)
    clusters = ClusterApi(connect(), namespace, CLUSTER)
    run = (ours if peer == OURS else rays)(clusters)
    run(Path(before).read_bytes())  # takes over the pods
    costs = [run(Path(during).read_bytes()) for _ in range(repeats)]
    medians = {part: statistics.median(cost[part] for cost in costs) for part in costs[0]}
    report(replicas=clusters.get().groups[GROUP].replicas, **medians)


if __name__ == "__main__":
    main(**arguments())
