"""The provider's scenarios, on the real API server."""

from tests.scenarios.test_adapter import *  # noqa: F403
from tests.scenarios.test_bad_api_server import *  # noqa: F403
from tests.scenarios.test_expectations import *  # noqa: F403
from tests.scenarios.test_nodes import *  # noqa: F403
from tests.scenarios.test_races import *  # noqa: F403
from tests.scenarios.test_replicas import *  # noqa: F403
from tests.scenarios.test_under_v1 import *  # noqa: F403
from tests.scenarios.world import no_pauses, world  # noqa: F401
