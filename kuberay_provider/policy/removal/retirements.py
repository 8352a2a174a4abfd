"""One graceful retirement, step by step. Each step is read from the facts, so a restart loses none.

1. A replacement starts, if the work or the minimum needs one.
2. Each host gets a hold. Without it a raylet exits before it has counted its last task's result.
3. Each host is drained: it takes no new work.
4. Once the work has ended, the holds go. The raylets exit when their objects have gone too.
5. The pods, now dead, are named in workersToDelete.

The operator deletes a whole replica when one host ends, so there the holds also wait for objects.
"""

import math
from dataclasses import dataclass, replace

from kuberay_provider.policy.facts import State
from kuberay_provider.policy.replicas import Replica
from kuberay_provider.policy.timer import Timer

QUIET_S = 2.0  # for a raylet to count the last result, and for the GCS to show it
HOLD_PATIENCE_S = 30.0
URGENT_HOLD_PATIENCE_S = 6.0


@dataclass(frozen=True)
class Retirement:
    cause: str
    why: str
    replaced: bool = False
    holding_since: float = math.inf
    draining_since: float = math.inf
    quiet_since: float = math.inf


def observe(retirement: Retirement, replica: Replica, now: float) -> Retirement:
    if State.DRAINING not in replica.states:
        return retirement
    nodes = replica.nodes
    in_use = any(node.working or (node.has_objects and len(nodes) > 1) for node in nodes)
    quiet = not in_use and not any(host.serves for host in replica.hosts)
    return replace(
        retirement,
        draining_since=min(retirement.draining_since, now),
        quiet_since=min(retirement.quiet_since, now) if quiet else math.inf,
    )


def holds_wanted(retirement: Retirement, replica: Replica, timer: Timer) -> list[str]:
    if retirement.holding_since == retirement.draining_since == math.inf:
        return []
    if timer.passed(retirement.quiet_since + QUIET_S):
        return []
    # Nothing can be placed on a node that drains already.
    return [node.id for node in replica.nodes if node.held or node.status != "draining"]


def is_held(replica: Replica) -> bool:
    return all(node.held or node.status == "draining" for node in replica.nodes)


def hold_is_late(retirement: Retirement, replica: Replica, timer: Timer) -> bool:
    patience = URGENT_HOLD_PATIENCE_S if replica.terminating else HOLD_PATIENCE_S
    return timer.passed(retirement.holding_since + patience)
