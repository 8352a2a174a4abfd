"""The watched pod source's tests, on the real API server."""

from tests.kube.test_pod_watch import *  # noqa: F403
