"""Ray's GCS, as the sidecar uses it.

Calls have a time limit. A dry run only reads, and nothing is written to a passive GCS.
"""

import logging
import multiprocessing
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ray._private.ray_constants import KV_NAMESPACE_SESSION
from ray._raylet import GcsClient
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import (
    AutoscalingState,
    ClusterResourceState,
    GetClusterResourceStateReply,
)
from ray.core.generated.gcs_pb2 import GcsNodeInfo

from kuberay_provider.sidecar import compat
from kuberay_provider.sidecar.address import NotUp, knock

EXPLANATION_KEY = b"kuberay-provider/explanation"
TIMEOUT_S = 15

log = logging.getLogger(__name__)


class Gcs:
    def __init__(self, address: str, *, dry_run: bool = False) -> None:
        """Raises NotUp if nothing listens at `address`, or if its head is still starting."""
        self.address = address
        self.client = _connect(address, TIMEOUT_S)
        name = self.client.internal_kv_get(b"session_name", KV_NAMESPACE_SESSION, TIMEOUT_S)
        if not name:
            raise NotUp("the head is still starting")
        self.session_name: str = name.decode()
        # Called before the first pass and after each promotion, to write what names the leader.
        self.on_active: Callable[[], None] = lambda: None
        self._dry_run = dry_run
        self._active: bool | None = None
        self._explanation: bytes | None = None
        self._start_times: dict[bytes, float] = {}

    def runs_v2(self) -> bool:
        return bool(is_autoscaler_v2(fetch_from_server=True, gcs_client=self.client))

    def log_dir(self) -> Path:
        """Raises NotUp until the head's raylet has registered."""
        nodes = self.client.get_all_node_info(TIMEOUT_S, state_filter=GcsNodeInfo.ALIVE)
        for node in nodes.values():
            if node.is_head_node:
                return compat.log_dir(self.client, node, TIMEOUT_S)
        raise NotUp("the head is still starting")

    def resource_state(self) -> ClusterResourceState:
        reply = self.client.get_cluster_resource_state(timeout_s=TIMEOUT_S)
        return GetClusterResourceStateReply.FromString(reply).cluster_resource_state

    def is_active(self) -> bool:
        """False while the GCS is passive: another head is then in charge."""
        active = compat.is_leader(self.client)
        if active != self._active:
            if not active:
                log.warning("The GCS is passive: autoscaling pauses until this head is promoted.")
            elif self._active is False:
                log.info("The GCS was promoted: autoscaling resumes.")
            if active and not self._dry_run:
                self._explanation = None
                self.on_active()
            self._active = active
        return active

    def report(self, state: AutoscalingState, explanation: bytes) -> None:
        """Publish what `ray status` and `kuberay-provider status` show."""
        if not self._dry_run:
            self.client.report_autoscaling_state(state.SerializeToString(), timeout_s=TIMEOUT_S)
            self.explain(explanation)

    def explain(self, explanation: bytes) -> None:
        """An empty explanation withdraws the last one."""
        if explanation != self._explanation:
            self.put(EXPLANATION_KEY, explanation)
            self._explanation = explanation

    def put(self, key: bytes, value: bytes) -> None:
        if not self._dry_run:
            self.client.internal_kv_put(key, value, True, timeout=TIMEOUT_S)

    def drain_idle(self, node_id_hex: str, message: str) -> bool:
        """Ask a node to stop if it is still idle. True if it agreed."""
        if self._dry_run:
            return False
        try:
            accepted, refusal = compat.drain_idle(self.client, node_id_hex, message, TIMEOUT_S)
        except Exception as error:
            log.warning("Could not drain Ray node %s: %s", node_id_hex, error)
            return False
        if not accepted:
            log.info("Ray node %s stays: %s", node_id_hex, refusal)
        return accepted

    def stop_node(self, node_id_hex: str) -> bool:
        """Stop a node whatever it runs. True if the GCS accepted."""
        if self._dry_run:
            return False
        try:
            return bool(self.client.drain_nodes([bytes.fromhex(node_id_hex)], TIMEOUT_S))
        except Exception as error:
            log.warning("Could not stop Ray node %s: %s", node_id_hex, error)
            return False

    def start_times(self, node_ids: Collection[bytes]) -> dict[bytes, float]:
        """When these Ray nodes started, dead ones too. Those that the GCS forgot are left out."""
        if any(node_id not in self._start_times for node_id in node_ids):
            self._start_times = {
                node.node_id: node.start_time_ms / 1000
                for node in self.client.get_all_node_info(TIMEOUT_S).values()
            }
        return {id_: self._start_times[id_] for id_ in node_ids if id_ in self._start_times}


def read_explanation(address: str, timeout: float) -> bytes | None:
    """What the sidecar last explained: empty if nothing, None if the GCS did not answer in time."""
    # In a process of its own, since Ray's client retries without limit, prints, and may exit.
    fork = multiprocessing.get_context("fork")
    reader, writer = fork.Pipe(duplex=False)
    fetcher = fork.Process(target=_send_explanation, args=(address, timeout, writer))
    fetcher.start()
    writer.close()
    try:
        return reader.recv_bytes() if reader.poll(timeout) else None
    except EOFError:
        return None
    finally:
        reader.close()
        fetcher.kill()
        fetcher.join()


def _send_explanation(address: str, timeout: float, writer: Connection) -> None:
    with suppress(Exception), _muted():
        writer.send_bytes(_connect(address, timeout).internal_kv_get(EXPLANATION_KEY) or b"")


def _connect(address: str, timeout: float) -> Any:
    knock(address, timeout)
    compat.require_token()
    with _muted():
        return GcsClient(address=address)


@contextmanager
def _muted() -> Iterator[None]:
    """Ray's C++ client prints each failure that it also raises."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with open(os.devnull, "wb") as nowhere:
            for descriptor in saved:
                os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
