"""Ray's own sidecar, for the RayCluster named in argv, on the API server that KUBECONFIG names.

It expects to be in a pod: the GCS on port 6379, a token at a fixed path, and HTTPS. Only those
three are changed.
"""

import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from ray.autoscaler._private.kuberay import node_provider, run_autoscaler


def main(name: str, namespace: str) -> None:
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    server, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    credentials: tuple[Any, ...] = (
        {"Authorization": f"Bearer {user['token']}"},
        server.get("certificate-authority", True),
    )
    if hasattr(node_provider, "KUBERAY_CLIENT_CERT_PATH"):  # newer Ray also takes a certificate
        credentials += (None,)
    url_in_a_pod = node_provider.url_from_resource

    def url(*args: Any, **kwargs: Any) -> str:
        parts = urlsplit(url_in_a_pod(*args, **kwargs))
        return str(server["server"] + parts._replace(scheme="", netloc="").geturl())

    node_provider.url_from_resource = url
    node_provider.load_k8s_secrets = lambda: credentials
    run_autoscaler.build_address = lambda *_: os.environ["RAY_ADDRESS"]
    run_autoscaler.run_kuberay_autoscaler(name, namespace)


if __name__ == "__main__":
    main(*sys.argv[1:])
