"""Tests on the cluster that KUBECONFIG names. CONTRIBUTING.md says what it must have."""

import subprocess

import pytest

from e2e_cluster.namespace import Namespace, kubectl


@pytest.fixture(scope="session", autouse=True)
def kuberay():
    try:
        kubectl("get", "crd", "rayclusters.ray.io", "--request-timeout=30s")
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.exit(f"needs kubectl, and a cluster in KUBECONFIG that has KubeRay: {error}", 1)


@pytest.fixture
def namespace(tmp_path):
    with Namespace(tmp_path) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def shared_namespace(tmp_path_factory):
    with Namespace(tmp_path_factory.mktemp("shared")) as namespace:
        yield namespace


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when != "teardown":
        for value in item.funcargs.values():
            if isinstance(value, Namespace):
                report.sections.append((f"namespace {value.name}", value.describe()))
    return report
