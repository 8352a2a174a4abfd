"""Chooses the replicas that go in a pass, and drains them before they are given up.

A pod is given up only once none of its Ray nodes can take work: each has agreed to drain, or it
has none. The one exception is a lowered maxReplicas, which is an order to stop workers.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ray.core.generated.instance_manager_pb2 import TerminationRequest

from kuberay_provider.node_types import idle_timeout_s
from kuberay_provider.objects.pod import Pod
from kuberay_provider.scaling.removal import excess_replicas, protected, unneeded_replicas
from kuberay_provider.sidecar.gcs import Gcs
from kuberay_provider.sidecar.nodes import RayNodes
from kuberay_provider.sidecar.v2.planner import Outcome
from kuberay_provider.view import View


@dataclass(frozen=True)
class Departure:
    hosts: list[Pod]
    why: str
    forced: bool = False

    def as_ray_sees_it(self) -> list[TerminationRequest]:
        causes = TerminationRequest.Cause
        cause = causes.MAX_NUM_NODE_PER_TYPE if self.forced else causes.IDLE
        return [TerminationRequest(instance_type=pod.group, cause=cause) for pod in self.hosts]


def idle_timeouts(view: View) -> dict[str, float]:
    default = idle_timeout_s(view.cluster.document)
    own = {name: view.types[name].idle_timeout_s for name in view.census}
    return {name: default if timeout is None else timeout for name, timeout in own.items()}


def next_idle_timeout(view: View, nodes: RayNodes, now: float) -> float:
    timeouts, soonest = idle_timeouts(view), math.inf
    for name in nodes.living.keys() - nodes.busy:
        if (pod := view.live.get(name)) and pod.group in timeouts:
            idle_ms = nodes.living[name][0].idle_duration_ms
            left = timeouts[pod.group] - idle_ms / 1000
            if idle_ms and left >= 0:
                soonest = min(soonest, left)
    return now + soonest


def departures(
    view: View,
    nodes: RayNodes,
    outcome: Outcome,
    held: set[str],
    dead: set[str],
    long_spare: Collection[str],
) -> list[Departure]:
    going = []
    if withdrawal := outcome.withdrawal:
        why = f"no demand depends on it any more, and it cannot start: {withdrawal.wait}"
        going += [Departure(hosts, why) for hosts in withdrawal.replicas]
    unneeded, dead = outcome.idle.union(long_spare) - held, dead - held
    if not (unneeded or dead or outcome.excess):
        return going
    kept = protected(view.live, view.cluster, view.steering.policies, busy=())
    for name, group in view.cluster.groups.items():
        pods = _staying(view.workers.get(name, {}), going)
        why = f"maxReplicas is {group.max_replicas}"
        going += [
            Departure(h, why, True)
            for h in excess_replicas(pods, group, outcome.excess, nodes.busy, kept)
        ]
        for hosts in unneeded_replicas(_staying(pods, going), group, unneeded, dead):
            going.append(Departure(hosts, _why(hosts, outcome.idle, dead)))
    return going


def drain(departure: Departure, nodes: RayNodes, gcs: Gcs) -> bool:
    """Whether the pods may be given up. `nodes` must be fresh."""
    ids = [n.node_id.hex() for pod in departure.hosts for n in nodes.living.get(pod.name, ())]
    if any(p.ip in nodes.nameless_ips and p.name not in nodes.living for p in departure.hosts):
        return False  # It only looks as if it had never joined.
    if departure.forced:
        return all(gcs.stop_node(id_) for id_ in ids)
    if any(pod.name in nodes.busy for pod in departure.hosts):
        return False
    return all(gcs.drain_idle(id_, f"Removed by the autoscaler: {departure.why}.") for id_ in ids)


def _staying(pods: Mapping[str, Pod], going: list[Departure]) -> dict[str, Pod]:
    gone = {pod.name for departure in going for pod in departure.hosts}
    return {name: pod for name, pod in pods.items() if name not in gone}


def _why(hosts: list[Pod], idle: set[str], dead: set[str]) -> str:
    if any(pod.name in dead for pod in hosts):
        return "it has no living Ray node"
    if any(pod.name in idle for pod in hosts):
        return "idle past its timeout"
    return "it has not joined Ray, and nothing waits for it any more"
