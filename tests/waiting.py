"""Tests wait on conditions, with a limit generous enough for a loaded machine."""

import time

import psutil


def until(holds, timeout=60, explain=lambda: "", pause=0.005):
    deadline = time.monotonic() + timeout
    while not (result := holds()):
        assert time.monotonic() < deadline, f"still false after {timeout} s\n{explain()}"
        time.sleep(pause)
    return result


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
