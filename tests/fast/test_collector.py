import gc

import pytest

from kuberay_provider.sidecar.fast.collector import collector_paused


def test_the_collector_is_off_in_each_pass_and_back_on_after_one_that_fails():
    seen = []

    @collector_paused()
    def failing_pass():
        seen.append(gc.isenabled())
        raise OSError

    for _ in range(2):
        with pytest.raises(OSError):
            failing_pass()
        seen.append(gc.isenabled())
    assert seen == [False, True, False, True]
