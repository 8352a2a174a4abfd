"""`drain-timeout`: the only reason that stops running work."""

from collections.abc import Iterator

from kuberay_provider.policy.facts import GroupFacts
from kuberay_provider.policy.removal.candidates import Candidate, Rule
from kuberay_provider.policy.survey import Survey

ABOVE_MAXIMUM_S = 600.0


def candidates(group: GroupFacts, survey: Survey) -> Iterator[Candidate]:
    for replica in survey.replicas[group.name] if survey.memory.retirements else ():
        retirement = survey.memory.retirements.get(replica.name)
        in_use = any(node.working or node.has_objects for node in replica.nodes)
        if retirement is None or replica.terminating or not in_use:
            continue
        timeout = timeout_in(group)
        if timeout is not None and survey.timer.passed(retirement.draining_since + timeout):
            why = f"it has drained for its drain-timeout of {timeout:g} s ({retirement.why})"
            yield Candidate(replica, "drain-timeout", why, Rule.AT_ONCE, force=True)


def timeout_in(group: GroupFacts) -> float | None:
    spec, timeout = group.spec, group.settings.drain_timeout
    above_maximum = len(group.workers) > spec.clamp(spec.max_replicas) * spec.hosts
    return ABOVE_MAXIMUM_S if timeout is None and above_maximum else timeout
