"""What goes into a decision and what comes out. Counts are pods unless they are named replicas."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuberay_provider.objects.pod import Pod
from kuberay_provider.objects.raycluster import Group, RayCluster
from kuberay_provider.objects.schedule import Schedule

PRICE = "price"  # as a key of `limit`


@dataclass(frozen=True)
class Budget:
    """How many of a group's replicas may drain at once."""

    number: int
    percent: bool = False

    def of(self, replicas: int) -> int:
        return -(-replicas * self.number // 100) if self.percent else self.number


@dataclass(frozen=True)
class GroupSettings:
    """The settings in force for one group."""

    create_timeout: float
    schedule_timeout: float
    gated_pods_time_out: bool = False
    scale_up_paused: bool = False
    scale_down_paused: bool = False
    retry_after: float = 300.0
    roll: bool = False
    max_age: float | None = None
    drain_timeout: float | None = None
    disruption_budget: Budget = field(default=Budget(10, percent=True))
    protect_busy: bool = False
    optimize: str = "off"
    price: float | None = None  # of one pod for an hour
    headroom: Schedule = ()


@dataclass(frozen=True)
class Snapshot:
    """One frozen view. The RayCluster is read first, so no pod that it names is newer."""

    cluster: RayCluster
    pods: Mapping[str, Pod]
    listed: bool = True  # False for a watched view, which may lag
    # The terminating pods that hold a place, if not just those that are past their deadline.
    lingering: frozenset[str] | None = None


@dataclass(frozen=True)
class Intent:
    """All that Ray wants of one iteration."""

    awaited: Mapping[str, int] = field(default_factory=dict)  # pods that have not appeared
    leaving: frozenset[str] = frozenset()
    cancelled: Mapping[str, int] = field(default_factory=dict)  # replacements not wanted
    withdrawn: frozenset[str] = frozenset()  # groups whose missing pods are wanted no more
    why: Mapping[str, str] = field(default_factory=dict)  # by group, for the log


@dataclass(frozen=True)
class Change:
    """What to write for one group."""

    group: Group
    replicas: int | None  # None leaves the field alone
    named: tuple[str, ...] = ()  # joins workersToDelete
    cleared: frozenset[str] = frozenset()  # leaves workersToDelete


@dataclass(frozen=True)
class Plan:
    changes: tuple[Change, ...] = ()
    unsure: frozenset[str] = frozenset()  # groups with a change that waits for a fresh listing
