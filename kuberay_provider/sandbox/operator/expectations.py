"""The operator's own writes that its cache has yet to show, by cluster and group.

A group with an open expectation is left alone, so a stale cache cannot make the operator act twice.
One that the cache never confirms expires. A pod that is seen terminating holds its group until it
is gone, however long that takes, as it does under KubeRay.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

from kuberay_provider.sandbox.admin import Object


class _Expected(NamedTuple):
    to_exist: bool
    deadline: float


class Expectations:
    def __init__(self, timeout: float, cached_pod: Callable[[str], Object | None]) -> None:
        self._timeout = timeout
        self._cached_pod = cached_pod
        self._lock = threading.Lock()
        self._open: dict[tuple[str, str], dict[str, _Expected]] = {}

    def __len__(self) -> int:
        with self._lock:
            return sum(map(len, self._open.values()))

    def expect(self, cluster: str, group: str, pod: str, *, to_exist: bool, now: float) -> None:
        """Call this before the write, whose event may arrive sooner than its reply."""
        with self._lock:
            expected = _Expected(to_exist, now + self._timeout)
            self._open.setdefault((cluster, group), {})[pod] = expected

    def drop(self, pod: str) -> None:
        """The write was refused, or the pod came and went between two passes."""
        with self._lock:
            for pods in self._open.values():
                pods.pop(pod, None)

    def forget(self, cluster: str) -> None:
        with self._lock:
            self._open = {key: pods for key, pods in self._open.items() if key[0] != cluster}

    def met(self, cluster: str, group: str, now: float) -> bool:
        with self._lock:
            pods = self._open.pop((cluster, group), {})
            pods = {name: it for name, it in pods.items() if self._still_open(name, it, now)}
            if pods:
                self._open[cluster, group] = pods
            return not pods

    def _still_open(self, name: str, expected: _Expected, now: float) -> bool:
        pod = self._cached_pod(name)
        if (pod is not None) == expected.to_exist:
            return False
        terminating = pod is not None and "deletionTimestamp" in pod["metadata"]
        return terminating or now < expected.deadline
