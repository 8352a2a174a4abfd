"""A test's handle on a driver.py that runs in the sandbox."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

_DRIVER = Path(__file__).with_name("driver.py")


class Attempt(NamedTuple):
    piece: int
    pod: str
    done: bool


class Job:
    """`kind` and `arguments` are those of a function in driver.py."""

    def __init__(self, sandbox, kind, **arguments):
        self._sandbox = sandbox
        self._directory = Path(tempfile.mkdtemp(dir=sandbox.directory))
        command = (str(_DRIVER), str(self._directory), kind, json.dumps(arguments))
        self._driver = sandbox.start(kind, *command)

    def attempts(self):
        found = []
        for mark in self._directory.glob("*.started"):
            piece, pod, *_ = mark.name.split(".")
            found.append(Attempt(int(piece), pod, mark.with_suffix(".done").exists()))
        return sorted(found)

    def runs(self, count):
        """The pod of each piece, in their order, once that many have started."""

        def started():
            assert self._driver.poll() is None, self._driver.log
            return len(self.attempts()) >= count

        self._sandbox.wait_for(started, what=f"{count} piece(s) of work to start")
        return [attempt.pod for attempt in self.attempts()]

    def finish(self):
        """Release the work, and see the job succeed."""
        (self._directory / "released").touch()
        self._sandbox.wait_for(lambda: self._driver.poll() is not None, what="the job to end")
        assert self._driver.poll() == 0, self._driver.log
