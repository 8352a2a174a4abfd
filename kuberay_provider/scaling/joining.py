"""Clocks for pods that have no Ray node.

They start when we see the pod so, not at its own timestamps. By those, a busy worker that the GCS
misses for a moment, or a new one on a machine with a wrong clock, would be overdue at once.
"""

from collections.abc import Iterable, Mapping

from kuberay_provider.objects.pod import Pod

# By pod name and the start of Ray's container, so that each start has a clock of its own.
Clocks = Mapping[tuple[str, float | None], float]


def observe(clocks: Clocks, unjoined: Iterable[Pod], queued_too: bool, now: float) -> Clocks:
    keys = ((pod.name, pod.started_at) for pod in unjoined if queued_too or pod.running)
    return {key: clocks.get(key, now) for key in keys}


def overdue(clocks: Clocks, timeout: float, now: float) -> set[str]:
    return {name for (name, _), since in clocks.items() if now - since > timeout}
