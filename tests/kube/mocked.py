"""Addresses and bodies for the API server that `responses` stands in for."""

from kuberay_provider.sandbox import builders

SERVER = "https://api.test"
TOKEN = "s3cret-token"
PODS = f"{SERVER}/api/v1/namespaces/ns/pods"
CLUSTER = f"{SERVER}/apis/ray.io/v1/namespaces/ns/rayclusters/c"
DOCUMENT = builders.raycluster("c", builders.worker_group("a", replicas=2), namespace="ns")


def page(*names, next_page=None, version="7"):
    metadata = {"resourceVersion": version} | ({"continue": next_page} if next_page else {})
    return {"metadata": metadata, "items": [builders.pod("c", "a", name) for name in names]}


def status(message, **details):
    return {"kind": "Status", "status": "Failure", "message": message, "details": details}
