"""Pickling filesystems and files, as dask and multiprocessing do."""

import json
import pickle

from fsspec import AbstractFileSystem

from tensorproof import Clause, Unsupported
from tensorproof.checks import expect, expect_equal, note_call
from tensorproof_suite.filesystem._support.capabilities import PICKLE
from tensorproof_suite.filesystem._support.client import Client, File
from tensorproof_suite.filesystem._support.data import DIGITS, attempt, cases
from tensorproof_suite.filesystem._support.whole_files import read, write


def round_trip(thing, label):
    note_call(f"copy = pickle.loads(pickle.dumps({label}))")
    return pickle.loads(pickle.dumps(thing))


FSS_19a = Clause(
    "FSS-19a",
    "An unpickled filesystem reads the same files, and the original goes on working.",
    needs=[PICKLE],
)


@FSS_19a
def test_unpickled_filesystem_reads_the_same_files(fs, folder):
    folder.create({"f": DIGITS})
    read(fs, "f")
    copy = Client(round_trip(fs.raw, "fs"), folder.path, "copy")
    copy.invalidate_cache()
    expect_equal(read(copy, "f"), DIGITS)
    write(fs, "n", b"new")
    folder.expect({"f": DIGITS, "n": b"new"})


FSS_19b = Clause(
    "FSS-19b",
    """If a reader can be pickled, the copy resumes at its position and the two then move apart. Pickling a
    writer may be refused. Neither is harmed by the attempt.""",
    needs=[PICKLE],
)


@FSS_19b
@cases("position", {"start": 0, "middle": 3, "end": 10})
def test_unpickled_reader_resumes(fs, folder, position):
    folder.create({"f": DIGITS})
    with fs.open("f", "rb", block_size=4) as file:
        file.read(position)
        if refusal := attempt(lambda: pickle.dumps(file.raw), Exception):
            raise Unsupported(f"pickling a reader: {refusal}")
        with File(round_trip(file.raw, "file"), "copy") as copy:
            expect_equal(copy.read(), DIGITS[position:])
        expect_equal(file.read(), DIGITS[position:])


@FSS_19b
def test_pickling_does_not_harm_a_writer(fs, folder):
    folder.create()
    with fs.open("n", "wb") as file:
        file.write(b"before ")
        note_call("pickle.dumps(file)")
        attempt(lambda: pickle.dumps(file.raw), Exception)
        file.write(b"after")
    folder.expect({"n": b"before after"})


FSS_20 = Clause(
    "FSS-20",
    """Within a thread, building a `cachable` filesystem twice from equal arguments gives one instance.
    `skip_instance_cache=True` always gives a new one.""",
    needs=[PICKLE],
)


def rebuild(fs, **options):
    note_call(f"type(fs)(*fs.storage_args, **fs.storage_options, **{options})")
    return type(fs)(*fs.storage_args, **fs.storage_options, **options)


@FSS_20
def test_equal_arguments_give_one_instance(fs):
    if not fs.raw.cachable:
        raise Unsupported("the class is not cachable")
    expect(rebuild(fs.raw) is rebuild(fs.raw), expected="one instance", got="two")


@FSS_20
def test_instance_cache_can_be_skipped(fs):
    cached = rebuild(fs.raw)
    expect(
        rebuild(fs.raw, skip_instance_cache=True) is not cached, expected="a new instance", got="the old one"
    )


FSS_55 = Clause(
    "FSS-55",
    """If its options are plain values and filesystems, a filesystem that is rebuilt from its `to_json` or
    `to_dict` reads the same files. That dict can be stored as JSON, and used again.""",
    needs=[PICKLE],
)


def plain_options(value):
    if not isinstance(value, AbstractFileSystem):
        raise Unsupported(f"the subject has an option of the class {type(value).__name__}")
    return [value.storage_args, value.storage_options]


def by_json(fs):
    note_call("copy = AbstractFileSystem.from_json(fs.to_json())")
    return AbstractFileSystem.from_json(fs.to_json())


def by_dict(fs):
    note_call("stored = json.loads(json.dumps(fs.to_dict()))")
    stored = json.loads(json.dumps(fs.to_dict()))
    note_call("AbstractFileSystem.from_dict(stored); copy = AbstractFileSystem.from_dict(stored)")
    AbstractFileSystem.from_dict(stored)
    return AbstractFileSystem.from_dict(stored)


@FSS_55
@cases("rebuilt", {"json": by_json, "dict": by_dict})
def test_filesystem_is_rebuilt_from_its_description(fs, folder, rebuilt):
    folder.create({"f": DIGITS})
    json.dumps(fs.raw, default=plain_options)
    copy = Client(rebuilt(fs.raw), folder.path, "copy")
    copy.invalidate_cache()
    expect_equal(read(copy, "f"), DIGITS)
