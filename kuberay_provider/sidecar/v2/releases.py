"""Which workers a plan can do without.

To meet `request_resources` or a minimum, Ray counts a pending pod as good as a running worker, and
mostly prefers it. That pod may never start. So a running worker is idle only if the plan does not
need it once the pending pods that it could stand in for are gone, and those pods are spare.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from ray.autoscaler.v2.scheduler import SchedulingRequest
from ray.core.generated.instance_manager_pb2 import Instance, TerminationRequest

from kuberay_provider.sidecar.v2.trials import Trial, Trials, id_of

_IDLE = TerminationRequest.Cause.IDLE


class Releases(NamedTuple):
    """By instance id."""

    idle: set[str]
    excess: set[str]  # above a lowered maximum
    spare: set[str]  # pending


def releases(trials: Trials, sober: Trial, hopeful: Trial, failed: set[str]) -> Releases:
    """`sober` does without the `failed` instances, and `hopeful` counts on them."""
    spare = failed.intersection(hopeful.spare).union(sober.spare)
    going = _terminated(sober)
    if hopeful.unmet < sober.unmet:
        # A placement group that waits for one failed pod still needs its other workers.
        spare.intersection_update(hopeful.spare)
        going = {id_: going[id_] for id_ in going.keys() & _terminated(hopeful).keys()}
    idle = {id_ for id_, cause in going.items() if cause == _IDLE}
    excess = going.keys() - idle
    if idle and (pending := _pending_by_group(trials.request, failed)):
        gone = failed.union(sober.spare)
        replaceable = _replaceable(trials, pending, gone)
        idle.intersection_update(_terminated(trials.without_launches(gone | replaceable)))
        spare |= replaceable
    return Releases(idle, excess, spare)


def _terminated(trial: Trial) -> dict[str, int]:
    return {each.instance_id: each.cause for each in trial.reply.to_terminate}


def _pending_by_group(request: SchedulingRequest, failed: set[str]) -> list[list[str]]:
    """The least useful first."""
    pending = defaultdict(list)
    for each in reversed(request.current_instances):
        if each.im_instance.status != Instance.RAY_RUNNING and id_of(each) not in failed:
            pending[each.im_instance.instance_type].append(id_of(each))
    return list(pending.values())


def _replaceable(trials: Trials, pending: list[list[str]], gone: set[str]) -> set[str]:
    """As many pending instances as can go too, without leaving more unmet."""
    found: set[str] = set()
    if not trials.request.cluster_resource_constraints:
        return found  # Tasks that an idle worker could run would not be waiting.
    unmet = trials.without_launches(gone).unmet

    def most_of(ids: list[str]) -> list[str]:
        def hurts(count: int) -> bool:
            return trials.without_launches(gone.union(found, ids[:count])).unmet > unmet

        if not ids or hurts(1):  # the usual answer, for one trial
            return []
        return ids[: bisect_left(range(1, len(ids) + 1), True, key=hurts)]

    for ids in pending:
        found.update(most_of([id_ for id_ in ids if id_ not in gone]))
    return found
