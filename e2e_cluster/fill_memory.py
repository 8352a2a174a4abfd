"""Runs in the sidecar's container, and fills its memory until the kernel kills the autoscaler.

The kernel picks the largest process, so the memory is spread over processes smaller than that one.
"""

import os
import signal
from pathlib import Path

MIB_EACH, LIMIT_MIB = 16, 512


def parent_of(process):
    return (process / "stat").read_text().rpartition(")")[2].split()[1]


def hold_memory():
    """Returns the id of a process that holds it."""
    filled, filling = os.pipe()
    if (pid := os.fork()) == 0:
        _held = b"x" * (MIB_EACH * 2**20)
        os.close(filling)
        signal.pause()
    os.close(filling)
    os.read(filled, 1)
    return pid


(autoscaler,) = (each for each in Path("/proc").glob("[0-9]*") if parent_of(each) == "1")
holders = []
while autoscaler.exists() and len(holders) * MIB_EACH < LIMIT_MIB:
    holders.append(hold_memory())
for holder in holders:
    os.kill(holder, signal.SIGKILL)
    os.waitpid(holder, 0)
