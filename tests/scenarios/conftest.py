from tests.scenarios.world import no_pauses, world  # noqa: F401
