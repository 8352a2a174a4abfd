"""Create, update and delete, by the rules that Kubernetes applies to every kind.

- A write that changes nothing takes no resource version and makes no event.
- `generation` moves with the spec and when deletion begins, and with nothing else.
- `status` is written through its subresource only, which writes no spec.
- An object goes once its grace period is 0 and its last finalizer is off.
"""

import random
import time
import uuid
from collections.abc import Callable
from datetime import datetime

from kuberay_provider.sandbox.admin import Object
from kuberay_provider.sandbox.apiserver import status
from kuberay_provider.sandbox.apiserver.kinds import Kind, without_nulls
from kuberay_provider.sandbox.apiserver.patches import clone
from kuberay_provider.sandbox.apiserver.store import Key, Store
from kuberay_provider.sandbox.builders import timestamp

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_MAX_PREFIX = 58
_SERVER_OWNED = (
    "namespace",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
)


class Collection:
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.store = Store()

    def get(self, key: Key) -> Object:
        document = self.store.get(key)
        if document is None:
            raise status.about(404, self.kind.resource, key[1], "not found")
        return document

    def create(self, namespace: str, body: Object, dry_run: bool = False) -> Object:
        document, now = self._normalised(body), time.time()
        metadata = {k: v for k, v in document["metadata"].items() if k not in _SERVER_OWNED}
        document["metadata"] = metadata
        metadata.update(
            namespace=namespace,
            uid=str(uuid.uuid4()),
            generation=1,
            creationTimestamp=timestamp(now),
        )
        with self.store.lock:
            if not metadata.get("name") and metadata.get("generateName"):
                metadata["name"] = self._free_name(namespace, metadata["generateName"])
            self.kind.admit(document)
            _set(document, "status", self.kind.first_status(document, now))
            key = (namespace, metadata["name"])
            if self.store.get(key):
                resource = self.kind.resource
                raise status.about(409, resource, key[1], "already exists", "AlreadyExists")
            return document if dry_run else self.store.put(key, document)

    def update(
        self, key: Key, edit: Callable[[Object], Object], subresource: str, dry_run: bool = False
    ) -> Object:
        with self.store.lock:
            old = self.get(key)
            new = self._normalised(edit(old))
            self._check_identity(old, new)
            if subresource == "status":
                new["spec"] = clone(old["spec"])
            elif subresource != "binding":
                _set(new, "status", old.get("status"))
            if subresource and (subresource == "resize" or self.kind.name != "Pod"):
                new["metadata"] = clone(old["metadata"])
            for field in _SERVER_OWNED:
                _set(new["metadata"], field, old["metadata"].get(field))
            self.kind.admit(new)
            self.kind.check_update(old, new, subresource)
            if new["spec"] != old["spec"] and subresource != "binding":
                new["metadata"]["generation"] += 1
            return new if dry_run else self._save(key, old, new)

    def delete(self, key: Key, options: Object, dry_run: bool = False) -> Object:
        with self.store.lock:
            old = self.get(key)
            for field, wanted in (options.get("preconditions") or {}).items():
                if wanted not in (None, old["metadata"].get(field)):
                    raise status.conflict(self.kind.resource, key[1], f"the {field} has changed")
            grace = self.kind.grace_period(old, options.get("gracePeriodSeconds"))
            metadata, began = dict(old["metadata"]), time.time()
            if "deletionTimestamp" in metadata:  # a second deletion can only hasten the first
                granted = metadata["deletionGracePeriodSeconds"]
                deadline = datetime.strptime(metadata["deletionTimestamp"], "%Y-%m-%dT%H:%M:%S%z")
                began, grace = deadline.timestamp() - granted, min(grace, granted)
            else:
                metadata["generation"] += 1
            metadata["deletionTimestamp"] = timestamp(began + grace)
            metadata["deletionGracePeriodSeconds"] = grace
            new = {**old, "metadata": metadata}
            return new if dry_run else self._save(key, old, new)

    def _save(self, key: Key, old: Object, new: Object) -> Object:
        metadata = new["metadata"]
        if metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers"):
            self.store.remove(key)
            return new
        return old if new == old else self.store.put(key, new)

    def _normalised(self, body: object) -> Object:
        if not isinstance(body, dict) or not isinstance(body.get("metadata"), dict):
            raise status.Refusal(400, f"the body is no {self.kind.name}: it has no metadata")
        document: Object = without_nulls(body)
        document["metadata"] = {key: v for key, v in document["metadata"].items() if v}
        return document | {"apiVersion": self.kind.api_versions[0], "kind": self.kind.name}

    def _check_identity(self, old: Object, new: Object) -> None:
        was, now = old["metadata"], new["metadata"]
        if now.get("name") != was["name"]:
            raise status.Refusal(400, "the name of the object does not match the name on the URL")
        if now.get("resourceVersion", was["resourceVersion"]) != was["resourceVersion"]:
            problem = (
                "the object has been modified; "
                "please apply your changes to the latest version and try again"
            )
            raise status.conflict(self.kind.resource, was["name"], problem)
        if now.get("uid", was["uid"]) != was["uid"]:
            raise status.invalid(new, "metadata.uid", "field is immutable")

    def _free_name(self, namespace: str, prefix: str) -> str:
        while True:
            name = prefix[:_MAX_PREFIX] + "".join(random.choices(_SUFFIX_LETTERS, k=5))
            if not self.store.get((namespace, name)):
                return name


def _set(document: Object, key: str, value: object) -> None:
    if value is None:
        document.pop(key, None)
    else:
        document[key] = value
