import pytest

from kuberay_provider.sandbox.operator.work_queue import LONGEST_RETRY_S, SPACING_S, WorkQueue


def test_a_burst_of_events_is_one_pass():
    queue = WorkQueue()
    for _ in range(100):
        queue.add("c", 0)
    assert [queue.pop(1), queue.pop(2)] == ["c", None]


def test_passes_are_spaced():
    queue = WorkQueue()
    queue.add("a", 0)
    queue.add("b", 0)
    assert [queue.pop(0), queue.pop(SPACING_S / 2), queue.pop(SPACING_S)] == ["a", None, "b"]


def retry_delay(queue, now):
    queue.failed("c", now)
    delay = queue.wait_time(now)
    assert queue.pop(now + delay / 2) is None
    assert queue.pop(now + 50) == "c"
    return delay


def test_failures_double_the_delay_up_to_a_limit_until_a_success():
    queue = WorkQueue()
    delays = [retry_delay(queue, 100 * turn) for turn in range(10)]
    assert delays[:3] == pytest.approx([delays[0], 2 * delays[0], 4 * delays[0]])
    assert delays[-2:] == pytest.approx([LONGEST_RETRY_S] * 2)
    queue.succeeded("c")
    assert retry_delay(queue, 2000) == pytest.approx(delays[0])


def test_an_event_cuts_a_delay_short():
    queue = WorkQueue()
    queue.add("c", 10)
    queue.add("c", 1)
    assert queue.pop(1) == "c"
