"""Here `api_server` is the embedded one. e2e/ imports some of these tests to run on a real one."""

import pytest

from kuberay_provider.sandbox.apiserver import EmbeddedApiServer
from tests.fixtures import admin, namespace, relay  # noqa: F401


@pytest.fixture(scope="session")
def api_server():
    with EmbeddedApiServer() as server:
        yield server
