"""What the filesystem clauses share can fail, and says why."""

import threading

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tensorproof import Unsupported
from tensorproof.checks import Mismatch, forget_calls, recent_calls
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.data import attempt, payload
from tensorproof_suite.filesystem._support.folder import Folder, LocalFolder, expect_tree
from tensorproof_suite.filesystem._support.threads import THREADS, in_threads


def folder_in(kind=MemoryFileSystem):
    forget_calls()
    return Folder(kind(global_store=False, skip_instance_cache=True), "/case")


@pytest.mark.parametrize(
    ("actual", "expected", "got"),
    [
        ({"a": b"1"}, "'d/b' holding b'2'", "no 'd/b'"),
        ({"a": b"1", "d/b": b"2", "d/e/c": b""}, "no 'd/e/c'", "'d/e/c' holding b''"),
        ({"a": b"1", "d/b": b"3"}, "'d/b' holding b'2'", "'d/b' holding b'3'"),
        (
            {"a": b"2", "d/b": b"1"},
            "'a' holding b'1', 'd/b' holding b'2'",
            "'a' holding b'2', 'd/b' holding b'1'",
        ),
    ],
    ids=["missing", "surplus", "changed", "swapped"],
)
def test_only_differences_are_reported(tmp_path, actual, expected, got):
    for folder in (folder_in(), LocalFolder(tmp_path)):
        folder.create(actual)
        folder.expect(actual)
        with pytest.raises(Mismatch) as caught:
            folder.expect({"a": b"1", "d/b": b"2"})
        assert (caught.value.expected, caught.value.got) == (expected, got)


@pytest.mark.parametrize(
    ("got", "safe", "severity"),
    [
        ({}, [], "critical"),
        ({"a": b"2"}, [b"1"], "critical"),
        ({"a": b"old"}, [], "critical"),
        ({"a": b"old"}, [b"1"], "major"),
        ({}, [b"1"], "major"),
        ({"b": b"1"}, [], "major"),
        ({"a": b"1", "b": b"2"}, [], "major"),
    ],
    ids=["lost", "changed", "write_lost", "not_copied", "safe_elsewhere", "misnamed", "surplus"],
)
def test_only_lost_or_changed_bytes_are_critical(got, safe, severity):
    with pytest.raises(Mismatch) as caught:
        expect_tree(got, {"a": b"1"}, before={"a": b"old"}, safe=safe)
    assert caught.value.severity == severity


def test_large_difference_is_located_not_printed():
    data = payload(100_000)
    with pytest.raises(Mismatch, match="at offset 70,000") as caught:
        expect_tree({"f": data[:70_000]}, {"f": data})
    assert len(str(caught.value)) < 300


def test_verifying_does_not_trust_a_cached_listing():
    class Caching(MemoryFileSystem):
        def ls(self, path, detail=True, **kwargs):
            return self.dircache.setdefault(path, super().ls(path, detail))

        def invalidate_cache(self, path=None):
            self.dircache.clear()

    folder = folder_in(Caching)
    folder.create({"a": b"1"})
    folder.fs.ls("/case")
    folder.fs.pipe_file("/case/b", b"2")
    assert folder.files() == {"a": b"1", "b": b"2"}


def test_neighbour_with_the_same_prefix_is_not_made_relative():
    assert folder_in().names(["/case/a", "case/b/", "/case", "/case2/c"]) == ["", "a", "b", "case2/c"]


def test_calls_are_noted_as_the_case_wrote_them(tmp_path):
    folder, local = folder_in(), LocalFolder(tmp_path)
    fs = Client(folder.fs, folder.path)
    with fs.open("f", "wb") as file:
        file.write(bytes(5000))
    fs.get_file("f", local("copy"))
    fs.put_file(local("copy"), "g")
    fs.copy(["g"], ["h"])
    fs.cat_file("f", start=5, end=2)
    folder.expect(dict.fromkeys("fgh", bytes(5000)))
    assert recent_calls() == [
        "file = fs.open('f', 'wb')",
        "file.write(<5,000 bytes>)",
        "fs.get_file('f', '<local>/copy')",
        "fs.put_file('<local>/copy', 'g')",
        "fs.copy(['g'], ['h'])",
        "fs.cat_file('f', start=5, end=2)",
    ]


def test_error_while_verifying_names_its_own_call():
    class Unreadable(MemoryFileSystem):
        def _open(self, path, mode="rb", **kwargs):
            if mode == "rb":
                raise PermissionError(path)
            return super()._open(path, mode, **kwargs)

    folder = folder_in(Unreadable)
    folder.create({"f": b"1"})
    with pytest.raises(PermissionError):
        folder.files()
    assert recent_calls()[-1] == "fs.open('f', 'rb').read()"


def fail_with(error):
    raise error


def test_attempt_accepts_only_the_refusals_named():
    refusal = FileNotFoundError()
    assert attempt(lambda: None, OSError) is None
    assert attempt(lambda: fail_with(refusal), OSError) is refusal
    with pytest.raises(Mismatch, match="got KeyError") as caught:
        attempt(lambda: fail_with(KeyError()), OSError)
    assert caught.value.severity == "minor"


@pytest.mark.parametrize(
    "verdict", [Mismatch(expected="a", got="b"), Unsupported("it")], ids=["fail", "unsupported"]
)
def test_attempt_never_swallows_a_verdict(verdict):
    with pytest.raises(type(verdict)):
        attempt(lambda: fail_with(verdict), Exception)


def test_threads_meet_and_answer_in_order():
    arrived = []

    def count_after_waiting(index, wait_for_all):
        arrived.append(index)
        wait_for_all()
        return index, len(arrived)

    assert in_threads(count_after_waiting) == [(index, THREADS) for index in range(THREADS)]


def test_error_in_one_thread_frees_the_rest_and_is_raised():
    with pytest.raises(KeyError, match="5"):
        in_threads(lambda index, wait_for_all: fail_with(KeyError(index)) if index == 5 else wait_for_all())


def test_stuck_thread_is_a_failure():
    release = threading.Event()
    try:
        with pytest.raises(Mismatch, match="still waiting"):
            in_threads(lambda index, _: index or release.wait(30), deadline=0.05)
    finally:
        release.set()


def test_error_in_one_thread_does_not_hide_that_another_is_stuck():
    release, everyone = threading.Event(), threading.Barrier(THREADS)

    def fail_or_stick(index, _):
        everyone.wait(30)
        return release.wait(30) if index else fail_with(KeyError(index))

    try:
        with pytest.raises(Mismatch, match="still waiting") as caught:
            in_threads(fail_or_stick, deadline=0.5)
    finally:
        release.set()
    assert caught.value.severity == "critical"
