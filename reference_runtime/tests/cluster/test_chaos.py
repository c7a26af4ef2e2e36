"""A short chaos run. docs/runtime/worker-failures.md says how to make a long one."""

import json
import runpy
from pathlib import Path

import pytest

from test_support.hosts.network import why_no_hosts

CHAOS = Path(__file__).with_name("chaos")


def test_a_short_chaos_run_fits_the_model(python):
    """Each kind of fault once, and on test hosts if there can be any."""
    kinds, hosts = (5, []) if why_no_hosts() else (11, ["--hosts"])
    # The grace is for a loaded machine. A wait with no deadline still shows, as a client that is stuck.
    process = python(CHAOS, f"--faults={kinds}", *hosts, "--seed=3", "--timeout=0.5", "--grace=30")
    output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, output + errors
    report = json.loads(output)
    assert len(report["faults"]) == kinds
    assert all(report["calls"][kind] for kind in ("add: OK", "read: OK", "peek: OK", "reduce: OK"))
    assert any(kind.startswith("stale") for kind in report["calls"])
    if not hosts:
        pytest.skip(f"it passed on loopback, with no partitions: {why_no_hosts()}")


@pytest.mark.parametrize(
    ("action", "counter", "value", "ended", "complaint"),
    [
        ("read", (1, "shared"), (1, 0), 6, None),
        ("read", (1, "shared"), (2, 0), 6, None),
        ("read", (1, "shared"), (0, 0), 6, "is lost"),
        ("read", (1, "shared"), (3, 0), 6, "from elsewhere"),
        ("read", (1, 1), (1, 0), 6, "from elsewhere"),
        ("read", (2, "shared"), (1, 0), 6, "from elsewhere"),
        ("peek", (1, 1), (1,), 6, "had not made"),
        ("stale", (1, "shared"), (1, 0), 6, "outlived"),
        ("reduce", (), (0, 1, 0), 6, "wrong sum"),
        ("other", (), None, 9, "outlasted"),
    ],
)
def test_the_model_accepts_only_what_could_have_happened(action, counter, value, ended, complaint):
    history = runpy.run_path(str(CHAOS / "history.py"))
    event = history["Event"]
    events = [
        event(0, "add", (1, "shared"), 1, 2),
        event(0, "add", (1, "shared"), 3, 4, "DEADLINE_EXCEEDED"),
        event(1, action, counter, 5, ended, None, value),
    ]
    found = list(history["violations"](events, 2))
    assert [complaint in each for each in found] == ([True] if complaint else [])
