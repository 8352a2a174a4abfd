"""Here `api_server` is a real kube-apiserver, from KUBEBUILDER_ASSETS."""

import pytest

from kuberay_provider.sandbox.real_apiserver import RealApiServer
from tests.fixtures import admin, namespace, relay  # noqa: F401

# A test that a module here imports from tests/ should still explain a failed assert.
pytest.register_assert_rewrite("tests")


@pytest.fixture(scope="session")
def api_server():
    with RealApiServer() as server:
        yield server
