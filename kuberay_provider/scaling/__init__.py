"""Every decision, as pure functions on frozen values: no I/O, no Ray, and time is an argument."""
