"""leave_note.py NAMESPACE POD WHY: note on the head pod why Ray's own sidecar runs in our place.

It does what sidecar/fallback_note.py does, for when our package cannot be imported. So it uses only
the standard library of any Python 3 from 3.6, and the credentials that Ray's own sidecar uses.
"""

import json
import os
import ssl
import sys
import time
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from urllib.parse import quote

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
ANNOTATION = "kuberay-provider/fallback"
MAX_LENGTH = 500
PAUSES_S = [1, 2, 4, 8, 15, 30] + [60] * 60  # The API server may be down as the pod starts.


def annotate(namespace, pod, why):
    """Returns the HTTP status."""
    setting = os.environ.get
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(setting("RAY_KUBERAY_CA_CERT_PATH") or SERVICE_ACCOUNT / "ca.crt")
    certificate = setting("RAY_KUBERAY_CLIENT_CERT_PATH")
    if certificate:
        tls.load_cert_chain(certificate, setting("RAY_KUBERAY_CLIENT_KEY_PATH"))
    headers = {"Content-Type": "application/merge-patch+json", "User-Agent": "kuberay-provider"}
    token = SERVICE_ACCOUNT / "token"
    if token.exists():
        headers["Authorization"] = "Bearer " + token.read_text().strip()
    host = setting("KUBERNETES_SERVICE_HOST") or "kubernetes.default"
    port = int(setting("KUBERNETES_SERVICE_PORT_HTTPS") or 443)
    host = host.replace("https://", "").strip("[]")
    server = HTTPSConnection(host, port, timeout=30, context=tls)
    try:
        path = f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(pod, safe='')}"
        patch = {"metadata": {"annotations": {ANNOTATION: why[:MAX_LENGTH]}}}
        server.request("PATCH", path, json.dumps(patch), headers)
        return server.getresponse().status
    finally:
        server.close()


for attempt, pause in enumerate(PAUSES_S):
    try:
        status = annotate(*sys.argv[1:])
        failure, lasting = f"HTTP {status}", status in (403, 404)
    except (OSError, HTTPException) as error:
        status, failure, lasting = None, error, isinstance(error, FileNotFoundError)
    except ValueError:  # Its message may quote the token.
        status, failure, lasting = None, "the token or the port is malformed", True
    if status == 200:
        break
    if attempt == 0:
        print(f"Cannot note on the head pod which sidecar runs: {failure}", file=sys.stderr)
    if lasting:
        break
    time.sleep(pause)
