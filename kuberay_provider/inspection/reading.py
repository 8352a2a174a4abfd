"""A live cluster's status, read once or followed."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing

from kuberay_provider.inspection.demand import fetch_explanation
from kuberay_provider.inspection.status import ClusterStatus, cluster_status
from kuberay_provider.kube import ApiError, ClusterApi, PodSource, pod_source
from kuberay_provider.scaling.values import Snapshot

INTERVAL_S = 1.0  # the default Role may not watch a RayCluster, so it is polled


def read_status(clusters: ClusterApi, gcs_address: str | None) -> ClusterStatus:
    return _read(clusters, _pods("list", clusters), gcs_address)


def watch_status(
    clusters: ClusterApi, gcs_address: str | None, warn: Callable[[str], None]
) -> Iterator[ClusterStatus]:
    """Each status that differs from the last. After the first, an outage is only a warning."""
    with closing(_pods("watch", clusters)) as pods:
        shown, outdated = _read(clusters, pods, gcs_address), False
        yield shown
        while True:
            time.sleep(INTERVAL_S)
            try:
                status = _read(clusters, pods, gcs_address)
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


def _read(clusters: ClusterApi, pods: PodSource, gcs_address: str | None) -> ClusterStatus:
    snapshot = Snapshot(clusters.get(), *pods.read())
    return cluster_status(snapshot, fetch_explanation(snapshot, gcs_address), time.time())
