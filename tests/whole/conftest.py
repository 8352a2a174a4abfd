"""Each test has a Ray head and a RayCluster of its own. e2e/whole runs them on a real server."""

import pytest

from kuberay_provider.sandbox import Sandbox


@pytest.fixture
def sandbox(api_server):
    with Sandbox(api_server) as sandbox:
        yield sandbox
