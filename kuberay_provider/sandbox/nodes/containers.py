"""Starts the Ray node of a pod. Its manifest gives resources and labels, never a command."""

import itertools
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kuberay_provider.node_types import NodeType
from kuberay_provider.objects.raycluster import HEAD_GROUP, V2_VARIABLE
from kuberay_provider.sandbox.host.processes import Process, Processes


def uses_v2(cluster: Mapping[str, Any]) -> bool:
    """Whether that RayCluster's head tells its autoscaler to be v2, which is the default."""
    spec = cluster["spec"]
    if version := (spec.get("autoscalerOptions") or {}).get("version"):
        return bool(version == "v2")
    variables = spec["headGroupSpec"]["template"]["spec"]["containers"][0].get("env") or ()
    return not any(
        variable["name"] == V2_VARIABLE and variable.get("value", "").lower() in ("0", "false")
        for variable in variables
    )


@dataclass(frozen=True)
class Container:
    process: Process
    ready_file: Path

    @property
    def ready(self) -> bool:
        """Whether its node has joined the cluster."""
        return self.ready_file.exists()


@dataclass
class RayContainers:
    processes: Processes
    env: Mapping[str, str]
    _numbers: "itertools.count[int]" = field(default_factory=itertools.count)

    def start(self, pod: str, ip: str, node_type: NodeType, *, v2: bool) -> Container:
        files = self.processes.directory / f"node{next(self._numbers)}"
        # A raylet that declares a TPU asks a cloud's metadata server about it.
        resources = {k: v for k, v in node_type.resources.items() if not k.startswith("TPU")}
        spec = {
            "head": node_type.name == HEAD_GROUP,
            "gcs_address": self.env["RAY_ADDRESS"],
            "resources": {**resources, f"node:{ip}": 1},
            "labels": dict(node_type.labels),
            "files": str(files),
        }
        env = {
            **self.env,
            "RAY_CLOUD_INSTANCE_ID": pod,
            "RAY_NODE_TYPE_NAME": node_type.name,
            V2_VARIABLE: str(int(v2)),
        }
        command = [sys.executable, "-m", f"{__package__}.node", json.dumps(spec)]
        return Container(self.processes.start(pod, command, env), files.with_suffix(".ready"))
