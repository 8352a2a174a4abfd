"""Each test has a Ray head and a namespace of its own, on the real API server.

When KUBERAY_OPERATOR names the binary of KubeRay's operator, that runs in place of ours.
"""

import os

import pytest

from e2e.whole.kuberay_operator import KubeRaySandbox, install_crds
from kuberay_provider.sandbox import Sandbox


@pytest.fixture(scope="session")
def kuberay_operator(api_server):
    if binary := os.environ.get("KUBERAY_OPERATOR"):
        if not os.path.isfile(binary) or not os.access(binary, os.X_OK):
            pytest.fail(f"cannot run {binary}: correct KUBERAY_OPERATOR, or unset it", False)
        install_crds(api_server.admin)
    return binary


@pytest.fixture
def sandbox(api_server, kuberay_operator):
    with (
        KubeRaySandbox(api_server, kuberay_operator) if kuberay_operator else Sandbox(api_server)
    ) as sandbox:
        yield sandbox
