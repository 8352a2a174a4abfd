"""The pods that the operator makes from a RayCluster, and what it reads back from them."""

import copy
import re
import secrets

from kuberay_provider.objects.pod import (
    CLUSTER_LABEL,
    GROUP_LABEL,
    HEAD,
    KIND_LABEL,
    REPLICA_LABEL,
    WORKER,
    Pod,
)
from kuberay_provider.objects.raycluster import HEAD_GROUP, Group, RayCluster
from kuberay_provider.sandbox.admin import Object

_MAX_PREFIX = 50  # leaves room for the kind and a random suffix within 63 characters


def label(pod: Object, key: str) -> str:
    return str(pod["metadata"].get("labels", {}).get(key, ""))


def is_ready(pod: Object) -> bool:
    conditions = pod.get("status", {}).get("conditions") or ()
    return any(it["type"] == "Ready" and it["status"] == "True" for it in conditions)


def is_orphan(pod: Object, cluster_uid: str | None) -> bool:
    owners = pod["metadata"].get("ownerReferences") or ()
    return any(owner["kind"] == "RayCluster" and owner["uid"] != cluster_uid for owner in owners)


def read_pod(pod: Object) -> Pod:
    """Only the fields that `decide` reads."""
    spec, status = pod["spec"], pod.get("status", {})
    ray_ended = any(
        container["name"] == spec["containers"][0]["name"] and "terminated" in container["state"]
        for container in status.get("containerStatuses") or ()
    )
    return Pod(
        name=pod["metadata"]["name"],
        group=label(pod, GROUP_LABEL),
        replica=label(pod, REPLICA_LABEL) or None,
        finished=status.get("phase") in ("Failed", "Succeeded")
        or (ray_ended and spec.get("restartPolicy") == "Never"),
    )


def new_replica(cluster: RayCluster, group: Group) -> list[Object]:
    """One pod for each host. The head is a group named HEAD_GROUP."""
    spec = cluster.document["spec"]
    if group.name == HEAD_GROUP:
        kind, prefix, group_spec = HEAD, cluster.name, spec["headGroupSpec"]
    else:
        kind, prefix = WORKER, f"{cluster.name}-{group.name}"
        group_spec = spec["workerGroupSpecs"][group.index]
    labels = {CLUSTER_LABEL: cluster.name, GROUP_LABEL: group.name, KIND_LABEL: kind}
    if group.hosts > 1:
        labels[REPLICA_LABEL] = _random_name(group.name, "replica")
    return [
        _new_pod(cluster, _random_name(prefix, kind), labels, group_spec["template"])
        for _ in range(group.hosts)
    ]


def _new_pod(cluster: RayCluster, name: str, labels: dict[str, str], template: Object) -> Object:
    metadata, spec = template.get("metadata") or {}, copy.deepcopy(template.get("spec") or {})
    if (cluster.document["spec"].get("autoscalerOptions") or {}).get("version") == "v2":
        spec["restartPolicy"] = "Never"
    owner = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "controller": True}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            **metadata,
            "name": name,
            "namespace": cluster.namespace,
            "labels": {**(metadata.get("labels") or {}), **labels},
            "ownerReferences": [{**owner, "name": cluster.name, "uid": cluster.uid}],
        },
        "spec": spec,
    }


def _random_name(prefix: str, kind: str) -> str:
    start = re.sub(r"[^a-z0-9]", "-", prefix[: _MAX_PREFIX - 2].lower())
    return f"{start}-{kind}-{secrets.token_hex(3)}"
