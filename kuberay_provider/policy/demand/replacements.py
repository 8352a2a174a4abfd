"""The work on a worker that is leaving, as demand for a place elsewhere."""

from collections.abc import Iterator

from kuberay_provider.objects.ray_state import is_declared, shape_of
from kuberay_provider.policy.demand.values import Demand, Only
from kuberay_provider.policy.replicas import Replica


def work_on(replica: Replica, only: Only, groups: tuple[str, ...]) -> Iterator[Demand]:
    """One request for each host that has work, as large as all that it uses."""
    for node in replica.nodes:
        if node.working:
            uses = {name: total - node.free.get(name, 0.0) for name, total in node.total.items()}
            used = {name: round(n, 4) for name, n in uses.items() if n > 0 and is_declared(name)}
            yield Demand(shape_of(used), 1, "replacement", replica.name, only, groups)
