"""The objects of one kind and their recent history, as etcd and the watch cache hold them.

A stored object is never changed, only replaced, so readers need no copy. Every change takes the
next resource version. Listings of the past and watches both come from the history.
"""

import threading
from collections import deque
from itertools import islice
from typing import NamedTuple

from kuberay_provider.sandbox.admin import Object
from kuberay_provider.sandbox.apiserver.status import Refusal

Key = tuple[str, str]  # namespace and name

_HISTORY = 20_000  # changes; enough for a watcher to lag a burst of thousands of pods


class Change(NamedTuple):
    key: Key
    version: int
    old: Object | None
    new: Object | None


def at_version(document: Object, version: int) -> Object:
    return {**document, "metadata": {**document["metadata"], "resourceVersion": str(version)}}


class Store:
    def __init__(self) -> None:
        self.lock = threading.Condition()  # re-entrant; hold it from a read to the write it decides
        self.version = 100  # so that "1" is too old, as on any real server
        self._objects: dict[Key, Object] = {}
        self._history: deque[Change] = deque(maxlen=_HISTORY)

    def get(self, key: Key) -> Object | None:
        return self._objects.get(key)

    def put(self, key: Key, document: Object) -> Object:
        with self.lock:
            stored = at_version(document, self.version + 1)
            self._record(key, self._objects.get(key), stored)
            self._objects[key] = stored
            return stored

    def remove(self, key: Key) -> None:
        with self.lock:
            self._record(key, self._objects.pop(key), None)

    def objects_at(self, version: int) -> dict[Key, Object]:
        with self.lock:
            objects = dict(self._objects)
            for change in reversed(self.changes_since(version)):
                if change.old is None:
                    del objects[change.key]
                else:
                    objects[change.key] = change.old
            return objects

    def changes_since(self, version: int, wait: float = 0.0) -> list[Change]:
        with self.lock:
            self.lock.wait_for(lambda: self.version > version, wait)
            missed = max(self.version - version, 0)
            if missed > len(self._history):
                oldest = self.version - len(self._history)
                raise Refusal(410, f"too old resource version: {version} ({oldest})")
            return list(islice(reversed(self._history), missed))[::-1]

    def compact(self) -> None:
        with self.lock:
            self._history.clear()

    def _record(self, key: Key, old: Object | None, new: Object | None) -> None:
        self.version += 1
        self._history.append(Change(key, self.version, old, new))
        self.lock.notify_all()
