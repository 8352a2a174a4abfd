"""One pod as the local kubelet runs it: its container's life, and the status that shows it."""

import time
from dataclasses import dataclass
from enum import Enum

from kuberay_provider.sandbox import builders
from kuberay_provider.sandbox.admin import Object
from kuberay_provider.sandbox.nodes.containers import Container

RESTART_DELAY_S = 1.0
LONGEST_GRACE_S = 3.0
KILLED = 137


class Behaviour(str, Enum):
    """What becomes of a group's pods."""

    RAY = "ray"  # a real Ray node
    STATUS_ONLY = "status-only"  # reported as running, with no process behind it
    NEVER_START = "never-start"  # left pending, with no reason given
    UNSCHEDULABLE = "unschedulable"
    PULLING = "pulling"
    PULL_FAILING = "pull-failing"
    CRASH_LOOPING = "crash-looping"


@dataclass
class LocalPod:
    name: str
    group: str
    cluster: str
    ip: str
    container_name: str
    restartable: bool
    waiting: Behaviour = Behaviour.NEVER_START  # how it looks until it starts
    container: Container | None = None
    started_at: float | None = None
    restarts: int = 0
    restart_at: float = 0.0
    exit_code: int | None = None  # set once it has ended for good
    kill_at: float | None = None
    bound: bool = False
    released: bool = False
    reported: object = None

    @property
    def ready(self) -> bool:
        return self.started_at is not None and (self.container is None or self.container.ready)

    @property
    def may_start(self) -> bool:
        return self.started_at is None and self.exit_code is None and time.time() >= self.restart_at

    @property
    def needs_node(self) -> bool:
        unplaced = (Behaviour.NEVER_START, Behaviour.UNSCHEDULABLE)
        return not self.bound and (self.started_at is not None or self.waiting not in unplaced)

    @property
    def state(self) -> object:
        """Changes whenever `status` would say something new."""
        return self.waiting, self.started_at, self.ready, self.restarts, self.exit_code

    def end(self, exit_code: int = KILLED, *, restart: bool) -> None:
        if self.container:
            self.container.process.kill()
        self.container = self.started_at = None
        if restart:
            self.restarts += 1
            self.restart_at = time.time() + RESTART_DELAY_S
        else:
            self.exit_code = exit_code

    def notice_exit(self) -> None:
        if self.container and (code := self.container.process.poll()) is not None:
            self.end(code if code >= 0 else 128 - code, restart=self.restartable)

    def shut_down(self) -> bool:
        """SIGTERM, and SIGKILL after a while. True once nothing runs."""
        if self.container and self.kill_at is None:
            self.kill_at = time.time() + LONGEST_GRACE_S
            self.container.process.terminate()
        running = self.container and self.container.process.poll() is None
        if running and time.time() < (self.kill_at or 0):
            return False
        self.end(restart=False)
        return True

    def status(self) -> Object | None:
        name, restarts = self.container_name, self.restarts
        if self.exit_code is not None:
            return builders.failed(exit_code=self.exit_code, restarts=restarts, container=name)
        if self.started_at is not None:
            return builders.running(
                self.ip,
                started_at=self.started_at,
                restarts=restarts,
                ready=self.ready,
                container=name,
            )
        if restarts or self.waiting is Behaviour.CRASH_LOOPING:
            return builders.crash_looping(restarts=restarts or 3, container=name)
        return {
            Behaviour.UNSCHEDULABLE: builders.unschedulable(),
            Behaviour.PULLING: builders.pulling(container=name),
            Behaviour.PULL_FAILING: builders.pull_failing(container=name),
        }.get(self.waiting)
