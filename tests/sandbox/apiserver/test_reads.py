"""Selectors, paging and watches."""

from itertools import islice

import pytest

from kuberay_provider.sandbox import builders
from tests.sandbox.apiserver.support import add_cluster, add_pod, names, refusal, version


def take(watch, count):
    with watch:
        return [(e["type"], e["object"]["metadata"]["name"]) for e in islice(watch, count)]


@pytest.mark.parametrize(
    ("query", "selected"),
    [
        ({"labelSelector": "ray.io/group=a"}, "a"),
        ({"labelSelector": "ray.io/cluster==ray,ray.io/group!=a"}, "bc"),
        ({"labelSelector": "ray.io/group in (a, c),ray.io/cluster"}, "ac"),
        ({"labelSelector": "tier notin (spot)"}, "ac"),
        ({"labelSelector": "tier"}, "b"),
        ({"labelSelector": "!tier"}, "ac"),
        ({"fieldSelector": "metadata.name=b"}, "b"),
        ({"fieldSelector": "status.phase!=Failed,spec.nodeName="}, "a"),
    ],
    ids=str,
)
def test_selectors_pick_pods(admin, namespace, query, selected):
    add_pod(admin, namespace, "c", "c")
    add_pod(admin, namespace, "b", "b", labels={"tier": "spot"}, nodeName="node")
    add_pod(admin, namespace, "a", "a")
    admin.patch("pods", namespace, "c", {"status": builders.failed()}, "status")
    assert names(admin.list("pods", namespace, **query)) == list(selected)


@pytest.mark.parametrize(
    "query",
    [
        {"labelSelector": "a=b c"},
        {"labelSelector": "a=b&c"},
        {"fieldSelector": "spec.colour=red"},
        {"continue": "nonsense"},
        {"limit": "many"},
    ],
    ids=str,
)
def test_a_query_that_cannot_be_read_is_a_bad_request(admin, namespace, query):
    assert refusal(admin.list, "pods", namespace, **query)["code"] == 400


def test_a_listing_keeps_to_its_namespace_unless_it_names_none(admin, namespace):
    admin.create_namespace(f"{namespace}-next-door")
    add_pod(admin, namespace, "ours", namespace)
    add_pod(admin, f"{namespace}-next-door", "theirs", namespace)
    assert names(admin.list("pods", namespace)) == ["ours"]
    everywhere = admin.list("pods", None, labelSelector=f"ray.io/group={namespace}")
    assert sorted(names(everywhere)) == ["ours", "theirs"]


def test_every_page_shows_the_moment_of_the_first(admin, namespace):
    for name in "abcd":
        add_pod(admin, namespace, name)
    first = admin.list("pods", namespace, limit=2)
    admin.delete("pods", namespace, "c")
    admin.patch("pods", namespace, "d", {"status": builders.running()}, "status")
    add_pod(admin, namespace, "e")
    rest = admin.list("pods", namespace, limit=3, **{"continue": first["metadata"]["continue"]})
    assert (names(first), names(rest)) == (["a", "b"], ["c", "d"])
    assert rest["items"][1]["status"]["phase"] == "Pending"
    assert version(rest) == version(first) and not rest["metadata"].get("continue")


def test_a_watch_takes_up_where_a_listing_left_off(admin, namespace):
    add_pod(admin, namespace, "old")
    listed = version(admin.list("pods", namespace))
    add_pod(admin, namespace, "new")
    watch = admin.watch("pods", namespace, resourceVersion=listed)
    admin.patch("pods", namespace, "old", {"status": builders.running()}, "status")
    assert take(watch, 2) == [("ADDED", "new"), ("MODIFIED", "old")]


def test_a_watch_with_no_version_begins_with_what_exists(admin, namespace):
    add_cluster(admin, namespace)
    with admin.watch("rayclusters", namespace) as watch:
        assert next(watch)["type"] == "ADDED"
        admin.delete("rayclusters", namespace, "ray")
        assert next(watch)["type"] == "DELETED"


def test_a_pod_that_leaves_a_selector_is_deleted_to_its_watchers(admin, namespace):
    listed = version(admin.list("pods", namespace))
    add_pod(admin, namespace, "p", "b")
    for group in "ab":
        admin.patch("pods", namespace, "p", {"metadata": {"labels": {"ray.io/group": group}}})
    watch = admin.watch("pods", namespace, labelSelector="ray.io/group=a", resourceVersion=listed)
    assert take(watch, 2) == [("ADDED", "p"), ("DELETED", "p")]


def test_a_watch_resumes_after_a_deletion_without_repeating_it(admin, namespace):
    created = add_pod(admin, namespace, "p")
    admin.delete("pods", namespace, "p")
    with admin.watch("pods", namespace, resourceVersion=version(created)) as watch:
        deleted = next(event for event in watch if event["type"] == "DELETED")["object"]
    add_pod(admin, namespace, "q")
    resumed = admin.watch("pods", namespace, resourceVersion=version(deleted))
    assert take(resumed, 1) == [("ADDED", "q")]


def test_a_watch_ends_at_its_timeout(admin, namespace):
    add_pod(admin, namespace, "p")
    assert [event["type"] for event in admin.watch("pods", namespace, timeoutSeconds=1)] == [
        "ADDED"
    ]


def test_a_watch_from_too_long_ago_gets_a_410_in_an_event(admin, namespace):
    add_cluster(admin, namespace)
    [event] = admin.watch("rayclusters", namespace, resourceVersion="1")
    assert (event["type"], event["object"]["code"]) == ("ERROR", 410)
    assert event["object"]["reason"] == "Expired"


def test_rayclusters_are_listed_across_namespaces(admin, namespace):
    namespaces = [namespace, f"{namespace}-2"]
    admin.create_namespace(namespaces[1])
    for each in namespaces:
        add_cluster(admin, each)
    listed = [item["metadata"]["namespace"] for item in admin.list("rayclusters", None)["items"]]
    assert sorted(each for each in listed if each.startswith(namespace)) == namespaces
