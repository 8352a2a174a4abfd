"""Apply a switch of the sidecar to a manifest, or to values for KubeRay's ray-cluster chart."""

from collections.abc import Callable
from typing import Any

from kuberay_provider.manifests.clusters import as_raycluster, choose, find, only
from kuberay_provider.manifests.layout import to_yaml
from kuberay_provider.manifests.nodes import Map, Node, is_null
from kuberay_provider.manifests.parsing import parse
from kuberay_provider.manifests.rewriting import rewrite
from kuberay_provider.manifests.schema import HELM_HEAD, conform
from kuberay_provider.manifests.sidecar import Head, SwitchError, is_switched_in
from kuberay_provider.manifests.source import Source

Switch = Callable[[Head], Head]

# The chart mounts this, and a list in the user's values takes the place of the chart's own.
_LOG_VOLUME = {"name": "log-volume", "emptyDir": {}}
_CHART_KEYS = {"head", "worker", "image", "common", "additionalWorkerGroups"}


def switch_manifest(
    source: Source, switch: Switch, name: str | None = None, namespace: str | None = None
) -> Source:
    """Switch every cluster in the file, or those with the given name and namespace."""
    documents = parse(source)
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
            _put_head(spec, switch(_head(spec)))
        except SwitchError as error:
            raise source.error(f"{found}: {error}", found.node.start) from None
    return rewrite(source, documents, wanted)


def switch_values(
    source: Source | None, switch: Switch, name: str | None = None, namespace: str | None = None
) -> Source:
    """Helm values: the user's own edited, or new ones that keep a manifest's lists and options."""
    head: Head = {"enableInTreeAutoscaling": True}
    if source is not None:
        documents = parse(source)
        if _is_values(documents):
            values = documents[0].value()
            if (node := documents[0].fields().get("head")) and not is_null(node):
                conform(source, node, HELM_HEAD, "head")
            if new_head := _switch_for_chart(values.get("head") or {}, switch):
                values["head"] = new_head
            elif values.get("head"):
                del values["head"]
            return rewrite(source, documents, {0: values})
        found = only(source, choose(source, documents, name, namespace))
        head = _head(as_raycluster(source, found)["spec"])
        if not any(volume.get("name") == _LOG_VOLUME["name"] for volume in head.get("volumes", ())):
            head["volumes"] = [*head.get("volumes", ()), _LOG_VOLUME]
    return Source("values", to_yaml({"head": _switch_for_chart(head, switch)}))


def _is_values(documents: list[Node]) -> bool:
    if len(documents) != 1 or not isinstance(documents[0], Map) or any(find(documents)):
        return False
    keys = documents[0].fields().keys()
    return "kind" not in keys and bool(keys & _CHART_KEYS)


def _switch_for_chart(head: Head, switch: Switch) -> Head:
    switched = switch(head)
    if "volumes" not in head and is_switched_in(switched):
        switched["volumes"] = [_LOG_VOLUME, *switched.get("volumes", ())]
    elif is_switched_in(head) and switched.get("volumes") == [_LOG_VOLUME]:
        del switched["volumes"]  # the chart's default
    return switched


def _owners(spec: dict[str, Any]) -> dict[str, dict[str, Any]]:
    pod = spec["headGroupSpec"]["template"]["spec"]
    return {
        "enableInTreeAutoscaling": spec,
        "autoscalerOptions": spec,
        "initContainers": pod,
        "volumes": pod,
    }


def _head(spec: dict[str, Any]) -> Head:
    return {key: owner[key] for key, owner in _owners(spec).items() if key in owner}


def _put_head(spec: dict[str, Any], head: Head) -> None:
    for key, owner in _owners(spec).items():
        if key in head:
            owner[key] = head[key]
        else:
            owner.pop(key, None)
