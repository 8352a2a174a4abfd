"""The checks that need only the RayCluster, so that they work on a file."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from kuberay_provider.inspection.findings import Finding
from kuberay_provider.inspection.refusals import check_refusals
from kuberay_provider.inspection.versions import check_version, ray_version
from kuberay_provider.node_types import node_types
from kuberay_provider.objects.raycluster import RayCluster
from kuberay_provider.settings import Settings
from kuberay_provider.steering import read_steering

_CAUSE_AND_FIX = re.compile(r"(.+): ([a-z]+ .+)")  # either part may quote JSON
# These wrote once, or for the autoscaler: none keeps a copy that it will write back.
_HARMLESS_MANAGERS = {
    "kubectl-create",
    "kubectl-edit",
    "kubectl-patch",
    "kuberay-operator",
    "python-requests",  # Ray's own sidecar
}


def check_spec(cluster: RayCluster) -> Iterator[Finding]:
    spec = cluster.document.get("spec", {})
    yield from _autoscaling(cluster)
    yield from check_version("Ray", ray_version(spec), "set spec.rayVersion")
    yield from _unreadable_groups(cluster)
    yield from _namesakes(spec.get("workerGroupSpecs") or [])
    yield from check_refusals(spec)
    for problem in read_steering(cluster, Settings()).problems:
        yield Finding("warning", "annotations", problem, "correct or remove that annotation")
    yield from _other_managers(cluster)


def _autoscaling(cluster: RayCluster) -> Iterator[Finding]:
    if not cluster.document.get("spec", {}).get("enableInTreeAutoscaling"):
        yield Finding(
            "error",
            "autoscaling",
            "enableInTreeAutoscaling is not true, so no sidecar runs, and the operator may "
            "delete busy pods when replicas goes down",
            "set enableInTreeAutoscaling: true",
        )
    if cluster.halted:
        message = "the RayCluster is suspended or being deleted, so nothing scales"
        yield Finding("warning", "suspended", message, "set suspend: false to resume it")


def _unreadable_groups(cluster: RayCluster) -> Iterator[Finding]:
    for name, node_type in node_types(cluster.document).items():
        if node_type.problem:
            parts = _CAUSE_AND_FIX.fullmatch(node_type.problem)
            cause, fix = parts.groups() if parts else (node_type.problem, "correct that group")
            message = f"group {name!r} is unreadable: {cause}"
            yield Finding("error", "unreadable-group", message, fix)
        if parts_of := [key for key, amount in node_type.resources.items() if amount % 1]:
            message = (
                f"group {name!r} offers a fraction of {', '.join(parts_of)}, and Ray 2.61 refuses "
                "to start such a node"
            )
            yield Finding("warning", "fractions", message, "count it in smaller, whole units")


def _namesakes(groups: list[Mapping[str, Any]]) -> Iterator[Finding]:
    for name, count in Counter(group["groupName"] for group in groups).items():
        if count > 1:
            message = f"{count} groups are named {name!r}, and their pods cannot be told apart"
            yield Finding("error", "group-names", message, "give each group its own groupName")


def _other_managers(cluster: RayCluster) -> Iterator[Finding]:
    for manager in sorted(set(cluster.other_writers) - _HARMLESS_MANAGERS):
        yield Finding(
            "warning",
            "replicas-owner",
            f"{manager!r} owns workerGroupSpecs, so its next apply may reset replicas and "
            "workersToDelete",
            "have it leave those two fields alone; in Argo CD, list them in ignoreDifferences "
            "and set RespectIgnoreDifferences=true",
        )
