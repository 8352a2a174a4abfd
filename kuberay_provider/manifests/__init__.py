"""Users' manifests: read as people save them, and edited with their text kept."""

from kuberay_provider.manifests.clusters import load_cluster
from kuberay_provider.manifests.source import ManifestError

__all__ = ["ManifestError", "load_cluster"]
