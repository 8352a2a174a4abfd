"""Ray's instance manager without its copying.

Ray's reconciler reads every instance about fifteen times a pass, and Ray's storage copies and
parses all of them for each read. Here a read shares the stored records. That is safe because a
stored record never changes: an update works on a copy, and a batch is stored whole or not at all.
"""

from collections.abc import Collection, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from ray.autoscaler.v2.instance_manager.common import InstanceUtil
from ray.autoscaler.v2.instance_manager.instance_manager import InstanceManager
from ray.autoscaler.v2.instance_manager.storage import StoreStatus
from ray.core.generated.instance_manager_pb2 import Instance, InstanceUpdateEvent, StatusCode

_NEXT_STATUSES = InstanceUtil.get_valid_transitions()  # Ray rebuilds this table for each update
_FIRST_STATUSES = frozenset({Instance.QUEUED, Instance.ALLOCATED, Instance.TERMINATING})
_OK = SimpleNamespace(code=StatusCode.OK)


class _Records:
    """The calls that InstanceManager makes on its storage. One thread uses it."""

    def __init__(self) -> None:
        self.by_id: dict[str, Instance] = {}
        self.version = 0

    def get_instances(self, instance_ids: Iterable[str]) -> tuple[dict[str, Instance], int]:
        return {id_: self.by_id[id_] for id_ in instance_ids if id_ in self.by_id}, self.version

    def batch_upsert_instances(
        self, updates: Iterable[Instance], expected_storage_version: int | None = None
    ) -> StoreStatus:
        if expected_storage_version not in (None, self.version):
            return StoreStatus(False, self.version)
        self.version += 1
        for instance in updates:
            instance.version = self.version
            self.by_id[instance.instance_id] = instance
        return StoreStatus(True, self.version)

    def batch_delete_instances(
        self, instance_ids: Iterable[str], expected_storage_version: int | None = None
    ) -> StoreStatus:
        if expected_storage_version not in (None, self.version):
            return StoreStatus(False, self.version)
        self.version += 1
        for id_ in instance_ids:
            self.by_id.pop(id_, None)
        return StoreStatus(True, self.version)


class Instances(InstanceManager):  # type: ignore[misc]
    def __init__(self, subscribers: list[Any]) -> None:
        self._records = _Records()
        super().__init__(self._records, subscribers)

    def all(self) -> Sequence[Instance]:
        """Every record, oldest first. Read them, but never change one."""
        return tuple(self._records.by_id.values())

    def forget(self, instance_ids: Collection[str]) -> None:
        """Delete records in any status. Subscribers are not told."""
        if instance_ids:
            # Where Ray can delete records, it also keeps a summary of each that must go too.
            delete = getattr(self, "delete_instances", self._records.batch_delete_instances)
            delete(instance_ids)

    def get_instance_manager_state(self, request: object) -> SimpleNamespace:
        # Shaped like Ray's reply, since filling the real message would copy every record.
        state = SimpleNamespace(instances=self.all(), version=self._records.version)
        return SimpleNamespace(status=_OK, state=state)

    def _create_instance(self, update: InstanceUpdateEvent) -> Instance:
        status = update.new_instance_status
        if not update.upsert or status not in _FIRST_STATUSES:
            raise _invalid(update, Instance.UNKNOWN)
        instance = InstanceUtil.new_instance(
            update.instance_id, update.instance_type, status, update.details
        )
        self._apply_update(instance, update)
        return instance

    def _update_instance(self, stored: Instance, update: InstanceUpdateEvent) -> Instance:
        status = update.new_instance_status
        if status not in _NEXT_STATUSES[stored.status]:
            raise _invalid(update, stored.status)
        instance = Instance()
        instance.CopyFrom(stored)
        instance.status = status
        InstanceUtil._record_status_transition(instance, status, "")
        self._apply_update(instance, update)
        return instance


def _invalid(update: InstanceUpdateEvent, status: int) -> AssertionError:
    name = Instance.InstanceStatus.Name
    return AssertionError(  # the kind of error that Ray raises
        f"instance {update.instance_id} cannot go from {name(status)} "
        f"to {name(update.new_instance_status)}"
    )
