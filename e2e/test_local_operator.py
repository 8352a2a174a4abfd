"""The local operator's and kubelet's tests, on the real API server."""

from tests.sandbox.kubelet.test_kubelet import *  # noqa: F403
from tests.sandbox.operator.test_operator import *  # noqa: F403
from tests.sandbox.operator.test_reconciler import *  # noqa: F403
