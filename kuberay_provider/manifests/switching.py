"""Apply a switch of the sidecar to a manifest, or to values for KubeRay's ray-cluster chart."""

from typing import Any

from kuberay_provider.manifests.clusters import as_raycluster, choose, only
from kuberay_provider.manifests.parsing import parse
from kuberay_provider.manifests.rewriting import rewrite
from kuberay_provider.manifests.sidecar import Head, Switch, SwitchError
from kuberay_provider.manifests.source import Source
from kuberay_provider.manifests.values import are_values, edit_values, new_values


def switch_manifest(
    source: Source, switch: Switch, name: str | None = None, namespace: str | None = None
) -> Source:
    """Switch every cluster in the file, or those with the given name and namespace."""
    documents = parse(source)
    if are_values(documents):
        raise source.error(
            "no RayCluster, RayJob or RayService here: pass a file that has one, "
            "or add -o helm if these are Helm values"
        )
    wanted: dict[int, Any] = {}
    for found in choose(source, documents, name, namespace):
        as_raycluster(source, found)  # a broken manifest is refused, not edited
        index = int(found.path[0])
        if index not in wanted:
            wanted[index] = documents[index].value()
        spec: Any = wanted
        for step in found.spec_path:
            spec = spec[step]
        try:
            _put_head(spec, switch(_head(spec), found.api_version != "ray.io/v1alpha1"))
        except SwitchError as error:
            raise source.error(f"{found}: {error}", found.node.start) from None
    return rewrite(source, documents, wanted)


def switch_values(
    source: Source | None, switch: Switch, name: str | None = None, namespace: str | None = None
) -> Source:
    """Helm values: the user's own edited, or new ones that keep a manifest's lists and options."""
    if source is None:
        return new_values({"enableInTreeAutoscaling": True}, switch)
    documents = parse(source)
    if are_values(documents):
        return edit_values(source, documents, switch)
    found = only(source, choose(source, documents, name, namespace))
    return new_values(_head(as_raycluster(source, found)["spec"]), switch)


def _owners(spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    pod = spec["headGroupSpec"]["template"]["spec"]
    return {
        "enableInTreeAutoscaling": spec,
        "autoscalerOptions": spec,
        "initContainers": pod,
        "volumes": pod,
    }


def _head(spec: dict[str, Any]) -> Head:
    ray = spec["headGroupSpec"]["template"]["spec"]["containers"][0]
    owners = _owners(spec) | {"securityContext": ray}
    return {key: owner[key] for key, owner in owners.items() if key in owner}


def _put_head(spec: dict[str, Any], head: Head) -> None:
    for key, owner in _owners(spec).items():
        if key in head:
            owner[key] = head[key]
        else:
            owner.pop(key, None)
