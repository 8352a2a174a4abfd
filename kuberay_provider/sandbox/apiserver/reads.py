"""Listings and watches.

Every page of a listing shows the moment of its first page. A watch tells of an object that enters
or leaves its selector as ADDED or DELETED, and of a version that is too old in an ERROR event.
"""

import base64
import math
import time
from collections.abc import Iterator, Mapping

import msgspec

from kuberay_provider.sandbox.admin import Object
from kuberay_provider.sandbox.apiserver.selectors import Selector
from kuberay_provider.sandbox.apiserver.status import Refusal
from kuberay_provider.sandbox.apiserver.store import Change, Key, Store, at_version

_TICK_S = 0.5
_BOOKMARK_S = 60.0


def number(query: Mapping[str, str], name: str) -> int:
    text = query.get(name) or "0"
    if not text.isdecimal():
        raise Refusal(400, f"{name} is {text!r}, which is no whole number")
    return int(text)


def is_true(query: Mapping[str, str], name: str) -> bool:
    return query.get(name, "false").lower() not in ("false", "0")


def page(store: Store, selects: Selector, query: Mapping[str, str]) -> Object:
    version, after = _read_token(query["continue"]) if query.get("continue") else (0, ("", ""))
    with store.lock:
        version = version or store.version
        objects = store.objects_at(version)
    keys = sorted(key for key, item in objects.items() if key > after and selects(item))
    limit = number(query, "limit")
    metadata = {"resourceVersion": str(version)}
    if 0 < limit < len(keys):
        keys = keys[:limit]
        token = msgspec.json.encode((version, keys[-1]))
        metadata["continue"] = base64.urlsafe_b64encode(token).decode()
    return {"metadata": metadata, "items": [objects[key] for key in keys]}


def _read_token(token: str) -> tuple[int, Key]:
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[int, Key])
    except (ValueError, msgspec.DecodeError):
        raise Refusal(400, "invalid continue token") from None


def watch(store: Store, selects: Selector, query: Mapping[str, str]) -> Iterator[list[Object]]:
    """Batches of events. One comes every tick, even if empty, so that the caller can give up.

    The starting point is fixed here and not at the first batch: the caller's reply promises it.
    """
    version, present = number(query, "resourceVersion"), []
    if not version:
        listed = page(store, selects, {})
        version, present = int(listed["metadata"]["resourceVersion"]), listed["items"]
    deadline = time.monotonic() + (number(query, "timeoutSeconds") or math.inf)
    bookmark_every = _BOOKMARK_S if is_true(query, "allowWatchBookmarks") else None

    def batches(version: int) -> Iterator[list[Object]]:
        yield [{"type": "ADDED", "object": item} for item in present]
        marked = now = time.monotonic()
        while now < deadline:
            try:
                changes = store.changes_since(version, wait=min(_TICK_S, deadline - now))
            except Refusal as expired:
                yield [{"type": "ERROR", "object": expired.body}]
                return
            version, now = changes[-1].version if changes else version, time.monotonic()
            events = [event for change in changes if (event := _event(change, selects))]
            if bookmark_every and now >= min(marked + bookmark_every, deadline):
                marked = now
                events.append({"type": "BOOKMARK", "object": at_version({"metadata": {}}, version)})
            yield events

    return batches(version)


def _event(change: Change, selects: Selector) -> Object | None:
    old = change.old if change.old and selects(change.old) else None
    if change.new and selects(change.new):
        return {"type": "MODIFIED" if old else "ADDED", "object": change.new}
    return {"type": "DELETED", "object": at_version(old, change.version)} if old else None
