"""The embedded API server's tests, on the real one: what passes on both is true of Kubernetes."""

from tests.sandbox.apiserver.test_access import *  # noqa: F403
from tests.sandbox.apiserver.test_patches import *  # noqa: F403
from tests.sandbox.apiserver.test_reads import *  # noqa: F403
from tests.sandbox.apiserver.test_writes import *  # noqa: F403
