"""A GCS and an API server that answer from memory, alike for our sidecar and for Ray's."""

import json
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path
from typing import Any

import jsonpatch
from msgspec.structs import replace
from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient

from kuberay_provider.kube import PodView
from kuberay_provider.kube.pod_decoding import decode_pod_json, to_pod
from kuberay_provider.model.pod import Pod
from kuberay_provider.model.ray_state import RayNode, RayState, TaskRun
from kuberay_provider.model.work import OnDrain, Work, WorkReport
from kuberay_provider.ray_internals.cluster import RealRay
from kuberay_provider.ray_internals.gcs import Gcs
from kuberay_provider.ray_internals.holds import Holds
from kuberay_provider.ray_internals.work_reader import WorkReader


class GcsClient:
    """It says `reply`, and agrees to every drain."""

    def __init__(self) -> None:
        self.reply, self.drains = b"", 0

    def get_cluster_resource_state(self, **_: Any) -> bytes:
        return self.reply

    def drain_node(self, *_: Any, **__: Any) -> tuple[bool, str]:
        self.drains += 1
        return True, ""

    def drain_nodes(self, node_ids: list[bytes], *_: Any, **__: Any) -> list[bytes]:
        self.drains += len(node_ids)
        return node_ids

    def internal_kv_get(self, *_: Any, **__: Any) -> bytes:
        return b"benchmark"

    def _nothing(self, *_: Any, **__: Any) -> bytes:
        return b""

    get_cluster_status = report_autoscaling_state = internal_kv_put = _nothing


class Ray(RealRay):
    """Every tenth busy node has an actor, and each has run tasks of one second."""

    now = 0.0
    tables = ""  # the address of a GCS whose actors take the place of those

    def __init__(self, gcs: Gcs, _on_new_work: object) -> None:
        self._gcs, self._holds, self.start_times = gcs, Holds(gcs.address), gcs.start_times
        self.drain_idle, self.stop_node = gcs.drain_idle, gcs.stop_node

    @cached_property
    def _busy(self) -> list[str]:
        return [node.id for node in self.state().nodes if node.working]

    def work(self, nodes: Collection[RayNode], everywhere: bool) -> WorkReport:
        if self.tables and everywhere:
            report = WorkReader(self.tables).read((), everywhere)
            return replace(report, inspected={node.id: self.now for node in nodes})
        actors = {node: [Work("actor", on_drain=OnDrain.STAYS)] for node in self._busy[::10]}
        return WorkReport(actors, {node.id: self.now for node in nodes}, everywhere or bool(nodes))

    def work_now(self, node: RayNode) -> list[Work]:
        return []

    def recent_tasks(self, limit: int) -> list[TaskRun]:
        times = self.now - 2, self.now - 1
        nodes = self._busy[:limit]
        return [TaskRun(f"{node}{self.now}", node, "task", {"CPU": 1}, *times) for node in nodes]

    def set_holds(self, node_ids: Collection[str], state: RayState) -> None:
        """Holds are placed by another process."""


class ApiServer:
    """The RayCluster and the pods in `folder`. It accepts a patch of a pod, and drops it."""

    def __init__(self, folder: Path) -> None:
        self._cluster = json.loads((folder / "cluster").read_text())
        self._pods = folder / "pods"

    def request(
        self, method: str, path: str, params: Any = (), body: Any = None, content_type: str = ""
    ) -> bytes:
        """As our `ApiClient` has it."""
        if "rayclusters" in path:
            if method == "PATCH" and "dryRun" not in params:
                jsonpatch.apply_patch(self._cluster, body, in_place=True)
                self._cluster["metadata"]["generation"] += 1
            return json.dumps(self._cluster).encode()
        if path.startswith("pods?"):
            items = self._pods.read_bytes().replace(b"\n", b",")
            return b'{"metadata": {"resourceVersion": "1"}, "items": [%b]}' % items
        return b'{"metadata": {"resourceVersion": "1"}}'

    def fetch(self, decode: Callable[[bytes], Any], *request: Any) -> Any:
        return decode(self.request(*request))

    def read(self, *, fresh: bool = False, resize_detail: bool = False) -> PodView:
        """As our watch has it."""
        return PodView(self._watched, listed=fresh)

    @cached_property
    def _watched(self) -> dict[str, Pod]:
        with self._pods.open("rb") as lines:
            return {pod.name: pod for line in lines if (pod := to_pod(decode_pod_json(line)))}

    def serve_ray(self) -> None:
        def patch(_: object, path: str, payload: list[dict[str, Any]]) -> Any:
            # A real API server lets `replace` add a key.
            adding = [{**each, "op": "add"} for each in payload]
            return json.loads(self.request("PATCH", path, body=adding))

        KubernetesHttpApiClient.get = lambda _, path: json.loads(self.request("GET", path))
        KubernetesHttpApiClient.patch = patch
