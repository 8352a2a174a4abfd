"""Frozen values for the Kubernetes objects that we read."""
