"""What fits where, and which workers to add. Counts are never expanded."""
