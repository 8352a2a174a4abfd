"""The tests of the whole sidecar, on the real API server."""

from tests.whole.test_capacity import *  # noqa: F403
from tests.whole.test_demand import *  # noqa: F403
from tests.whole.test_disturbances import *  # noqa: F403
from tests.whole.test_reasons import *  # noqa: F403
from tests.whole.test_steering import *  # noqa: F403
