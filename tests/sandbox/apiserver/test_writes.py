"""Creating, replacing and deleting, as Kubernetes does it."""

from datetime import datetime, timezone

import pytest

from kuberay_provider.sandbox import builders
from tests.sandbox.apiserver.support import add_cluster, add_pod, names, refusal, version


def test_a_new_pod_gets_an_identity_defaults_and_a_pending_status(admin, namespace):
    containers = [{"name": "ray", "image": "ray", "resources": {"limits": {"cpu": 2}}}]
    pod = add_pod(admin, namespace, "p", status=builders.running(), containers=containers)
    assert pod == admin.get("pods", namespace, "p")
    assert {"uid", "creationTimestamp", "resourceVersion"} <= pod["metadata"].keys()
    assert pod["metadata"]["namespace"] == namespace
    assert pod["spec"]["restartPolicy"] == "Always"
    assert pod["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "2"}
    assert pod["status"]["phase"] == "Pending"


def test_a_gated_pod_says_so_and_cannot_be_bound(admin, namespace):
    pod = add_pod(admin, namespace, "p", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    assert [each["reason"] for each in pod["status"]["conditions"]] == ["SchedulingGated"]
    assert refusal(admin.bind, namespace, "p", "node")["code"] == 409


def test_a_pod_is_bound_once(admin, namespace):
    add_pod(admin, namespace, "p")
    admin.bind(namespace, "p", "node")
    pod = admin.get("pods", namespace, "p")
    assert pod["spec"]["nodeName"] == "node"
    assert [(c["type"], c["status"]) for c in pod["status"]["conditions"]] == [
        ("PodScheduled", "True")
    ]
    assert refusal(admin.bind, namespace, "p", "other")["code"] == 409


def test_a_generated_name_fits_in_a_label(admin, namespace):
    pod = builders.pod("ray", "a", "unused") | {"metadata": {"generateName": "w" * 70}}
    first, second = (admin.create("pods", namespace, pod)["metadata"]["name"] for _ in range(2))
    assert first != second
    assert len(first) == 63 and first.startswith("w" * 58)


def test_a_dry_run_stores_nothing(admin, namespace):
    admin.create("pods", namespace, builders.pod("ray", "a", "p"), dryRun="All")
    assert names(admin.list("pods", namespace)) == []
    cluster = add_cluster(admin, namespace)
    reply = admin.patch("rayclusters", namespace, "ray", {"spec": {"suspend": True}}, dryRun="All")
    assert reply["spec"]["suspend"] is True
    assert admin.get("rayclusters", namespace, "ray") == cluster


def test_a_name_is_taken_once(admin, namespace):
    add_pod(admin, namespace, "p")
    refused = refusal(add_pod, admin, namespace, "p")
    assert (refused["reason"], refused["message"]) == ("AlreadyExists", 'pods "p" already exists')


@pytest.mark.parametrize("options", [{"name": "P_"}, {"group": "a b"}, {"containers": []}])
def test_an_invalid_pod_is_refused_with_causes(admin, namespace, options):
    refused = refusal(add_pod, admin, namespace, **{"name": "p", **options})
    assert refused["code"] == 422 and refused["details"]["causes"]


def test_what_is_missing_is_named(admin, namespace):
    refused = refusal(admin.get, "rayclusters", namespace, "ray")
    assert refused["message"] == 'rayclusters.ray.io "ray" not found'
    assert refused["details"] == {"name": "ray", "group": "ray.io", "kind": "rayclusters"}
    assert refusal(add_pod, admin, "nowhere", "p")["message"] == 'namespaces "nowhere" not found'


def test_a_group_takes_the_defaults_of_the_crd(admin, namespace):
    template = builders.worker_group("a")["template"]
    group = {"groupName": "a", "template": template, "replicas": None, "suspend": None}
    cluster = admin.create("rayclusters", namespace, builders.raycluster("ray", group))
    [stored] = cluster["spec"]["workerGroupSpecs"]
    counts = [stored[key] for key in ("replicas", "minReplicas", "maxReplicas", "numOfHosts")]
    assert counts == [0, 0, 2**31 - 1, 1]
    assert not {"scaleStrategy", "suspend"} & stored.keys()


def test_both_api_versions_serve_one_object(admin, namespace):
    uid = add_cluster(admin, namespace)["metadata"]["uid"]
    old = admin.request("GET", f"/apis/ray.io/v1alpha1/namespaces/{namespace}/rayclusters/ray")
    assert (old["apiVersion"], old["metadata"]["uid"]) == ("ray.io/v1alpha1", uid)


@pytest.mark.parametrize(
    ("patch", "subresource", "generation"),
    [
        ({"spec": {"suspend": True}}, "", 2),
        ({"metadata": {"annotations": {"a": "b"}}}, "", 1),
        ({"status": {"state": "ready"}}, "status", 1),
    ],
)
def test_only_the_spec_moves_the_generation(admin, namespace, patch, subresource, generation):
    before = add_cluster(admin, namespace)
    after = admin.patch("rayclusters", namespace, "ray", patch, subresource)
    assert after["metadata"]["generation"] == generation
    assert version(after) != version(before)


def test_status_and_spec_are_written_apart(admin, namespace):
    add_cluster(admin, namespace)
    both = {"spec": {"suspend": True}, "status": {"state": "ready"}}
    cluster = admin.patch("rayclusters", namespace, "ray", both, "status")
    assert (cluster["spec"].get("suspend"), cluster["status"]["state"]) == (None, "ready")
    cluster = admin.patch("rayclusters", namespace, "ray", both | {"status": {"state": "failed"}})
    assert (cluster["spec"]["suspend"], cluster["status"]["state"]) == (True, "ready")


def test_a_write_that_changes_nothing_takes_no_version(admin, namespace):
    cluster = add_cluster(admin, namespace)
    assert version(admin.replace("rayclusters", namespace, cluster)) == version(cluster)


def test_a_replacement_needs_the_latest_version(admin, namespace):
    stale = add_cluster(admin, namespace)
    stale["spec"]["suspend"] = True
    assert admin.replace("rayclusters", namespace, stale)["spec"]["suspend"] is True
    assert refusal(admin.replace, "rayclusters", namespace, stale)["reason"] == "Conflict"
    del stale["metadata"]["resourceVersion"]
    assert refusal(admin.replace, "rayclusters", namespace, stale)["code"] == 422


def test_a_cluster_made_again_is_another_cluster(admin, namespace):
    first = add_cluster(admin, namespace)
    admin.delete("rayclusters", namespace, "ray")
    assert add_cluster(admin, namespace)["metadata"]["uid"] != first["metadata"]["uid"]


def test_a_pod_on_a_node_stays_until_its_kubelet_confirms(admin, namespace):
    add_pod(admin, namespace, "p", nodeName="node", terminationGracePeriodSeconds=3600)
    admin.delete("pods", namespace, "p")
    admin.delete("pods", namespace, "p", grace=7200)
    metadata = admin.get("pods", namespace, "p")["metadata"]
    deadline = datetime.strptime(metadata["deletionTimestamp"], "%Y-%m-%dT%H:%M:%S%z")
    assert 3000 < (deadline - datetime.now(timezone.utc)).total_seconds() <= 3600
    assert metadata["deletionGracePeriodSeconds"] == 3600
    admin.delete("pods", namespace, "p", grace=0)
    assert names(admin.list("pods", namespace)) == []


def test_a_pod_with_nothing_to_stop_goes_at_once(admin, namespace):
    add_pod(admin, namespace, "unbound")
    add_pod(admin, namespace, "failed", nodeName="node")
    admin.patch("pods", namespace, "failed", {"status": builders.failed()}, "status")
    for name in ("unbound", "failed"):
        admin.delete("pods", namespace, name)
    assert names(admin.list("pods", namespace)) == []


@pytest.mark.parametrize("kind", ["pods", "rayclusters"])
def test_a_finalizer_holds_an_object_until_it_is_taken_off(admin, namespace, kind):
    add_pod(admin, namespace, "ray")
    add_cluster(admin, namespace)
    admin.patch(kind, namespace, "ray", {"metadata": {"finalizers": ["example.com/hold"]}})
    admin.delete(kind, namespace, "ray")
    metadata = admin.get(kind, namespace, "ray")["metadata"]
    assert "deletionTimestamp" in metadata and metadata["generation"] == 2
    admin.patch(kind, namespace, "ray", {"metadata": {"finalizers": []}})
    assert refusal(admin.get, kind, namespace, "ray")["code"] == 404


def test_a_deletion_can_insist_on_a_uid(admin, namespace):
    add_pod(admin, namespace, "p")
    path, options = f"/api/v1/namespaces/{namespace}/pods/p", {"preconditions": {"uid": "other"}}
    assert refusal(admin.request, "DELETE", path, options)["code"] == 409
