import signal
import sys
from pathlib import Path

import pytest

from tests.sidecar.running import Running, eventually
from tests.waiting import is_gone


@pytest.fixture
def supervise(tmp_path):
    script = Path(__file__).with_name("scripted.py")
    return lambda *roles: Running(tmp_path, [sys.executable, script, tmp_path / "lives", *roles])


def test_a_crash_is_restarted_and_its_repeats_are_counted(supervise):
    with supervise("die", "die", "work") as sidecar:
        sidecar.says("alive as work")
        assert sidecar.err.count("killed by signal 9") == 1
        assert sidecar.stop() == 0
        assert "Repeated 1 times" in sidecar.err


def test_a_child_with_no_heartbeat_is_replaced_even_if_it_still_logs(supervise):
    with supervise("hang", "work") as sidecar:
        sidecar.says("alive as work")
        assert "hung for 1.5 s" in sidecar.err
        assert len(sidecar.children()) == 1


def test_once_started_a_run_by_hand_outlasts_a_refusal(supervise):
    with supervise("die", "refuse", "work") as sidecar:
        sidecar.says("alive as work")
        assert "Trying again: permission denied" in sidecar.err


@pytest.mark.parametrize(
    ("role", "stop_signal", "status"),
    [
        ("work", signal.SIGTERM, 0),
        ("work", signal.SIGINT, 0),
        ("ignore-sigterm", signal.SIGTERM, 0),
        ("work", signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_the_child_never_outlives_the_supervisor(supervise, role, stop_signal, status):
    with supervise(role) as sidecar:
        sidecar.says("alive")
        (child,) = sidecar.children()
        sidecar.process.send_signal(stop_signal)
        assert sidecar.process.wait(30) == status
        eventually(lambda: is_gone(child))
        assert "Traceback" not in sidecar.log


def test_a_stop_signal_that_lands_in_a_finalizer_is_not_lost(supervise):
    with supervise("stop-in-finalizer") as sidecar:
        assert sidecar.process.wait(30) == 0
        assert "Exception ignored" in sidecar.err and "Stopped." in sidecar.log
