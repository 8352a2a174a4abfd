"""The sidecar: its loop, and all use of Ray's private modules."""
