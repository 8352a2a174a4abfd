"""Tokens, the sidecar's Role, and refused pods."""

from contextlib import closing

import pytest

from kuberay_provider.sandbox.admin import Admin
from tests.sandbox.apiserver.support import add_cluster, add_pod, names, refusal, version

ANNOTATE = {"metadata": {"annotations": {"a": "b"}}}


def client(server, token):
    return closing(Admin(server.url, token, server.ca_file))


def test_an_unknown_token_is_unauthorized(api_server):
    with client(api_server, "guess") as stranger:
        assert refusal(stranger.list, "pods", "default")["code"] == 401


def test_the_sidecar_may_read_and_patch(api_server, admin, namespace):
    add_cluster(admin, namespace)
    add_pod(admin, namespace, "ray")
    with client(api_server, api_server.token_for(namespace)) as sidecar:
        for kind in ("pods", "rayclusters"):
            sidecar.patch(kind, namespace, "ray", ANNOTATE)
            assert sidecar.get(kind, namespace, "ray")["metadata"]["annotations"] == {"a": "b"}
        assert names(sidecar.list("pods", namespace)) == ["ray"]
        with sidecar.watch("pods", namespace) as watch:
            assert next(watch)["type"] == "ADDED"


def test_the_sidecar_may_do_nothing_else(api_server, namespace):
    with client(api_server, api_server.token_for(namespace)) as sidecar:
        refusals = [
            refusal(sidecar.list, "rayclusters", namespace),
            refusal(sidecar.watch, "rayclusters", namespace),
            refusal(sidecar.patch, "rayclusters", namespace, "ray", ANNOTATE, "status"),
            refusal(add_pod, sidecar, namespace, "p"),
            refusal(sidecar.list, "pods", "default"),
            refusal(sidecar.list, "pods", None),
            refusal(sidecar.delete, "pods", namespace, "p"),
        ]
    assert {refused["reason"] for refused in refusals} == {"Forbidden"}
    assert refusals[-1]["message"].startswith('pods "p" is forbidden: User "system:serviceaccount:')
    assert refusals[-1]["message"].endswith(
        f'cannot delete resource "pods" in API group "" in the namespace "{namespace}"'
    )


def test_a_permission_can_be_left_out(api_server, namespace):
    with client(api_server, api_server.token_for(namespace, without=["watch pods"])) as sidecar:
        assert names(sidecar.list("pods", namespace)) == []
        assert refusal(sidecar.watch, "pods", namespace)["code"] == 403


@pytest.mark.parametrize(
    ("asked", "allowed"),
    [
        ({"verb": "patch", "group": "ray.io", "resource": "rayclusters"}, True),
        ({"verb": "patch", "resource": "pods", "subresource": "resize"}, True),
        ({"verb": "patch", "resource": "rayclusters"}, False),
        ({"verb": "create", "resource": "events"}, False),
    ],
    ids=str,
)
def test_a_user_can_ask_what_they_may_do(api_server, namespace, asked, allowed):
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = {"spec": {"resourceAttributes": asked | {"namespace": namespace}}}
    with client(api_server, api_server.token_for(namespace)) as sidecar:
        assert sidecar.request("POST", path, review)["status"]["allowed"] is allowed


def test_one_group_can_be_refused_its_pods_for_a_while(api_server, admin, namespace):
    api_server.refuse_pods(namespace, "gpu")
    refused = refusal(add_pod, admin, namespace, "g", "gpu")
    assert refused["code"] == 403 and "exceeded quota" in refused["message"]
    add_pod(admin, namespace, "c", "cpu")
    api_server.admit_pods(namespace, "gpu")
    add_pod(admin, namespace, "g", "gpu")
    assert names(admin.list("pods", namespace)) == ["c", "g"]


def test_the_sidecars_merge_patch_of_a_pods_annotations_reaches_a_watch(
    api_server, admin, namespace
):
    pod = add_pod(admin, namespace, "ray", annotations={"kept": "1", "dropped": "2"})
    patch = {"metadata": {"annotations": {"example.com/added": "3", "dropped": None}}}
    with (
        client(api_server, api_server.token_for(namespace)) as sidecar,
        sidecar.watch("pods", namespace, resourceVersion=version(pod)) as watch,
    ):
        sidecar.patch("pods", namespace, "ray", patch)
        event = next(watch)
    assert event["type"] == "MODIFIED"
    assert event["object"]["metadata"]["annotations"] == {"kept": "1", "example.com/added": "3"}
