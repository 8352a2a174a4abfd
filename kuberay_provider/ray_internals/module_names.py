"""Modules of Ray's that other packages must name. Never imports Ray."""

RAY_COMMAND = "ray.scripts.scripts"  # what `ray` runs
V2_ADAPTER = "ray.autoscaler.v2.instance_manager.node_provider"  # calls a plugin under v2
