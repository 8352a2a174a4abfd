"""Asks a sandbox's GCS things from a process of its own, since a process can join only one Ray.

That process stays up, so only the first call waits for Ray to be imported. Calls and answers are
lines of JSON.
"""

import json
import socket
import sys
from collections.abc import Mapping
from typing import Any

from kuberay_provider.errors import ProviderError
from kuberay_provider.sandbox.host.processes import Processes

ANSWER_TIMEOUT_S = 90


class RayLink:
    def __init__(self, processes: Processes, env: Mapping[str, str]) -> None:
        ours, theirs = socket.socketpair()
        ours.settimeout(ANSWER_TIMEOUT_S)
        with ours, theirs:
            command = [sys.executable, "-m", __name__, env["RAY_ADDRESS"], str(theirs.fileno())]
            self._process = processes.start("link", command, env, [theirs.fileno()])
            self._stream = ours.makefile("rw")

    def call(self, function: str, **arguments: Any) -> Any:
        print(json.dumps([function, arguments]), file=self._stream, flush=True)
        line = self._stream.readline()
        error, result = json.loads(line) if line else (self._process.log, None)
        if error is not None:
            raise ProviderError(f"{function} failed in the sandbox's Ray: {error}")
        return result

    def close(self) -> None:
        self._process.kill()
        self._stream.close()


def _serve(address: str, descriptor: int) -> None:
    import ray
    from ray.autoscaler.sdk import request_resources
    from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply, NodeStatus
    from ray.experimental.internal_kv import _initialize_internal_kv

    def nodes() -> dict[str, str]:
        reply = GetClusterResourceStateReply.FromString(gcs.get_cluster_resource_state())
        states = reply.cluster_resource_state.node_states
        dead_first = sorted(states, key=lambda node: node.status != NodeStatus.DEAD)
        return {node.instance_id: NodeStatus.Name(node.status) for node in dead_first}

    functions = {"nodes": nodes, "request_resources": request_resources}
    ray.is_initialized = lambda: True  # a request needs only the GCS, and a driver would cost a job
    stream = socket.socket(fileno=descriptor).makefile("rw")
    while line := stream.readline():
        function, arguments = json.loads(line)
        try:
            gcs = ray._raylet.GcsClient(address=address)  # anew, as the GCS may have restarted
            _initialize_internal_kv(gcs)
            answer = [None, functions[function](**arguments)]
        except Exception as error:
            answer = [repr(error), None]
        print(json.dumps(answer), file=stream, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
