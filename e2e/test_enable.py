"""What `enable` prints passes the real API server's strict validation."""

import os

import pytest
import yaml

from kuberay_provider.sandbox.admin import AdminError
from tests.manifests.files import CLUSTER, ROOT, cluster_spec, enabled, kuberay_samples, removed

EXAMPLE = ROOT / "config/raycluster.yaml"
STRICT = {"fieldValidation": "Strict", "dryRun": "All"}


def as_raycluster(text):
    """We have no CRD for a RayJob or RayService, so their cluster spec stands in for them."""
    (document,) = (each for each in yaml.safe_load_all(text) if each and "Ray" in each["kind"])
    head = {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "strict"}}
    return head | {"spec": cluster_spec(document)}


@pytest.mark.parametrize("route", [[], ["--via-env"]], ids=["args", "env"])
@pytest.mark.parametrize("path", [EXAMPLE, *kuberay_samples()])
def test_the_server_keeps_every_field(admin, namespace, path, route):
    cluster = as_raycluster(enabled(path.read_text(), *route))
    served = admin.create("rayclusters", namespace, cluster, **STRICT)
    assert served["spec"]["autoscalerOptions"] == cluster["spec"]["autoscalerOptions"]
    assert "kuberay-provider" not in str(as_raycluster(removed(yaml.safe_dump(served)))["spec"])


@pytest.mark.skipif(not os.environ.get("KUBERAY_CRD"), reason="needs the CRD's v1alpha1")
def test_the_server_keeps_every_field_of_v1alpha1(admin, namespace):
    text = CLUSTER.replace("ray.io/v1", "ray.io/v1alpha1")
    cluster = yaml.safe_load(enabled(text))
    del cluster["spec"]["workerGroupSpecs"][0]["labels"]  # new in v1
    path = f"/apis/ray.io/v1alpha1/namespaces/{namespace}/rayclusters"
    served = admin.request("POST", path, cluster, STRICT)
    assert served["spec"]["autoscalerOptions"] == cluster["spec"]["autoscalerOptions"]


@pytest.mark.skipif(not os.environ.get("KUBERAY_CRD"), reason="our own CRD takes any field")
def test_strict_validation_would_notice_a_wrong_field(admin, namespace):
    cluster = as_raycluster(EXAMPLE.read_text().replace("readOnly:", "readonly:"))
    with pytest.raises(AdminError, match="unknown field"):
        admin.create("rayclusters", namespace, cluster, **STRICT)


def test_the_init_container_meets_the_restricted_pod_security_level(admin):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    restricted = {"metadata": {"generateName": "restricted-", "labels": labels}}
    namespace = admin.request("POST", "/api/v1/namespaces", restricted)["metadata"]["name"]
    head = yaml.safe_load(EXAMPLE.read_text())["spec"]["headGroupSpec"]["template"]["spec"]
    spec = {"containers": head["initContainers"], "volumes": head["volumes"]}
    pod = {"metadata": {"name": "installer"}, "spec": spec}
    admin.create("pods", namespace, pod, **STRICT)
    del spec["containers"][0]["securityContext"]
    with pytest.raises(AdminError, match="PodSecurity"):
        admin.create("pods", namespace, pod, **STRICT)
