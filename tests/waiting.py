"""Tests wait on conditions, with a limit generous enough for a loaded machine."""

import time


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.005)
