import logging

import pytest


@pytest.fixture(autouse=True)
def no_logs():
    """Thousands of runs would fill memory with captured lines."""
    logging.disable(logging.CRITICAL)
    yield
    logging.disable(logging.NOTSET)
