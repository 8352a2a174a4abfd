"""A stand-in for the scheduler and the kubelet, which runs each pod as a process."""

from kuberay_provider.sandbox.kubelet.controller import Kubelet
from kuberay_provider.sandbox.kubelet.history import PodLife
from kuberay_provider.sandbox.kubelet.local_pod import Behaviour

__all__ = ["Behaviour", "Kubelet", "PodLife"]
