"""Keeps exactly one autoscaler running, ours or Ray's own, until told to stop.

Kubernetes may never restart this container, so a fault restarts a child and never ends this
process. Only bad input does, and only before the first start of a run by hand. To stay small and
out of reach of Ray's faults, this process never imports Ray.
"""

import logging
import signal
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from kuberay_provider.errors import ProviderError
from kuberay_provider.sidecar.child import open_cluster, run_autoscaler
from kuberay_provider.sidecar.link import Cause, Ended, Launch, Link, Started
from kuberay_provider.sidecar.logs import SidecarLog, log_only_to
from kuberay_provider.sidecar.processes import (
    STOP_SIGNALS,
    become_rays_own_sidecar,
    child_process,
    how_it_ended,
)
from kuberay_provider.steering import read_steering

HUNG_AFTER_S = 120  # twice the time limit of one API request
STOP_GRACE_S = 3
FIRST_PAUSE_S, LONGEST_PAUSE_S = 0.5, 15
STEADY_AFTER_S = 60  # a child that lived this long starts the back-off afresh
HAND_BACK_POLL_S = 1

log = logging.getLogger(__name__)


class _Stop(BaseException):
    pass


class Supervisor:
    def __init__(
        self,
        launch: Launch,
        *,
        by_hand: bool,
        autoscaler: Callable[[Launch, Link], None] = run_autoscaler,
        hung_after: float = HUNG_AFTER_S,
    ) -> None:
        self._launch = launch
        self._may_refuse = by_hand
        self._autoscaler = autoscaler
        self._hung_after = hung_after
        self._pause = FIRST_PAUSE_S
        self._log = SidecarLog(launch.settings.log_format)

    def run(self) -> None:
        """Returns on SIGTERM or SIGINT."""
        with self._until_stopped():
            while True:
                began = time.monotonic()
                try:
                    ended = self._run_ours()
                except OSError as error:  # out of memory, processes or file descriptors
                    ended = Ended(Cause.FAULT, f"cannot start the autoscaler: {error}")
                if ended.cause is Cause.HAND_OVER:
                    self._hand_over()
                elif ended.cause is Cause.UNSUPPORTED:
                    self._give_way(ended.message)
                elif ended.cause is Cause.REFUSED and self._may_refuse:
                    raise ProviderError(ended.message)
                else:
                    log.error("Trying again: %s", ended.message)
                    self._back_off(began)

    def run_rays_own(self, reason: str) -> None:
        """Like `run`, for when ours cannot start at all."""
        with self._until_stopped():
            self._give_way(reason)

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        def stop(*_: object) -> None:
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            raise _Stop

        log_only_to(self._log)
        try:
            for number in STOP_SIGNALS:
                signal.signal(number, stop)
            yield
        except _Stop:
            self._log.tell_counts(all_of_them=True)
            log.info("Stopped.")

    def _run_ours(self) -> Ended:
        reader, writer = Pipe(duplex=False)

        def work() -> None:
            reader.close()
            self._autoscaler(self._launch, Link(writer))

        with reader, child_process(work) as child:
            writer.close()
            try:
                return self._listen(reader, self._hung_after)
            except EOFError:
                child.join(STOP_GRACE_S)
                return Ended(Cause.FAULT, f"the autoscaler {how_it_ended(child)}")
            except TimeoutError:
                silence = self._hung_after
                self._hung_after *= 2  # In case the pass was only slow, let the next one finish.
                return Ended(Cause.FAULT, f"the autoscaler hung for {silence:g} s")
            except _Stop:
                child.terminate()
                with suppress(EOFError, TimeoutError):
                    self._listen(reader, STOP_GRACE_S, extend=False)
                raise

    def _listen(self, reader: Connection, patience: float, *, extend: bool = True) -> Ended:
        """Relay the child's log until it ends. Each heartbeat renews our patience, if `extend`."""
        deadline = time.monotonic() + patience
        while (left := deadline - time.monotonic()) > 0 and reader.poll(left):
            try:
                message = reader.recv()
            except Exception as error:  # A kill or a signal can cut a message in two.
                raise EOFError from error
            if isinstance(message, Ended):
                return message
            if isinstance(message, logging.LogRecord):
                self._log.handle(message)
            elif isinstance(message, Started):
                self._may_refuse = False
                self._log.write_to(message.log_dir)
            elif extend:
                deadline = time.monotonic() + patience
                self._log.tell_counts()
        raise TimeoutError

    def _hand_over(self) -> None:
        log.info("Handing over to Ray's own sidecar, as the RayCluster's annotation asks.")
        self._may_refuse = False
        with closing(self._annotation_says_ray()) as answers:
            self._run_rays_own(partial(next, answers))
        log.info("Taking over from Ray's own sidecar.")

    def _annotation_says_ray(self) -> Generator[bool, None, None]:
        """One answer for each read of the RayCluster. With no news, whoever runs goes on."""
        while True:
            try:
                clusters = open_cluster(self._launch)
                with closing(clusters.client):
                    while True:
                        yield read_steering(clusters.get(), self._launch.settings).hand_over
            except Exception as error:
                log.warning("Cannot tell whether to take over again: %s", error)
                yield True

    def _give_way(self, reason: str) -> None:
        if self._launch.settings.dry_run:
            raise ProviderError(reason)
        log.error("Running Ray's own sidecar instead: %s", reason)
        self._run_rays_own(lambda: True)

    def _run_rays_own(self, wanted: Callable[[], bool]) -> None:
        self._log.write_to(None)  # It rotates monitor.log itself.
        while True:
            began = time.monotonic()
            # It keeps no state, and on SIGTERM tells every driver that it died: so it is killed.
            with child_process(partial(become_rays_own_sidecar, self._launch)) as child:
                while child.is_alive():
                    time.sleep(HAND_BACK_POLL_S)  # After an exec, `join` ignores its time limit.
                    self._log.tell_counts()
                    if not wanted():
                        return
            log.error("Trying again: Ray's own sidecar %s", how_it_ended(child))
            self._back_off(began)

    def _back_off(self, began: float) -> None:
        if time.monotonic() - began > STEADY_AFTER_S:
            self._pause = FIRST_PAUSE_S
        time.sleep(self._pause)
        self._pause = min(self._pause * 2, LONGEST_PAUSE_S)
