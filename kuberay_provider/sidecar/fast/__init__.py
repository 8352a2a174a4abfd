"""Ray's instance manager and scheduler, at a cost that grows no faster than the cluster."""
