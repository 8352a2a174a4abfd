"""What `status` and `doctor` find out, as values and as text. Nothing here changes a cluster."""
