"""`kuberay-provider demo`: a job on the sandbox, scaled by the real sidecar, shown as it runs."""

from kuberay_provider.sandbox.demo.run import run_demo
from kuberay_provider.sandbox.demo.scenarios import SCENARIOS
from kuberay_provider.sandbox.demo.view import view_for

__all__ = ["SCENARIOS", "run_demo", "view_for"]
