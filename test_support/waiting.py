import time

DEADLINE = 60
"""Seconds. Only a test that has failed waits this long."""


def eventually(condition):
    """Wait for a state that no event announces, such as one in another process."""
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
