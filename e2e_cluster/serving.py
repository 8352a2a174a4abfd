"""A RayService named `example`, whose one Serve replica answers with the name of its pod."""

import yaml

from e2e_cluster.cluster import Cluster
from e2e_cluster.manifests import owner_of_cluster, spec_with_module
from e2e_cluster.namespace import wait_for

URL = "http://example-serve-svc:8000/"
APPLICATION = """
import socket
from ray import serve

@serve.deployment
def host():
    return socket.gethostname()

app = host.bind()
"""


def ray_service(namespace):
    """Stores the application in the namespace, and returns the manifest."""
    spec = spec_with_module(namespace, "hosts", APPLICATION)
    config = yaml.safe_dump({"applications": [{"name": "hosts", "import_path": "hosts:app"}]})
    return owner_of_cluster("RayService", serveConfigV2=config, rayClusterConfig=spec)


def serving_cluster(namespace):
    """Waits until the service takes traffic."""

    def active():
        status = namespace.get("rayservice", "example").get("status", {})
        return status.get("numServeEndpoints") and status["activeServiceStatus"]["rayClusterName"]

    return Cluster(namespace, wait_for("the service to take traffic", active))


def answering_host(cluster):
    """Sends one request through the Kubernetes Service, once that routes to a pod."""
    return cluster.exec("wget", "-qO-", "--retry-connrefused", "--timeout=10", URL)
