"""What a group's workers really advertise, where that is less than its spec led us to predict.

Left alone, Ray would launch one worker after another for demand that none of them can hold.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from kuberay_provider.node_types import NodeType

# The cause may have been one bad machine or image, so the prediction gets another chance.
FORGET_AFTER_S = 1800.0
_TOLERANCE = 1e-4  # Ray's own precision


@dataclass(frozen=True)
class Offer:
    resources: Mapping[str, float]
    labels: Mapping[str, str]


@dataclass(frozen=True)
class Record:
    predicted: Offer
    judged: frozenset[str]  # pods that we have seen join, or that predate the prediction
    best: Offer | None = None  # the most of the prediction that any worker has met
    seen_at: float = 0.0


def observe(
    record: Record | None,
    node_type: NodeType,
    pods: Collection[str],
    joined: Mapping[str, Offer],
    now: float,
) -> Record:
    """`joined` holds what the workers that `record` has not judged advertise."""
    predicted = Offer(node_type.resources, node_type.labels)
    if record is None or record.predicted != predicted:
        return Record(predicted, frozenset(pods))
    best = record.best if now - record.seen_at < FORGET_AFTER_S else None
    for offer in joined.values():
        best = _best_of(predicted, best or Offer({}, {}), offer)
    judged = record.judged.intersection(pods).union(joined)
    return Record(predicted, judged, best, now if joined else record.seen_at)


def corrected(node_type: NodeType, record: Record) -> NodeType:
    if record.best is None:
        return node_type
    return replace(node_type, resources=record.best.resources, labels=record.best.labels)


def shortfall(record: Record) -> str:
    """In words, or empty if the prediction holds."""
    if record.best is None:
        return ""
    lacks = [
        f"{name} {record.best.resources.get(name, 0):g} instead of {amount:g}"
        for name, amount in record.predicted.resources.items()
        if record.best.resources.get(name, 0) < amount
    ]
    lacks += [f"no label {key}" for key in record.predicted.labels if key not in record.best.labels]
    return ", ".join(lacks)


def _best_of(predicted: Offer, one: Offer, other: Offer) -> Offer:
    resources = {}
    for name, amount in predicted.resources.items():
        most = max(one.resources.get(name, 0), other.resources.get(name, 0))
        on_one_host_only = name.startswith("TPU-") and name.endswith("-head")
        if most >= amount - _TOLERANCE or on_one_host_only:
            resources[name] = amount
        elif most:
            resources[name] = most
    labels = {
        key: value
        for key, value in predicted.labels.items()
        if value in (one.labels.get(key), other.labels.get(key))
    }
    return Offer(resources, labels)
