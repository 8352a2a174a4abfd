"""Keeps Python's cycle collector out of a pass.

A pass makes a dozen short-lived objects for each node, and reference counting frees them. Left on,
the collector walks the whole heap meanwhile, for a fifth of the pass's CPU time.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
