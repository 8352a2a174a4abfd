"""Which workers may go. Ray drains before it tells the provider, so this is asked before a drain.

Multi-host replicas go whole or not at all.
"""

from collections.abc import Collection, Mapping

from kuberay_provider.objects.pod import HEAD, Pod
from kuberay_provider.objects.raycluster import Group, RayCluster
from kuberay_provider.scaling.census import replicas_of, whole_replicas, workers_by_group
from kuberay_provider.scaling.values import GroupSettings


def protected(
    live: Mapping[str, Pod],
    cluster: RayCluster,
    policies: Mapping[str, GroupSettings],
    busy: Collection[str],
) -> set[str]:
    """Pods that never count as idle: kept on purpose, not ours to name, or beside a busy host."""
    names = {name for name, pod in live.items() if pod.kind == HEAD}
    for name, pods in workers_by_group(live.values()).items():
        group = cluster.groups.get(name)
        if group is None or group.suspended or cluster.halted or policies[name].scale_down_paused:
            names.update(pods)
            continue
        held = [pod.name for pod in pods.values() if pod.keep]
        if group.hosts > 1:
            held += [name for name in pods if name in busy]
        names |= whole_replicas(held, pods, group)
    return names


def unneeded_replicas(
    pods: Mapping[str, Pod], group: Group, unneeded: Collection[str], dead: Collection[str]
) -> list[list[Pod]]:
    """The replicas that have no needed host, as far as minReplicas allows; and the broken ones.

    A replica with a dead host goes even at the minimum, so that the operator replaces it.
    """
    broken, spare = [], []
    for hosts in replicas_of(pods.values(), group):
        if any(pod.name in dead for pod in hosts):
            broken.append(hosts)
        elif all(pod.name in unneeded for pod in hosts):
            spare.append(hosts)
    room = len(pods) - sum(map(len, broken)) - group.min_replicas * group.hosts
    spare.sort(key=lambda hosts: sum(pod.running for pod in hosts))
    chosen = []
    for hosts in spare:
        if len(hosts) <= room:
            room -= len(hosts)
            chosen.append(hosts)
    return broken + in_whole_numbers(chosen, group)


def in_whole_numbers(going: list[list[Pod]], group: Group) -> list[list[Pod]]:
    """Hosts with no replica label go `numOfHosts` at a time, or the operator would remake them."""
    loose = [hosts for hosts in going if not hosts[0].replica]
    labelled = [hosts for hosts in going if hosts[0].replica]
    return labelled + loose[: len(loose) - len(loose) % group.hosts]


def excess_replicas(
    pods: Mapping[str, Pod],
    group: Group,
    picked: Collection[str],
    busy: Collection[str],
    kept: Collection[str],
) -> list[list[Pod]]:
    """The replicas above a lowered maxReplicas: the least busy, then those that Ray `picked`."""
    if not any(name in pods for name in picked):
        return []
    excess = len(pods) - group.clamp(group.max_replicas) * group.hosts
    replicas = replicas_of(pods.values(), group)
    replicas.sort(key=lambda hosts: (_how_many(hosts, busy), -_how_many(hosts, picked)))
    chosen = []
    for hosts in replicas:
        if excess > 0 and not _how_many(hosts, kept):
            excess -= len(hosts)
            chosen.append(hosts)
    return chosen


def _how_many(hosts: list[Pod], among: Collection[str]) -> int:
    return sum(pod.name in among for pod in hosts)


def is_dead(pod: Pod, node_started_at: float) -> bool:
    """Whether a pod whose Ray nodes have all died has not restarted its container since.

    Both times come from the clock of the pod's machine.
    """
    return not pod.restarts or (pod.started_at is not None and pod.started_at <= node_started_at)
