"""The autoscaling config of one pass.

It skips Ray's schema, which refuses fractions, and lifts the launch caps unless the user set one.
"""

import os
import sys
from collections.abc import Mapping

from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

from kuberay_provider.node_types import NodeType, autoscaler_config
from kuberay_provider.objects.raycluster import RayCluster


class PassConfig(AutoscalingConfig):  # type: ignore[misc]
    def __init__(self, cluster: RayCluster, types: Mapping[str, NodeType]) -> None:
        self._configs = autoscaler_config(cluster.document, types, fractions=True)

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
