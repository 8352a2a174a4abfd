"""Our v2 loop on a real GCS, except that Ray's nodes and demand are read from a file.

The version of that state is how many seconds the scaler's clock is ahead. Each pass is reported.
"""

import threading
import time
from pathlib import Path
from typing import Any

from ray.core.generated.autoscaler_pb2 import ClusterResourceState, GetClusterResourceStateReply

from benchmarks.documents import CLUSTER
from benchmarks.probes import arguments, memory_mib, report
from kuberay_provider.kube import ClusterApi, connect, pod_source
from kuberay_provider.ray_internals.gcs import Gcs
from kuberay_provider.scaler import Scaler
from kuberay_provider.settings import Settings
from kuberay_provider.sidecar.reporting import Reporting
from kuberay_provider.sidecar.session import Session
from kuberay_provider.sidecar.v2.autoscaler import PassResult, V2Autoscaler
from kuberay_provider.sidecar.v2.loop import Loop


class MadeUpGcs(Gcs):
    def __init__(self, address: str, state_file: str) -> None:
        super().__init__(address)
        self._state_file = Path(state_file)
        self._seconds_ahead = 0

    def clock(self) -> float:
        return time.time() + self._seconds_ahead

    def resource_state(self) -> ClusterResourceState:
        reply = GetClusterResourceStateReply.FromString(self._state_file.read_bytes())
        self._seconds_ahead = reply.cluster_resource_state.cluster_resource_state_version
        return reply.cluster_resource_state

    def drain_idle(self, node_id_hex: str, message: str) -> bool:
        return True


def report_each_pass() -> None:
    run_pass = V2Autoscaler.run_pass

    def reported(self: V2Autoscaler, state: ClusterResourceState, *more: Any) -> PassResult:
        began = time.thread_time()
        result = run_pass(self, state, *more)
        report(
            cpu=time.thread_time() - began,
            version=state.cluster_resource_state_version,
            pods=len(result.view.snapshot.pods),
            memory=memory_mib("VmRSS"),
            peak=memory_mib("VmHWM"),
        )
        return result

    V2Autoscaler.run_pass = reported


def main(namespace: str, gcs_address: str, state_file: str) -> None:
    report_each_pass()
    gcs, settings, changed = MadeUpGcs(gcs_address, state_file), Settings(), threading.Event()
    clusters, reporting = ClusterApi(connect(), namespace, CLUSTER), Reporting(gcs.session_name)
    reporting.publish(gcs, gcs.log_dir())
    pods = pod_source("watch", clusters.client, namespace, CLUSTER, changed.set)
    scaler = Scaler(clusters, pods, settings, clock=gcs.clock, on_event=reporting.metrics.on_event)
    session = Session(settings, clusters, gcs, reporting, threading.Event(), lambda: None)
    Loop(session, scaler, changed).run()


if __name__ == "__main__":
    main(**arguments())
