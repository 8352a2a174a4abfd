"""The v2 sidecar's decisions. Nothing here imports Ray, does I/O or reads a clock."""
