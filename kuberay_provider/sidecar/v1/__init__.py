"""The sidecar under Ray's v1 autoscaler, which makes the decisions itself."""
