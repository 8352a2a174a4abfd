import pytest

from kuberay_provider.sandbox import Sandbox


@pytest.fixture
def sandbox(api_server):
    with Sandbox(api_server) as sandbox:
        yield sandbox
