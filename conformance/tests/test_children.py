"""A forked child gives a result, an error or a plain failure, and is gone afterwards."""

import os
import threading

import psutil
import pytest

from tensorproof.checks import Mismatch
from tensorproof_suite._children import ChildError, in_child

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_result_larger_than_the_pipe_arrives_whole():
    assert in_child(lambda: b"ab" * 2**22, 30) == b"ab" * 2**22


@pytest.mark.parametrize(
    ("action", "seconds", "error", "text"),
    [
        (lambda: {}["key"], 30, ChildError, "KeyError"),
        (lambda: os._exit(3), 30, Mismatch, "the child died"),
        (lambda: threading.Event().wait(30), 0.1, Mismatch, "no answer in 0.1 s"),
    ],
    ids=["raises", "dies", "hangs"],
)
def test_child_without_a_result_is_reported_and_ended(action, seconds, error, text):
    before = set(psutil.Process().children())
    with pytest.raises(error, match=text):
        in_child(action, seconds)
    assert set(psutil.Process().children()) <= before
