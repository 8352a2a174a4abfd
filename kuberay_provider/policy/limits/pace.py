"""Lets launches out a few at a time, where `upscalingMode` or Ray's variable asks for that."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kuberay_provider.policy.decision import Removal
from kuberay_provider.policy.facts import Facts, State
from kuberay_provider.policy.limits.conservative import Load, allowed_launches


def paced(facts: Facts, wanted: Mapping[str, int], removals: Sequence[Removal]) -> dict[str, int]:
    allowed = dict(wanted)
    if wanted and facts.conservative:
        going = Counter(pod.group for removal in removals for pod in removal.hosts)
        loads = {}
        for name, group in facts.groups.items():
            running = sum(worker.state is not State.PENDING for worker in group.workers)
            pending = max(len(group.workers) - going[name] - running, 0) + group.owed
            loads[name] = Load(group.spec.hosts, running, pending)
        allowed = allowed_launches(wanted, loads)
    if facts.variables.most_launches is not None:
        left = facts.variables.most_launches - sum(group.owed for group in facts.groups.values())
        for name, count in allowed.items():
            allowed[name] = min(count, max(left, 0))
            left -= allowed[name]
    return {name: count for name, count in allowed.items() if count > 0}
