"""What runs in a local pod's container: one Ray node, described by the JSON in argv[1].

As under `ray start --block`, the container outlives a raylet that was drained and ends when one of
Ray's processes crashes. There is no dashboard and no metrics agent: they cost more than the rest.
"""

import json
import signal
import sys
import threading
from pathlib import Path
from typing import Any

from ray import _raylet
from ray._private import services
from ray._private.node import Node
from ray._private.parameter import RayParams

from kuberay_provider.sandbox.host.ports import LOOPBACK, Ports

OBJECT_STORE_BYTES = 80 * 2**20  # just over the least that Ray accepts
IDLE_AGENT = '/bin/sh -c "exec cat"'  # the shell swallows the flags that the raylet adds
NOT_SERVED = -1
CLEAN_EXITS = (0, signal.SIGTERM, -signal.SIGTERM, 128 + signal.SIGTERM)
HEAD_CONFIG = {
    "prestart_worker_first_driver": False,
    "enable_worker_prestart": False,
    "enable_metrics_collection": False,
    "memory_monitor_refresh_ms": 0,
}


class LightNode(Node):  # type: ignore[misc]
    def start_api_server(self, **_: Any) -> None:
        pass

    def start_raylet(self, *args: Any, **kwargs: Any) -> None:
        if hasattr(_raylet, "persist_port"):  # newer raylets wait to be told their agents' ports
            for name, port in {
                _raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME: NOT_SERVED,
                _raylet.METRICS_AGENT_PORT_NAME: NOT_SERVED,
                _raylet.METRICS_EXPORT_PORT_NAME: NOT_SERVED,
                _raylet.RUNTIME_ENV_AGENT_PORT_NAME: self._ray_params.runtime_env_agent_port,
            }.items():
                _raylet.persist_port(self._session_dir, self._node_id, name, port)
        super().start_raylet(*args, **kwargs)


def replace_agents() -> None:
    """A raylet insists on its agents, so give it ones that only wait for their input to end."""
    start = services.start_ray_process

    def start_without_agents(command: list[str], *args: Any, **kwargs: Any) -> Any:
        flags = [part.partition("=")[0] for part in command]
        command = [
            f"{flag}={IDLE_AGENT}" if flag.endswith("_agent_command") else part
            for flag, part in zip(flags, command, strict=True)
        ]
        return start(command, *args, **kwargs)

    services.start_ray_process = start_without_agents


def parameters(spec: dict[str, Any], ports: Ports) -> RayParams:
    resources = dict(spec["resources"])
    head_or_worker = (
        {
            "gcs_server_port": int(spec["gcs_address"].rpartition(":")[2]),
            "_system_config": HEAD_CONFIG,
        }
        if spec["head"]
        else {"gcs_address": spec["gcs_address"]}
    )
    return RayParams(
        node_ip_address=LOOPBACK,  # at any other address, Ray listens on every interface
        num_cpus=int(resources.pop("CPU", 0)),
        num_gpus=int(resources.pop("GPU", 0)),
        memory=resources.pop("memory", None),
        object_store_memory=OBJECT_STORE_BYTES,
        resources=resources,
        labels=spec["labels"],
        raylet_socket_name=spec["files"] + ".raylet",
        plasma_store_socket_name=spec["files"] + ".store",
        no_monitor=True,
        include_dashboard=False,
        include_log_monitor=spec["head"],  # all nodes share its log directory
        dashboard_agent_listen_port=0,
        runtime_env_agent_port=ports.reserve(),
        min_worker_port=0,
        max_worker_port=0,
        **head_or_worker,
    )


def main(spec: dict[str, Any]) -> int:
    replace_agents()
    ports = Ports()
    node = LightNode(
        parameters(spec, ports), head=spec["head"], shutdown_at_exit=False, spawn_reaper=False
    )
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    Path(spec["files"] + ".ready").touch()
    while not stopping.wait(0.2):
        if any(process.returncode not in CLEAN_EXITS for _, process in node.dead_processes()):
            return 1
    # On SIGTERM a raylet tells the GCS that it is leaving, which spares a wait for health checks.
    raylet = node.all_processes["raylet"][0].process
    raylet.terminate()
    raylet.wait()
    return 0


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1])))
