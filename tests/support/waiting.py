"""Waiting on a condition instead of for a fixed time."""

import time


def wait_for(condition, timeout=90):
    """The first true value of `condition()`. The timeout only ends a test that has already failed."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.02)
    return value
