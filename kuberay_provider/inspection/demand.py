"""What only the sidecar knows, fetched from the GCS where it publishes it.

No address is guessed: it is the one that the user gave, or the head pod's own when we run there.
"""

import os
from collections.abc import Mapping

import msgspec

from kuberay_provider.objects.pod import HEAD
from kuberay_provider.scaling.explanation import Explanation
from kuberay_provider.scaling.values import Snapshot
from kuberay_provider.settings import SettingError
from kuberay_provider.sidecar.address import GCS_PORT, split_address

TIMEOUT_S = 5.0


class Unknown(msgspec.Struct, frozen=True):
    why: str


def fetch_explanation(snapshot: Snapshot, address: str | None) -> Explanation | Unknown:
    address = address or ambient_address(snapshot, os.environ)
    if address is None:
        return Unknown(
            "no GCS address is known. Pass --gcs-address HOST:PORT, or run this in the head pod."
        )
    from kuberay_provider.sidecar.gcs import read_explanation  # imports Ray

    published = read_explanation(address, TIMEOUT_S)
    if not published:
        return Unknown(
            f"the GCS at {address} did not answer, or our sidecar has reported nothing to it. "
            "Check the address and RAY_AUTH_TOKEN."
        )
    try:
        explanation = msgspec.json.decode(published, type=Explanation)
    except msgspec.DecodeError:
        return Unknown("the sidecar's report is unreadable. Use the version that the sidecar runs.")
    if explanation.cluster_uid != snapshot.cluster.uid:
        return Unknown(f"the GCS at {address} belongs to another RayCluster. Check the address.")
    return explanation


def ambient_address(snapshot: Snapshot, environ: Mapping[str, str]) -> str | None:
    # RAY_ADDRESS may also be "auto", or the URL of a Ray client or job server.
    if _is_host_and_port(address := environ.get("RAY_ADDRESS", "")):
        return address
    this_pod = snapshot.pods.get(environ.get("RAY_HEAD_POD_NAME", ""))
    if this_pod is None or this_pod.kind != HEAD:
        return None
    head = snapshot.cluster.document.get("spec", {}).get("headGroupSpec") or {}
    address = f"127.0.0.1:{(head.get('rayStartParams') or {}).get('port', GCS_PORT)}"
    return address if _is_host_and_port(address) else None


def _is_host_and_port(address: str) -> bool:
    try:
        split_address(address)
    except SettingError:
        return False
    return True
