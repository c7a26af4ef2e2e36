"""A writer that dies at each step in turn."""

import contextlib
import errno
import io
import itertools
import os
import sys

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime.checkpoint._format import state
from tensorproof.gcs import AppliedThenFailed, Status
from test_support.processes import run_python

OLD, NEW, NEWER = 1, 2, 3
SCENARIOS = {
    "a new name": ("n", {"shards": 2}),
    "replacing": ("m", {"shards": 2}),
    "replacing with other shards": ("m", {"max_shard_bytes": 1}),
    "replacing, not as the latest": ("m", {"update_state": False}),
}
scenarios = pytest.mark.parametrize(("name", "options"), SCENARIOS.values(), ids=SCENARIOS)


@pytest.fixture(autouse=True)
def _without_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", os.fstat)


def tensors(version):
    """The same sizes in every version, and one tensor that never changes, so that a mix could pass."""
    return {"a": np.int64(0), "b": np.int64(version), "c": np.int64(version)}


def version_at(url, options=None):
    found = dict(rr.checkpoint.open(url, options).items())
    assert found == tensors(found["b"])
    return int(found["b"])


def check(url, files, options=None):
    """Returns the latest version, having read every index that there is."""
    latest = state.parse(files["checkpoint"]).latest
    assert f"{latest}.index" in files, "TensorFlow follows the state file to the letter"
    for file in files:
        if file.endswith(".index"):
            version_at(f"{url}/{file}", options)
    version_at(f"{url}/m", options)
    return version_at(url, options)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def restore(folder, files):
    for path in folder.iterdir():
        path.unlink()
    for name, data in files.items():
        (folder / name).write_bytes(data)


def states_during(write, folder):
    """What a kill would leave: the folder as the kernel has it, after each call that can reach the kernel."""
    states = [contents(folder)]

    def look(frame, event, function):
        if event != "c_return":
            return
        is_io = function.__module__ in ("posix", "io", "_io") or isinstance(function.__self__, io.IOBase)
        if is_io and (now := contents(folder)) != states[-1]:
            states.append(now)

    sys.setprofile(look)
    try:
        write()
    finally:
        sys.setprofile(None)
    assert states[-1] == contents(folder)
    return states


@scenarios
def test_killed_after_any_system_call(tmp_path, name, options):
    rr.checkpoint.write(tmp_path / "m", tensors(OLD), shards=2)
    states = states_during(lambda: rr.checkpoint.write(tmp_path / name, tensors(NEW), **options), tmp_path)
    versions = []
    for files in states:
        restore(tmp_path, files)
        versions.append(check(tmp_path, files))
        rr.checkpoint.write(tmp_path / name, tensors(NEWER), **options)
        assert check(tmp_path, contents(tmp_path)) == NEWER
        assert not list(tmp_path.glob("*staged*"))

    assert len(states) > 10
    assert [version for version, _ in itertools.groupby(versions)] == [OLD, NEW]


def test_killed_again_while_recovering(tmp_path):
    def write(version):
        return lambda: rr.checkpoint.write(tmp_path / "m", tensors(version))

    write(OLD)()
    for first in states_during(write(NEW), tmp_path):
        restore(tmp_path, first)
        survivor = check(tmp_path, first)
        for second in states_during(write(NEWER), tmp_path):
            restore(tmp_path, second)
            assert check(tmp_path, second) in (survivor, NEWER)


def test_killed_while_writing_the_first_checkpoint(tmp_path):
    for files in states_during(lambda: rr.checkpoint.write(tmp_path / "m", tensors(NEW), shards=2), tmp_path):
        restore(tmp_path, files)
        if "m.index" in files:
            assert version_at(tmp_path) == NEW
        else:
            with pytest.raises(rr.NotFoundError):
                rr.checkpoint.open(tmp_path)


@scenarios
@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()], ids=["full", "Ctrl-C"]
)
def test_an_error_at_any_step(tmp_path, monkeypatch, name, options, error):
    rr.checkpoint.write(tmp_path / "m", tensors(OLD), shards=2)
    before = contents(tmp_path)
    for step in itertools.count():
        calls = itertools.count()

        def fail(descriptor, calls=calls, step=step):
            if next(calls) == step:
                raise error.with_traceback(None)

        restore(tmp_path, before)
        monkeypatch.setattr(os, "fsync", fail)  # It follows every change.
        try:
            rr.checkpoint.write(tmp_path / name, tensors(NEW), **options)
            allowed = [NEW]
        except (rr.ResourceExhaustedError, KeyboardInterrupt):
            allowed = [OLD, NEW]
        assert check(tmp_path, contents(tmp_path)) in allowed
        if next(calls) <= step:
            break

    assert step > 8


@pytest.mark.parametrize("name", ["n", "m"])
def test_cut_off_from_the_bucket_at_any_request(server, tmp_path, name):
    options = server.storage_options
    rr.checkpoint.write(tmp_path / "m", tensors(OLD), shards=2)
    before, versions = contents(tmp_path), set()
    for step in itertools.count():
        for file in server.names("bucket"):
            server.delete("bucket", file)
        for file, data in before.items():
            server.put("bucket", file, data)
        with server.inject(Status(403), skip=step) as rule, contextlib.suppress(rr.PermissionDeniedError):
            rr.checkpoint.write(f"gs://bucket/{name}", tensors(NEW), options, shards=2)
        files = {file: server.get("bucket", file) for file in server.names("bucket")}
        restore(tmp_path, files)
        versions.add(check(tmp_path, files))
        if not rule.hits:
            break

    assert versions == {OLD, NEW}
    assert version_at("gs://bucket", options) == NEW


@pytest.mark.parametrize("operation", ["upload_chunk", "rewrite", "delete"])
def test_a_change_whose_answer_is_lost(server, operation):
    rr.checkpoint.write("gs://bucket/m", tensors(OLD), server.storage_options)
    with server.inject(AppliedThenFailed(503), operation=operation, times=1) as rule:
        rr.checkpoint.write("gs://bucket/m", tensors(NEW), server.storage_options)

    assert rule.hits == 1
    assert version_at("gs://bucket", server.storage_options) == NEW


KILLED_WRITERS = """
import itertools, os, signal, sys
import numpy as np
import reference_runtime as rr

def tensors(version):
    return {name: np.full(5000, version) for name in "abc"}

os.fsync = lambda descriptor: None
for step in itertools.count():
    prefix = f"{sys.argv[1]}/{step}/m"
    rr.checkpoint.write(prefix, tensors(1), shards=3)
    if not os.fork():
        events = itertools.count()
        changes = "open", "os.rename", "os.link", "os.remove"
        sys.addaudithook(lambda e, _: e in changes and next(events) == step and signal.raise_signal(9))
        rr.checkpoint.write(prefix, tensors(2), shards=2)
        os._exit(0)
    if (status := os.waitstatus_to_exitcode(os.wait()[1])) != -9:
        sys.exit(status)
"""


def test_a_real_sigkill_at_each_step_of_a_replacement(tmp_path):
    run_python("-c", KILLED_WRITERS, tmp_path, check=True)
    versions = []
    for folder in sorted(tmp_path.iterdir(), key=lambda path: int(path.name)):
        for url in folder, folder / "m":
            with rr.checkpoint.open(url) as ckpt:
                (version,) = np.unique([ckpt[name] for name in "abc"])
        versions.append(version)

    assert versions == sorted(versions)
    assert min(versions.count(1), versions.count(2)) > 5


def test_a_write_that_cannot_be_published_leaves_nothing_staged(server):
    with (
        server.inject(Status(403), operation="copy"),
        server.inject(Status(403), operation="rewrite"),
        pytest.raises(rr.PermissionDeniedError),
    ):
        rr.checkpoint.write("gs://bucket/run/m", tensors(1), server.storage_options)

    assert server.names("bucket") == []
