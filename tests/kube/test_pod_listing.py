import json
import tracemalloc

import pytest

from kuberay_provider.kube import ApiError, pod_source
from kuberay_provider.kube.pod_listing import MAX_LISTINGS
from kuberay_provider.sandbox import builders
from tests.kube.mocked import PODS, page, status

EXPIRED = {"status": 410, "json": status("The provided continue parameter is too old")}


@pytest.fixture
def pods(client):
    return pod_source("list", client, "ns", "c")


def test_a_listing_is_consistent_and_paged(api, pods):
    api.get(PODS, json=page("a", next_page="x+/=&"))
    api.get(PODS, json=page(next_page="y"))
    api.get(PODS, json=page("b"))
    view = pods.read()
    assert list(view.pods) == ["a", "b"] and view.listed
    first = {"labelSelector": "ray.io/cluster=c", "limit": "500"}
    assert [call.request.params for call in api.calls] == [
        first,
        first | {"continue": "x+/=&"},
        first | {"continue": "y"},
    ]


def test_a_failed_page_is_tried_again_alone(api, pods):
    api.get(PODS, json=page("a", next_page="x"))
    api.get(PODS, body=json.dumps(page("b"))[:-9])
    api.get(PODS, json=page("b"))
    assert list(pods.read().pods) == ["a", "b"]


def test_an_expired_continue_token_starts_the_listing_again(api, pods):
    api.get(PODS, json=page("gone", next_page="x"))
    api.get(PODS, **EXPIRED)
    api.get(PODS, json=page("b"))
    assert list(pods.read().pods) == ["b"]
    assert "continue" not in api.calls[-1].request.params


def test_a_listing_is_not_started_again_for_ever(api, pods):
    for _ in range(MAX_LISTINGS):
        api.get(PODS, json=page("a", next_page="x"))
        api.get(PODS, **EXPIRED)
    api.get(PODS, json=page("a"))
    with pytest.raises(ApiError, match="too old"):
        pods.read()


@pytest.mark.parametrize("body", [{}, status("ok"), {"items": "none"}])
def test_other_json_never_passes_for_a_cluster_without_pods(api, pods, body):
    api.get(PODS, json=body)
    with pytest.raises(ApiError, match="not what Kubernetes sends"):
        pods.read()


def test_the_mapping_is_the_same_object_until_a_pod_changes(api, pods):
    for reply in (page("a"), page("a", version="8"), page("a", "b")):
        api.get(PODS, json=reply)
    first, second, third = (pods.read().pods for _ in range(3))
    assert first is second and list(first) == ["a"] and list(third) == ["a", "b"]


def test_resize_detail_is_kept_only_when_asked_for(api, pods):
    api.get(PODS, json=page("a"))
    assert pods.read(resize_detail=True).pods["a"].resize_detail["metadata"]["name"] == "a"
    assert pods.read().pods["a"].resize_detail is None


def test_memory_follows_the_page_and_not_the_cluster(api, pods):
    pod = builders.pod("c", "a", "NAME", status=builders.running(), annotations={"x": "x" * 8000})
    template = json.dumps(pod)

    def serve(request):
        api.calls.reset()
        start = int(request.params.get("continue", 0))
        items = ",".join(template.replace("NAME", f"p{n}") for n in range(start, start + 500))
        next_page = start + 500 if start < 9500 else ""
        return 200, {}, f'{{"metadata": {{"continue": "{next_page}"}}, "items": [{items}]}}'

    api.add_callback("GET", PODS, serve)
    tracemalloc.start()
    try:
        view = pods.read()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(view.pods) == 10_000
    assert peak < 30 * 2**20  # the pods' JSON is 85 MB, and the mock holds copies of a page
