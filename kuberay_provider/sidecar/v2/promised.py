"""Pods that the spec promises and Ray has not asked for: replacements, or another's increase.

They will come whatever Ray decides. So its scheduler is shown them, or it would launch for the same
demand in another group.
"""

from collections import Counter
from collections.abc import Collection, Iterable

from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

from kuberay_provider.sidecar.v2.trials import PODLESS, Trial, id_of
from kuberay_provider.view import View


def count_podless(instances: Iterable[AutoscalerInstance]) -> Counter[str]:
    records = (each.im_instance for each in instances)
    return Counter(record.instance_type for record in records if record.status in PODLESS)


def promised_instances(
    view: View, instances: list[AutoscalerInstance], avoided: Collection[str]
) -> list[AutoscalerInstance]:
    owed = {name: c.owed for name, c in view.census.items() if c.owed and name not in avoided}
    asked = count_podless(instances if owed else ())
    return [
        AutoscalerInstance(
            im_instance=Instance(
                instance_id=f"promised {number} of {name}",
                instance_type=name,
                status=Instance.REQUESTED,
                node_kind=NodeKind.WORKER,
            )
        )
        for name, count in owed.items()
        for number in range(count - asked[name])
    ]


def launches_with(trial: Trial, promised: list[AutoscalerInstance]) -> dict[str, int]:
    """A launch shows in `replicas` only once Ray also awaits the promised pods of its group."""
    spare = set(trial.spare if promised else ())
    used = Counter(each.im_instance.instance_type for each in promised if id_of(each) not in spare)
    return {name: count + used[name] for name, count in trial.launches.items()}
