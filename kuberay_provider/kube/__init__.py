"""The Kubernetes API server: credentials, requests, pods and RayClusters. Nothing of Ray."""

from kuberay_provider.kube.client import ApiClient, connect
from kuberay_provider.kube.clusters import ClusterApi
from kuberay_provider.kube.errors import ApiError, Forbidden, NotFound, Rejected, Unauthorized
from kuberay_provider.kube.pod_listing import PodView
from kuberay_provider.kube.pod_sources import PodSource, pod_source

__all__ = [
    "ApiClient",
    "ApiError",
    "ClusterApi",
    "Forbidden",
    "NotFound",
    "PodSource",
    "PodView",
    "Rejected",
    "Unauthorized",
    "connect",
    "pod_source",
]
