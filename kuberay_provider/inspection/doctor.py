"""All of `doctor`'s checks. One that cannot be made is reported as skipped, and stops no other."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kuberay_provider.inspection.findings import SEVERITIES, Finding, Report
from kuberay_provider.inspection.head import SidecarsLog, if_visible, read_head
from kuberay_provider.inspection.in_charge import who_is_in_charge
from kuberay_provider.inspection.permissions import check_own_permissions, check_service_account
from kuberay_provider.inspection.spec_checks import check_spec
from kuberay_provider.inspection.versions import KUBERAY_VERSION_ANNOTATION, check_version
from kuberay_provider.kube import ClusterApi, Forbidden, pod_source
from kuberay_provider.kube.paths import checked_name, pods_path
from kuberay_provider.objects.pod import CLUSTER_LABEL, GROUP_LABEL, HEAD, Pod
from kuberay_provider.objects.raycluster import RayCluster
from kuberay_provider.scaling.census import workers_by_group


def examine_file(cluster: RayCluster) -> Report:
    live_only = Finding(
        "skipped",
        "live",
        "a file does not show permissions, pods, or the versions of KubeRay and Kubernetes",
        "run doctor on the live cluster too",
    )
    return _report(cluster.name, cluster.namespace, [*check_spec(cluster), live_only])


def examine_live(clusters: ClusterApi) -> Report:
    return _report(clusters.name, clusters.namespace, _check_live(clusters))


def _report(name: str, namespace: str, findings: Iterable[Finding]) -> Report:
    return Report(name, namespace, sorted(findings, key=lambda it: SEVERITIES.index(it.severity)))


def _check_live(clusters: ClusterApi) -> Iterator[Finding]:
    yield from check_own_permissions(clusters)
    version = if_visible(clusters, "/version").get("gitVersion")
    yield from check_version("Kubernetes", version, "run 'kubectl version'")
    try:
        cluster = clusters.get()
        yield from check_spec(cluster)
        pods = pod_source("list", clusters.client, clusters.namespace, clusters.name).read().pods
    except Forbidden as denial:
        message = f"the remaining checks stopped at this: {denial}"
        yield Finding("error", "permissions", message, "grant that, and run doctor again")
        return
    yield from _removed_groups(cluster, pods)
    yield from _check_head(clusters, cluster, pods)
    in_charge = who_is_in_charge(cluster, read_head(clusters, pods), SidecarsLog(clusters))
    yield from (notice.as_finding() for notice in in_charge)


def _removed_groups(cluster: RayCluster, pods: Mapping[str, Pod]) -> Iterator[Finding]:
    staying = workers_by_group(pod for pod in pods.values() if not pod.ending)
    for name in sorted(staying.keys() - cluster.groups.keys()):
        selector = f"{CLUSTER_LABEL}={cluster.name},{GROUP_LABEL}={name}"
        yield Finding(
            "warning",
            "removed-group",
            f"group {name!r} is no longer in the spec, and KubeRay leaves its pods running "
            f"({len(staying[name])} now)",
            f"once their work is done: kubectl delete pods -n {cluster.namespace} -l {selector}",
        )


def _check_head(
    clusters: ClusterApi, cluster: RayCluster, pods: Mapping[str, Pod]
) -> Iterator[Finding]:
    head: dict[str, Any] = {}
    if name := next((p.name for p in pods.values() if p.kind == HEAD and not p.ending), None):
        head = if_visible(clusters, f"{pods_path(cluster.namespace)}/{checked_name('pod', name)}")
    annotations = {**cluster.annotations, **head.get("metadata", {}).get("annotations", {})}
    version = annotations.get(KUBERAY_VERSION_ANNOTATION)
    yield from check_version("KubeRay", version, "look at the operator's image tag")
    # The operator makes the account and its Role just before the head pod, and only to autoscale.
    if not cluster.document.get("spec", {}).get("enableInTreeAutoscaling"):
        return
    if account := head.get("spec", {}).get("serviceAccountName"):
        yield from check_service_account(clusters, account)
    else:
        message = "found no head pod with a service account to check"
        yield Finding("skipped", "permissions", message, "run doctor again once the head is up")
