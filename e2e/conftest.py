"""Here `api_server` is a real kube-apiserver, from KUBEBUILDER_ASSETS."""

import pytest

from kuberay_provider.sandbox.real_apiserver import RealApiServer
from tests.fixtures import admin, namespace, relay  # noqa: F401

# Tests that the modules here import from tests/ should still explain a failed assert.
pytest.register_assert_rewrite("tests.sandbox", "tests.scenarios")


@pytest.fixture(scope="session")
def api_server():
    with RealApiServer() as server:
        yield server
