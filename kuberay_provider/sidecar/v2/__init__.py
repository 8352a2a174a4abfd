"""Ray's v2 reconciler and scheduler, run on our view and written through our scaler."""
