"""The autoscaling config of one pass.

It skips Ray's schema, which refuses fractions, and lifts the launch caps unless the user set one.
"""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace

from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig, InstanceReconcileConfig

from kuberay_provider.node_types import NodeType, autoscaler_config
from kuberay_provider.objects.raycluster import RayCluster


class PassConfig(AutoscalingConfig):  # type: ignore[misc]
    def __init__(self, cluster: RayCluster, types: Mapping[str, NodeType]) -> None:
        # Ray would keep a minimum in loose hosts. The operator and `retiring` keep it in replicas.
        multi_host = [name for name, group in cluster.groups.items() if group.hosts > 1]
        types = {**types, **{name: replace(types[name], min_workers=0) for name in multi_host}}
        self._configs = autoscaler_config(cluster.document, types, fractions=True)

    def get_instance_reconcile_config(self) -> InstanceReconcileConfig:
        # Ray would also replace pods that only wait in a queue. See `never_joined`.
        return InstanceReconcileConfig(allocate_status_timeout_s=sys.maxsize)

    def get_upscaling_speed(self) -> float:
        return float(sys.maxsize)  # The planner keeps the Conservative bound.

    def get_max_concurrent_launches(self) -> int:
        if "AUTOSCALER_MAX_CONCURRENT_LAUNCHES" in os.environ:
            return int(super().get_max_concurrent_launches())
        return sys.maxsize

    def get_max_num_nodes(self) -> None:
        return None  # A RayCluster has limits by group only.

    def get_pending_idle_timeout_s(self) -> None:
        return None  # Ray's has one timeout for all groups, and only its newest releases have it.
