"""A short run of the soak. docs/blockfs/testing.md says how to make a long one."""

import json
import os
import runpy
from pathlib import Path

import pytest

from test_support.processes import run_python

SOAK = Path(__file__).with_name("soak")

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def test_a_short_soak_breaks_no_promise():
    # The grace is for a loaded machine. A stall outlasts it, so a wait with no deadline still shows.
    command = [SOAK, "--reads=2000", "--timeout=5", "--grace=30"]
    done = run_python(*command, timeout=600)

    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["counts"]["reads"] >= 2000


def test_the_history_accepts_only_whole_ranges_of_one_allowed_version():
    history = runpy.run_path(str(SOAK / "history.py"))
    old, new = (history["content"]("large0", version)[:100] for version in (0, 1))

    def versions(allowed, data):
        return history["narrow"](allowed, "large0", 0, 100, data)

    assert (versions([0, 1], old), versions([0, 1], new)) == ([0], [1])
    assert not versions([1], old)
    for wrong in (old[:50] + new[50:], old[:99], bytes(100), b""):
        assert not versions([0, 1], wrong)
