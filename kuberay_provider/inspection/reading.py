"""A live cluster's status, read once or followed."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing

from kuberay_provider.inspection.demand import ask_gcs, not_told
from kuberay_provider.inspection.head import SidecarsLog, read_head
from kuberay_provider.inspection.head_endings import HeadEndings
from kuberay_provider.inspection.in_charge import who_is_in_charge
from kuberay_provider.inspection.status import ClusterStatus, cluster_status
from kuberay_provider.kube import ApiError, ClusterApi, PodSource, pod_source
from kuberay_provider.scaling.values import Snapshot

INTERVAL_S = 1.0  # the default Role may not watch a RayCluster, so it is polled


def read_status(clusters: ClusterApi, gcs_address: str | None) -> ClusterStatus:
    return _Reader(clusters, _pods("list", clusters), gcs_address).read()


def watch_status(
    clusters: ClusterApi, gcs_address: str | None, warn: Callable[[str], None]
) -> Iterator[ClusterStatus]:
    """Each status that differs from the last. After the first, an outage is only a warning."""
    with closing(_pods("watch", clusters)) as pods:
        reader = _Reader(clusters, pods, gcs_address)
        shown, outdated = reader.read(), False
        yield shown
        while True:
            time.sleep(INTERVAL_S)
            try:
                status = reader.read()
            except ApiError as error:
                if not error.passing:
                    raise
                if not outdated:
                    warn(f"this status is out of date: {error}")
                outdated = True
            else:
                if outdated or status != shown:
                    yield status
                shown, outdated = status, False


def _pods(kind: str, clusters: ClusterApi) -> PodSource:
    return pod_source(kind, clusters.client, clusters.namespace, clusters.name)


class _Reader:
    def __init__(self, clusters: ClusterApi, pods: PodSource, gcs_address: str | None) -> None:
        self._clusters, self._pods, self._gcs_address = clusters, pods, gcs_address
        self._endings, self._sidecars_log = HeadEndings(clusters, pods), SidecarsLog(clusters)

    def read(self) -> ClusterStatus:
        snapshot = Snapshot(self._clusters.get(), *self._pods.read())
        cluster, head = snapshot.cluster, read_head(self._clusters, snapshot.pods)
        if keeps_ending := self._endings.why_it_keeps_ending(cluster, head, time.time()):
            # Its sidecar and its GCS come and go with it, and would only make the status flicker.
            notices = who_is_in_charge(cluster, None, self._sidecars_log)
            unknown = not_told("the head keeps ending.")
            return cluster_status(snapshot, unknown, time.time(), notices, keeps_ending)
        notices = who_is_in_charge(cluster, head, self._sidecars_log)
        told = ask_gcs(snapshot, self._gcs_address, head, notices)
        return cluster_status(snapshot, told, time.time(), notices)
