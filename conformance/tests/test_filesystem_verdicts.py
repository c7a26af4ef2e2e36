"""A clause asks no more than its text, and a finding's severity follows the harm that was done."""

import io
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tensorproof import FilesystemSubject
from tensorproof.checks import Mismatch, worst_failure
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.folder import Folder, LocalFolder
from tensorproof_suite.filesystem.listing import test_directories, test_freshness, test_listing
from tensorproof_suite.filesystem.moving import test_copying, test_overlaps, test_removing, test_transfers
from tensorproof_suite.filesystem.reading import test_ranges
from tensorproof_suite.filesystem.sharing import test_threads
from tensorproof_suite.filesystem.writing import test_modes, test_publishing, test_writing


class OwnError(Exception):
    pass


def refuse(*args, **kwargs):
    raise OwnError


def remove_and_refuse(fs, path, *args, **kwargs):
    for name in fs.find(path):
        del fs.store[name]
    raise OwnError


def memory(**methods):
    return type("Subject", (MemoryFileSystem,), methods)(global_store=False, skip_instance_cache=True)


def verdict(fs, test, *arguments):
    """The severity of the case's failure, or else "pass"."""
    try:
        with worst_failure():
            test(Client(fs, "/case"), Folder(fs, "/case"), *arguments)
    except Mismatch as mismatch:
        return mismatch.severity
    return "pass"


@pytest.mark.parametrize(
    ("method", "test", "arguments"),
    [
        ("rm_file", test_removing.test_plain_removal_spares_a_directory, ["rm_file"]),
        ("rmdir", test_directories.test_rmdir_spares_files, ["d"]),
        ("mv", test_copying.test_plain_mv_of_a_tree_loses_nothing, []),
        ("copy", test_copying.test_plain_copy_skips_a_directory, []),
        ("touch", test_writing.test_touch_without_truncate_keeps_the_bytes, []),
    ],
)
def test_any_error_will_do_where_the_text_names_none(method, test, arguments):
    assert verdict(memory(**{method: refuse}), test, *arguments) == "pass"
    assert verdict(memory(**{method: remove_and_refuse}), test, *arguments) == "critical"


def test_failed_download_may_raise_anything(tmp_path):
    case = test_transfers.test_failed_download_spares_the_target
    assert verdict(memory(get_file=refuse), case, LocalFolder(tmp_path), "get_file") == "pass"


def test_odd_error_neither_reads_as_a_loss_nor_hides_one():
    case = (test_copying.test_transfer_onto_itself_keeps_the_file, "mv", "d/g")
    assert verdict(memory(mv=refuse), *case) == "minor"
    assert verdict(memory(mv=remove_and_refuse), *case) == "critical"


def test_valid_call_that_raises_is_critical_only_if_it_loses_a_file():
    case = (test_copying.test_mv_renames_a_file, "n")
    with pytest.raises(OwnError):
        verdict(memory(mv=refuse), *case)
    assert verdict(memory(mv=remove_and_refuse), *case) == "critical"


@pytest.mark.parametrize(("data", "severity"), [(b"in d", "critical"), (b"in d, and more", "major")])
def test_stale_size_does_not_hide_stale_bytes(data, severity):
    def look(fs, folder):
        folder.create({"d/g": data, "f": test_freshness.DIGITS, "d/h": b"in d too"})
        test_freshness.expect_seen(fs, folder, {**test_freshness.BEFORE, "d/g": b"in d, and more"})

    assert verdict(memory(size=lambda fs, path: 4), look) == severity


def test_odd_error_in_a_thread_hides_no_loss():
    def empty_and_refuse(fs, path, mode="rb", **options):
        file = MemoryFileSystem._open(fs, path, mode, **options)
        if "w" in mode and threading.current_thread() is not test_thread:
            raise OwnError
        return file

    test_thread = threading.current_thread()
    assert verdict(memory(_open=empty_and_refuse), test_threads.test_threads_replace_one_file) == "critical"


@pytest.mark.parametrize(("first", "severity"), [(b"XX", "critical"), (OwnError(), "major")])
def test_wrong_bytes_beside_a_missing_file_are_critical(first, severity):
    fs = memory(cat_ranges=lambda *args, **kwargs: [first, FileNotFoundError(), b"ab"])
    assert verdict(fs, test_ranges.test_cat_ranges_returns_an_error_in_place) == severity


def test_error_in_one_thread_hides_no_wrong_bytes_in_another():
    def read_together(index, _):
        everyone.wait(30)  # Once every thread is here, none can be stopped short by the error.
        return b"wrong" if index else refuse()

    everyone = threading.Barrier(test_threads.THREADS)
    assert verdict(memory(), lambda *_: test_threads.expect_all(read_together, [b"right"] * 8)) == "critical"
    with pytest.raises(OwnError):
        test_threads.expect_all(read_together, [b"wrong"] * 8)


@pytest.mark.parametrize("method", ["get", "put"])
def test_omitted_file_is_not_lost_while_its_source_remains(tmp_path, method):
    case = getattr(test_transfers, f"test_{method}_places_files")
    layout = ("s/a", "t/new", {}, {"t/new": "s/a"})
    fs = memory(**{method: lambda *args, **kwargs: None})
    assert verdict(fs, case, LocalFolder(tmp_path), *layout) == "major"


def test_upload_that_takes_its_source_away_loses_it(tmp_path):
    fs = memory(put=lambda fs, source, target: Path(source).unlink())
    layout = ("s/a", "t/new", {}, {"t/new": "s/a"})
    assert verdict(fs, test_transfers.test_put_places_files, LocalFolder(tmp_path), *layout) == "critical"


@pytest.mark.parametrize(("order", "severity"), [(1, "major"), (-1, "critical")])
def test_move_that_stops_half_way_is_critical_only_if_bytes_are_gone(order, severity):
    def copy_and_refuse(fs, *args, **kwargs):
        for source, target in [("t/d/x", "t/x"), ("t/d/d/x", "t/d/x")][::order]:
            fs.cp_file(f"/case/{source}", f"/case/{target}")
        raise FileNotFoundError

    assert verdict(memory(mv=copy_and_refuse), test_overlaps.test_tree_goes_up_over_itself, "mv") == severity


@pytest.mark.parametrize(("empties", "severity"), [(False, "minor"), (True, "critical")])
def test_refusing_exclusive_mode_with_value_error_is_a_convention(empties, severity):
    def open_file(fs, path, mode="rb", **options):
        if mode != "xb":
            return MemoryFileSystem._open(fs, path, mode, **options)
        if empties:
            fs.touch(path)
        raise ValueError(mode)

    arguments = (None, test_modes.EXCLUSIVE["open"], 3)
    creates, spares = (
        test_modes.test_exclusive_write_creates,
        test_modes.test_exclusive_write_spares_an_existing_file,
    )
    assert verdict(memory(_open=open_file), creates, *arguments) == "minor"
    assert verdict(memory(_open=open_file), spares, *arguments) == severity


def test_file_moved_below_a_file_is_not_lost_if_any_call_reads_it():
    case = (test_directories.test_creating_below_a_file_fails, lambda fs: fs.mv("f2", "f/x"))
    assert verdict(memory(), *case) == "minor"
    assert verdict(memory(mv=lambda fs, source, target: fs.rm_file(source)), *case) == "critical"


@pytest.mark.parametrize(
    ("kept", "by_another", "severity"),
    [(b"old", True, "minor"), (b"old", False, "critical"), (b"new", True, "critical")],
    ids=["whole", "own_write", "cut_short"],
)
def test_whole_version_from_before_another_clients_write_is_no_corruption(kept, by_another, severity):
    def open_file(fs, path, mode="rb", **options):
        return io.BytesIO(kept) if mode == "rb" else MemoryFileSystem._open(fs, path, mode, **options)

    def reopen(fs, folder):
        other = Client(memory(), "/case") if by_another else fs
        test_freshness.test_reopening_recovers_from_a_change(fs, other, folder, b"old", b"newer")

    assert verdict(memory(_open=open_file), reopen) == severity


def test_file_that_is_listed_below_itself_fails():
    def ls(fs, path, detail=True):
        return [{"name": f"{path}/f", "type": "file", "size": 10}] if detail else [path]

    assert verdict(memory(ls=ls), test_listing.test_ls_of_a_file_gives_the_file, False) == "major"


def test_writer_may_stage_its_bytes_under_another_name():
    def stage(fs, folder):
        folder.create({**test_publishing.OLD, "f.part": b"new"})
        test_publishing.expect_unpublished(folder, {"f": b"new"})

    assert verdict(memory(), stage) == "pass"


class Slow(MemoryFileSystem):
    def _open(self, *args, **kwargs):
        time.sleep(0.003)
        return super()._open(*args, **kwargs)

    def pipe_file(self, path, value, **kwargs):
        with self.open(path, "wb") as file:
            file.write(value)

    def rm_file(self, path):
        time.sleep(0.003)
        super().rm_file(path)


class Slowing(MemoryFileSystem):
    """Its last hundred files take longer than the deadline, at a pace that its first ones did not show."""

    def pipe_file(self, path, value, **kwargs):
        time.sleep(0.04 * (len(self.store) / 1000) ** 4)
        super().pipe_file(path, value, **kwargs)


class Stuck(MemoryFileSystem):
    def pipe_file(self, path, value, **kwargs):
        time.sleep(600)


def slow():
    return FilesystemSubject(Slow(), "/root")


def slowing():
    return FilesystemSubject(Slowing(), "/root")


def stuck():
    return FilesystemSubject(Stuck(), "/root")


@pytest.mark.parametrize("subject", ["slow", "slowing", "stuck"])
def test_long_directory_is_a_hang_only_without_progress(subject):
    options = ["-n", "1", "--timeout", "2", "--case", "FSY-35/recursive_rm_takes_every_page"]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "tensorproof",
            "run",
            "--filesystem",
            f"{Path(__file__).stem}:{subject}",
            *options,
        ],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
        timeout=300,
    )
    hung = subject == "stuck"
    assert (done.returncode, "no answer in" in done.stdout) == (int(hung), hung), done.stdout + done.stderr
