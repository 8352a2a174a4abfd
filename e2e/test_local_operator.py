"""The local operator's and kubelet's tests, on the real API server."""

import pytest

pytest.register_assert_rewrite("tests.sandbox")

from tests.sandbox.test_kubelet import *  # noqa: E402, F403
from tests.sandbox.test_operator import *  # noqa: E402, F403
from tests.sandbox.test_reconciler import *  # noqa: E402, F403
