"""Pods that cannot start are withdrawn, once other groups hold all the demand."""

from collections.abc import Iterator

from kuberay_provider.policy.facts import GroupFacts
from kuberay_provider.policy.removal.candidates import Candidate, Rule
from kuberay_provider.policy.survey import Survey

CAUSE = "failed"


def candidates(group: GroupFacts, survey: Survey) -> Iterator[Candidate]:
    if (failure := survey.failures.get(group.name)) is None:
        return
    why = f"no demand depends on it any more, and it cannot start: {failure.wait}"
    for replica in survey.replicas[group.name]:
        if not replica.busy and survey.failed_hosts(replica):
            yield Candidate(replica, CAUSE, why, Rule.IF_UNNEEDED)
