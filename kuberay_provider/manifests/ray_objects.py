"""A RayCluster, RayJob or RayService as a whole, for checks that need more than its cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kuberay_provider.manifests.clusters import Found, as_raycluster, matching
from kuberay_provider.manifests.parsing import parse
from kuberay_provider.manifests.source import ManifestError, Source, read_source
from kuberay_provider.manifests.surprises import Surprise, surprises


@dataclass(frozen=True, eq=False)
class RayObject:
    kind: str
    name: str
    namespace: str
    document: Mapping[str, Any]  # as kubectl would send it
    cluster: Mapping[str, Any] | None = None  # as a RayCluster, unless it borrows one or is broken
    borrowed: str = ""  # the name in a RayJob's clusterSelector
    surprises: Sequence[Surprise] = ()
    fault: str = ""  # why its cluster cannot be read


def load_objects(file: str, name: str | None, namespace: str | None) -> list[RayObject]:
    """All in the file with this name and namespace. A broken one does not hide the others."""
    source = read_source(file)
    chosen = matching(source, parse(source), name, namespace)
    return [read_object(source, found, namespace) for found in chosen]


def read_object(source: Source, found: Found, namespace: str | None) -> RayObject:
    cluster, fault = None, ""
    try:
        if not (found.borrows and found.has_selector):
            cluster = as_raycluster(source, found, namespace)
    except ManifestError as error:
        fault = str(error)
    return RayObject(
        found.kind,
        found.name,
        found.namespace or namespace or "default",
        found.node.value(),
        cluster,
        found.borrowed,
        surprises(source, found.node),
        fault,
    )
