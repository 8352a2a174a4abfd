import gc

import pytest


@pytest.mark.parametrize("fails", [False, True])
def test_the_collector_is_off_during_a_real_pass_and_on_again_after_it(story, fails):
    seen, read = [], story.api.read

    def spy(**options):
        seen.append(gc.isenabled())
        story.api.down = fails
        return read(fresh=True)

    story.api.read = spy
    assert gc.isenabled()
    story.iterate()
    assert (seen, gc.isenabled()) == ([False], True)
