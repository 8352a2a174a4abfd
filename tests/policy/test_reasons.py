"""Every worker comes out of a decision with a reason."""

import pytest

from kuberay_provider.policy.facts import State
from tests.promises.autoscalers import Sidecar
from tests.promises.run import seeded_run


@pytest.mark.parametrize("seed", range(40))
def test_a_worker_is_busy_or_is_removed_or_has_a_reason_to_stay(seed, monkeypatch):
    iterate = Sidecar.iterate

    def checked(sidecar):
        iterate(sidecar)
        facts, decision = sidecar.result.facts, sidecar.result.decision
        if not (facts.head and facts.head.nodes) or decision.needs_listing:
            return
        removed = {pod.name for removal in decision.removals for pod in removal.hosts}
        for worker in (each for group in facts.groups.values() for each in group.workers):
            stay = decision.stays.get(worker.pod.name)
            just_busy = worker.state is State.BUSY and not worker.pod.keep
            assert stay or just_busy or worker.pod.name in removed, worker

    monkeypatch.setattr(Sidecar, "iterate", checked)
    seeded_run(Sidecar, seed)
