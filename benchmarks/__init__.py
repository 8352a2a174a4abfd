"""The provider and the sidecar beside Ray's own, on a real API server. See docs/performance.md."""
