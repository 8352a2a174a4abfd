"""The local operator's rules, on KubeRay's own operator if KUBERAY_OPERATOR names it."""

from tests.sandbox.operator.test_conformance import *  # noqa: F403
