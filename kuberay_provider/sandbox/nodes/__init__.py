"""Real Ray nodes that stay on this machine: how to start them, and how to ask their GCS."""
