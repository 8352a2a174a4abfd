"""Patches, with the quirks that a guarded write has to live with."""

import pytest

from kuberay_provider.sandbox.apiserver.patches import STRATEGIC_PATCH
from tests.sandbox.apiserver.support import GROUP, add_cluster, add_pod, refusal

SCALE = {"op": "replace", "path": f"{GROUP}/replicas", "value": 3}


def patch(admin, namespace, operations):
    return admin.patch("rayclusters", namespace, "ray", operations)["spec"]["workerGroupSpecs"][0]


def test_a_guard_that_holds_lets_the_patch_through(admin, namespace):
    uid = add_cluster(admin, namespace)["metadata"]["uid"]
    guards = [
        {"op": "test", "path": "/metadata/uid", "value": uid},
        {"op": "test", "path": "/metadata/generation", "value": 1},
        {"op": "test", "path": f"{GROUP}/scaleStrategy", "value": None},
    ]
    assert patch(admin, namespace, [*guards, SCALE])["replicas"] == 3


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "test", "path": "/metadata/generation", "value": 2},
        {"op": "test", "path": f"{GROUP}/suspend", "value": False},
        {"op": "add", "path": f"{GROUP}/scaleStrategy/workersToDelete", "value": []},
        {"op": "replace", "path": "/spec/workerGroupSpecs/1/replicas", "value": 1},
        {"op": "remove", "path": f"{GROUP}/scaleStrategy"},
        {"op": "paint", "path": GROUP},
    ],
    ids=lambda operation: f"{operation['op']} {operation['path']}",
)
def test_a_patch_that_does_not_apply_has_no_causes_and_no_effect(admin, namespace, operation):
    cluster = add_cluster(admin, namespace)
    refused = refusal(patch, admin, namespace, [SCALE, operation])
    assert (refused["code"], refused["reason"], refused["details"]) == (422, "Invalid", {})
    assert refused["message"] == "the server rejected our request due to an error in our request"
    assert admin.get("rayclusters", namespace, "ray") == cluster


@pytest.mark.parametrize(
    ("key", "value"), [("replicas", "three"), ("scaleStrategy", {"workersToDelete": [1]})]
)
def test_a_schema_violation_has_causes(admin, namespace, key, value):
    add_cluster(admin, namespace)
    operation = {"op": "add", "path": f"{GROUP}/{key}", "value": value}
    refused = refusal(patch, admin, namespace, [operation])
    assert refused["code"] == 422 and refused["details"]["causes"]


def test_replacing_an_absent_key_adds_it(admin, namespace):
    add_cluster(admin, namespace)
    strategy = {"workersToDelete": ["p"]}
    operation = {"op": "replace", "path": f"{GROUP}/scaleStrategy", "value": strategy}
    assert patch(admin, namespace, [operation])["scaleStrategy"] == strategy


def test_a_patch_holds_ten_thousand_operations(admin, namespace):
    add_cluster(admin, namespace)
    assert refusal(patch, admin, namespace, [SCALE] * 10_001)["code"] == 413
    assert patch(admin, namespace, [SCALE] * 10_000)["replicas"] == 3


def test_a_body_holds_three_mebibytes(admin, namespace):
    add_cluster(admin, namespace)
    assert refusal(patch, admin, namespace, [SCALE | {"value": "x" * 3 * 2**20}])["code"] == 413


def test_a_merge_patch_adds_and_removes_keys(admin, namespace):
    add_pod(admin, namespace, "p", annotations={"stays": "1", "goes": "2"})
    edit = {"metadata": {"annotations": {"goes": None, "comes": "3"}}}
    annotations = admin.patch("pods", namespace, "p", edit)["metadata"]["annotations"]
    assert annotations == {"stays": "1", "comes": "3"}


def test_a_patch_that_names_an_old_version_conflicts(admin, namespace):
    add_cluster(admin, namespace)
    edit = {"metadata": {"resourceVersion": "1"}, "spec": {"suspend": True}}
    assert refusal(patch, admin, namespace, edit)["code"] == 409


def test_a_strategic_patch_is_for_pods_only(admin, namespace):
    add_cluster(admin, namespace)
    add_pod(admin, namespace, "p")
    edit = ({"metadata": {"annotations": {"a": "b"}}}, None, STRATEGIC_PATCH)
    pod = admin.request("PATCH", f"/api/v1/namespaces/{namespace}/pods/p", *edit)
    assert pod["metadata"]["annotations"] == {"a": "b"}
    cluster = f"/apis/ray.io/v1/namespaces/{namespace}/rayclusters/ray"
    assert refusal(admin.request, "PATCH", cluster, *edit)["code"] == 415


def test_a_container_grows_through_the_resize_subresource_only(admin, namespace):
    small, large = ({"requests": {"cpu": cpu}, "limits": {"cpu": cpu}} for cpu in "12")
    containers = [{"name": "ray", "image": "ray", "resources": small}]
    add_pod(admin, namespace, "p", containers=containers)
    grow = [{"op": "replace", "path": "/spec/containers/0/resources", "value": large}]
    assert refusal(admin.patch, "pods", namespace, "p", grow)["code"] == 422
    pod = admin.patch("pods", namespace, "p", grow, "resize")
    assert pod["spec"]["containers"][0]["resources"] == large
    shrink = {"spec": {"containers": [{"name": "ray", "resources": small}]}}
    path = f"/api/v1/namespaces/{namespace}/pods/p/resize"
    [container] = admin.request("PATCH", path, shrink, None, STRATEGIC_PATCH)["spec"]["containers"]
    assert (container["image"], container["resources"]) == ("ray", small)
