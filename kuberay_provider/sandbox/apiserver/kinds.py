"""Where pods and RayClusters differ: defaults, validation, and what each kind of write may change.

Only the fields that scaling reads are checked. Unknown fields are kept.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import msgspec

from kuberay_provider.sandbox.admin import Object
from kuberay_provider.sandbox.apiserver.selectors import LABEL_VALUE
from kuberay_provider.sandbox.apiserver.status import invalid
from kuberay_provider.sandbox.builders import timestamp

_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)]


class _Metadata(msgspec.Struct):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []


class _Container(msgspec.Struct):
    name: str
    image: str


class _PodSpec(msgspec.Struct):
    containers: Annotated[list[_Container], msgspec.Meta(min_length=1)]


class _ScaleStrategy(msgspec.Struct, rename="camel"):
    workers_to_delete: list[str] = []


class _Group(msgspec.Struct, rename="camel"):
    group_name: str
    template: Object
    replicas: _Int32 = 0
    min_replicas: _Int32 = 0
    max_replicas: _Int32 = 0
    num_of_hosts: _Int32 = 0
    idle_timeout_seconds: _Int32 = 0
    priority: _Int32 = 0
    suspend: bool = False
    ray_start_params: dict[str, str] = {}
    scale_strategy: _ScaleStrategy | None = None


class _ClusterSpec(msgspec.Struct, rename="camel"):
    head_group_spec: Object
    worker_group_specs: list[_Group] = []


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


class Kind:
    name: ClassVar[str]
    resource: ClassVar[str]  # with its API group
    api_versions: ClassVar[tuple[str, ...]]  # the first is the stored one
    subresources: ClassVar[tuple[str, ...]] = ("status",)
    fields: ClassVar[tuple[str, ...]] = ("metadata.name", "metadata.namespace")
    merge_keys: ClassVar[Mapping[str, str] | None] = None
    needs_version_to_replace: ClassVar[bool] = False
    spec_schema: ClassVar[type]

    def admit(self, document: Object) -> None:
        """Refuse a document that breaks the schema, and fill in the defaults of a sound one."""
        for section, schema in (("metadata", _Metadata), ("spec", self.spec_schema)):
            try:
                msgspec.convert(document.get(section), schema)
            except msgspec.ValidationError as error:
                raise invalid(document, section, str(error)) from None
        metadata = document["metadata"]
        if not _NAME.fullmatch(str(metadata.get("name", ""))):
            raise invalid(document, "metadata.name", "must be a lowercase RFC 1123 subdomain")
        if not all(map(LABEL_VALUE.fullmatch, metadata.get("labels", {}).values())):
            raise invalid(document, "metadata.labels", "a value is not a valid label")

    def first_status(self, document: Object, now: float) -> Object | None:
        return None

    def check_update(self, old: Object, new: Object, subresource: str) -> None:
        """Refuse a change to what is immutable."""

    def grace_period(self, document: Object, asked: int | None) -> int:
        return 0


class RayClusters(Kind):
    name = "RayCluster"
    resource = "rayclusters.ray.io"
    api_versions = ("ray.io/v1", "ray.io/v1alpha1")
    needs_version_to_replace = True
    spec_schema = _ClusterSpec

    def admit(self, document: Object) -> None:
        super().admit(document)
        defaults = {"replicas": 0, "minReplicas": 0, "maxReplicas": 2**31 - 1, "numOfHosts": 1}
        for group in document["spec"].get("workerGroupSpecs", ()):
            group.update({**defaults, "priority": 0, **group})


class Pods(Kind):
    name = "Pod"
    resource = "pods"
    api_versions = ("v1",)
    subresources = ("status", "resize", "binding")
    fields = (*Kind.fields, "spec.nodeName", "spec.restartPolicy", "status.phase", "status.podIP")
    merge_keys: ClassVar[Mapping[str, str]] = {"containers": "name", "conditions": "type"}
    spec_schema = _PodSpec

    def admit(self, document: Object) -> None:
        super().admit(document)
        document["spec"].setdefault("restartPolicy", "Always")
        document["spec"].setdefault("terminationGracePeriodSeconds", 30)
        for container in document["spec"]["containers"]:
            resources = container.setdefault("resources", {})
            if "limits" in resources:
                resources["requests"] = resources["limits"] | resources.get("requests", {})
            for amounts in (resources.get("limits", {}), resources.get("requests", {})):
                amounts.update({name: str(amount) for name, amount in amounts.items()})

    def first_status(self, document: Object, now: float) -> Object:
        if not document["spec"].get("schedulingGates"):
            return {"phase": "Pending"}
        gated = {
            "type": "PodScheduled",
            "status": "False",
            "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastTransitionTime": timestamp(now),
        }
        return {"phase": "Pending", "conditions": [gated]}

    def check_update(self, old: Object, new: Object, subresource: str) -> None:
        mutable = {"image", "schedulingGates", "tolerations", "activeDeadlineSeconds"}
        mutable = {"resize": {"resources"}, "binding": {"nodeName"}}.get(subresource, mutable)

        def fixed(spec: Object) -> list[Object]:
            parts = [{**spec, "containers": None}, *spec["containers"]]
            return [{key: part[key] for key in part.keys() - mutable} for part in parts]

        if fixed(old["spec"]) != fixed(new["spec"]):
            raise invalid(new, "spec", "Forbidden: pod updates may not change these fields")

    def grace_period(self, document: Object, asked: int | None) -> int:
        spec, phase = document["spec"], document["status"].get("phase")
        if not spec.get("nodeName") or phase in ("Failed", "Succeeded"):
            return 0  # no kubelet has anything to stop
        return int(spec["terminationGracePeriodSeconds"] if asked is None else asked)
