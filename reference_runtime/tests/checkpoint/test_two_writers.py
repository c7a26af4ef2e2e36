"""A second writer, or a reader, at each point of a write. Time passes only when a writer sleeps."""

import itertools
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime.checkpoint._format import state
from reference_runtime.checkpoint._stores.local import LocalStorage
from reference_runtime.checkpoint._stores.remote import RemoteFile, RemoteStorage
from reference_runtime.checkpoint._stores.storage import Storage
from reference_runtime.checkpoint._writing import locking
from tensorproof.gcs import Status
from test_support.waiting import eventually

OLD, FIRST, SECOND = 1, 2, 3
CHANGES = ["put", "put_unsynced", "copy", "remove"]


class Clock:
    def __init__(self):
        self.now, self.on_sleep = 0.0, lambda: None

    def sleep(self, seconds):
        self.now += 8
        self.on_sleep()


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(locking, "monotonic", lambda: clock.now)
    monkeypatch.setattr(locking, "sleep", clock.sleep)
    monkeypatch.setattr(locking, "_RENEWALS_IN_A_LEASE", 0.01)  # Only a test renews a lock file.
    monkeypatch.setattr(Storage, "map", lambda self, call, items: list(map(call, items)))
    monkeypatch.setattr(os, "fsync", os.fstat)
    return clock


def write(place, version, name="m", **options):
    tensors = {"a": np.int64(version), "b": np.int64(version)}
    return rr.checkpoint.write(f"{place.url}/{name}", tensors, place.options, **options)


def version_of(place, name=""):
    (version,) = set(map(int, rr.checkpoint.open(f"{place.url}/{name}", place.options).values()))
    return version


def lock_files(place):
    return [name for name in place.files() if ".lock-" in name and not name.endswith(".expired")]


def reset(place, files):
    for name in place.files():
        place.delete(name)
    for name, data in files.items():
        place.put(name, data)


def interrupt(patch, methods, number, action):
    """`action` runs just before that call of the methods, after whatever the caller has checked."""
    calls, outcomes = itertools.count(), []

    def wrap(real):
        def call(*arguments, **options):
            if next(calls) == number:
                with ThreadPoolExecutor(1) as other_thread:
                    outcomes.append(other_thread.submit(action).result(60))
            return real(*arguments, **options)

        return call

    for kind, method in itertools.product([LocalStorage, RemoteStorage], methods):
        patch.setattr(kind, method, wrap(getattr(kind, method)))
    return outcomes


def at_each_call(place, methods, first, second):
    """What both return, with `second` at each point of `first` in turn."""
    before = place.files()
    for number in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            outcomes = interrupt(patch, methods, number, lambda: outcome(second))
            result = outcome(first)
        if not outcomes:
            return
        yield result, outcomes[0]
        reset(place, before)


def outcome(action):
    try:
        return action()
    except rr.Error as error:
        return type(error)


def test_a_writer_waits_for_one_that_is_alive(place, clock):
    write(place, OLD)
    clock.on_sleep = lambda: [place.put(name, b"%d" % clock.now) for name in lock_files(place)]
    prefix, seen = f"{place.url}/m", set()
    for results in at_each_call(
        place, CHANGES, lambda: write(place, FIRST), lambda: write(place, SECOND, timeout=5)
    ):
        seen.add(results)
        succeeded = [v for v, result in zip([FIRST, SECOND], results, strict=True) if result == prefix]
        assert version_of(place) == version_of(place, "m") in succeeded
        assert list(place.files()) == ["checkpoint", "m.data-00000-of-00001", "m.index"]

    assert seen == {(prefix, prefix), (rr.AbortedError, prefix), (prefix, rr.DeadlineExceededError)}


@pytest.mark.parametrize("is_new", [False, True])
def test_a_suspended_writer_repairs_what_its_late_change_breaks(place, is_new):
    """The second has the old number of shards, which the first is about to remove as surplus."""
    write(place, OLD, "other" if is_new else "m")
    shards, succeeded = 1 if is_new else 2, []
    for first, second in at_each_call(
        place, CHANGES, lambda: write(place, FIRST, shards=shards), lambda: write(place, SECOND)
    ):
        files = place.files()
        succeeded.append(first == second)
        assert second == f"{place.url}/m"
        assert (
            version_of(place) == version_of(place, "m") in ((FIRST, SECOND) if first == second else [SECOND])
        )
        assert state.parse(files["checkpoint"]).latest == "m"
        assert "m.index" in files
        assert not lock_files(place)

    # It is refused only if the second comes between its staging and its lock file.
    assert [value for value, _ in itertools.groupby(succeeded)] == [True, False, True]


def test_writers_of_two_prefixes_are_both_in_the_state_file(place):
    write(place, OLD, "a")
    entered = threading.Event()
    second = threading.Thread(target=write, args=[place, SECOND, "c"])

    def start_second():
        second.start()
        assert entered.wait(60)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(locking, "sleep", lambda seconds: (entered.set(), time.sleep(seconds)))
        render = state.render
        patch.setattr(state, "render", lambda new: (second.ident or start_second(), render(new))[1])
        write(place, FIRST, "b")
        second.join(60)

    assert state.parse(place.files()["checkpoint"]).history == ["a", "b", "c"]
    assert [version_of(place, name) for name in "abc"] == [OLD, FIRST, SECOND]


def test_a_writer_that_died_on_another_host_delays_the_next_for_one_lease(place, clock, monkeypatch):
    write(place, OLD)
    with monkeypatch.context() as patch:
        patch.setattr(locking, "_machine", lambda: "0" * 16)
        left = interrupt(patch, ["copy"], 0, place.files)
        write(place, FIRST)
    reset(place, left[0])
    assert version_of(place) == version_of(place, "m") == FIRST

    write(place, SECOND)
    assert locking.LEASE_SECONDS <= clock.now < 2 * locking.LEASE_SECONDS
    assert version_of(place) == version_of(place, "m") == SECOND
    assert any(".staged-" in name for name in place.files())

    clock.now = 0
    monkeypatch.setattr(locking, "time", lambda: time.time() + locking.KEEP_STAGED_SECONDS + 1)
    write(place, OLD)
    assert (clock.now, list(place.files())) == (0, ["checkpoint", "m.data-00000-of-00001", "m.index"])


def test_a_writer_that_was_cut_off_here_delays_nobody(server, clock):
    with server.inject(Status(403), operation="delete"):
        rr.checkpoint.write("gs://bucket/a", {}, server.storage_options)
        rr.checkpoint.write("gs://bucket/b", {}, server.storage_options)
    assert len(server.names("bucket", "checkpoint.lock-")) == 2
    rr.checkpoint.write("gs://bucket/c", {}, server.storage_options)

    assert (clock.now, server.names("bucket", "checkpoint.lock-")) == (0, [])


def test_a_slow_writer_renews_its_lock_file(place, monkeypatch):
    def await_two_renewals():
        eventually(lambda: int(place.files()[lock_files(place)[0]] or 0) >= 2)

    monkeypatch.setattr(locking, "_RENEWALS_IN_A_LEASE", 1000)
    waited = interrupt(monkeypatch, ["copy"], 0, await_two_renewals)
    write(place, FIRST)

    assert waited
    assert not lock_files(place)
    assert "checkpoint-lock" not in [thread.name for thread in threading.enumerate()]


def test_a_wait_for_the_lock_can_be_cancelled(place, clock, monkeypatch):
    manager = rr.CancellationManager()
    clock.on_sleep = manager.cancel

    def second():
        with manager.scope():
            return outcome(lambda: write(place, SECOND, "n"))

    outcomes = interrupt(monkeypatch, ["copy"], 0, second)
    write(place, FIRST)

    assert outcomes == [rr.CancelledError]
    assert list(place.files()) == ["checkpoint", "m.data-00000-of-00001", "m.index"]


@pytest.mark.parametrize("name", ["", "m"])
@pytest.mark.parametrize("update_state", [True, False])
def test_a_reader_finds_a_checkpoint_whose_index_keeps_moving(place, name, update_state):
    """It starts in the middle of one replacement, and meets the middle of the next."""

    def middle_of_a_write(version):
        with pytest.MonkeyPatch.context() as patch:
            left = interrupt(patch, ["copy"], 0, place.files)
            write(place, version, update_state=update_state)
        return {file: data for file, data in left[0].items() if ".lock-" not in file}

    write(place, OLD, update_state=update_state)
    earlier, later = middle_of_a_write(FIRST), middle_of_a_write(SECOND)
    reset(place, earlier)

    def read():
        return len(rr.checkpoint.open(f"{place.url}/{name}", place.options))

    assert {n for n, _ in at_each_call(place, ["open", "names"], read, lambda: reset(place, later))} == {2}


@pytest.mark.parametrize("place", ["gcs"], indirect=True)
@pytest.mark.parametrize("number", [0, 1], ids=["state file", "index"])
def test_a_file_replaced_between_opening_and_reading_is_opened_again(place, monkeypatch, number):
    write(place, OLD)
    calls, read_into = itertools.count(), RemoteFile.read_into

    def replace_then_read(*arguments):
        if next(calls) == number:
            write(place, FIRST)
        read_into(*arguments)

    monkeypatch.setattr(RemoteFile, "read_into", replace_then_read)
    assert version_of(place) == FIRST


def test_a_checkpoint_replaced_by_another_and_then_by_its_like_is_not_called_damaged(place, monkeypatch):
    checkpoint = rr.checkpoint.open(write(place, OLD), place.options)
    write(place, FIRST)
    check = rr.checkpoint.Checkpoint._check_not_replaced
    monkeypatch.setattr(
        type(checkpoint), "_check_not_replaced", lambda self: write(place, OLD) and check(self)
    )

    with pytest.raises(rr.AbortedError, match="replaced"):
        checkpoint["a"]
