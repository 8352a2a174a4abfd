"""A stand-in for KubeRay's operator that makes and deletes pods by the same rules."""

from kuberay_provider.sandbox.operator.controller import Operator
from kuberay_provider.sandbox.operator.decision import Decision, decide

__all__ = ["Decision", "Operator", "decide"]
