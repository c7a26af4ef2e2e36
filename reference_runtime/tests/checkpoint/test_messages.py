"""The index's messages and the state file, in the spellings that protobuf allows and in those it does not."""

import builders
import pytest

from reference_runtime.checkpoint._format import state, table
from reference_runtime.checkpoint._format.index import Entry, Index, write_entry
from reference_runtime.checkpoint._format.primitives import Damaged
from test_support.processes import run_python

ENTRY = Entry(1, (2, 0), 0, 70_000, 8, 0xFFFFFFFF)
RECORD = bytes.fromhex("0801 1206 12020802 1200 20f0a204 2808 35ffffffff")


def entry_of(record):
    return Index(table.write_table([(b"", builders.HEADER), (b"w", record)])).entry("w")


def test_an_entry_is_written_without_its_zeros():
    assert write_entry(ENTRY) == RECORD
    assert write_entry(Entry(1, ())) == bytes.fromhex("0801 1200")


@pytest.mark.parametrize(
    "record",
    [
        RECORD,
        RECORD[2:] + RECORD[:2],
        b"\x08\x03" + RECORD,
        RECORD + builders.message(99, b"\xff") + b"\x40\x01",
    ],
    ids=["usual", "reordered", "field twice", "unknown fields"],
)
def test_any_spelling_of_an_entry_reads_alike(record):
    assert entry_of(record) == ENTRY


@pytest.mark.parametrize(
    "record", [RECORD[:-1], RECORD + b"\x0f", RECORD + b"\x43" * 100_000], ids=["cut", "wire type", "nested"]
)
def test_a_malformed_entry_is_damage(record):
    with pytest.raises(Damaged, match="malformed"):
        entry_of(record)


@pytest.mark.parametrize(
    ("typed", "path"),
    [
        (b'"caf\xe9"', "caf\udce9"),
        (rb'"caf\351"', "caf\udce9"),
        (rb'"C:\Users\me\x\new"', r"C:\Users\me\x\new"),
        (rb'"runs\Users\x\\new"', r"runs\Users\x\new"),
        (rb'"a" "\u00e9\t"', "aé\t"),
        (b'"old" model_checkpoint_path: "new"\r\n\x1a', "new"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_a_path_is_read_and_written_again_whatever_its_bytes(typed, path):
    parsed = state.parse(b"model_checkpoint_path: " + typed)

    assert parsed.latest == path
    assert state.parse(state.render(parsed)) == parsed


def test_a_state_file_is_written_as_tensorflow_writes_it():
    assert state.render(state.State("é", ["é"], [1.5], 0.5)).decode().splitlines() == [
        'model_checkpoint_path: "é"',
        'all_model_checkpoint_paths: "é"',
        "all_model_checkpoint_timestamps: 1.5",
        "last_preserved_timestamp: 0.5",
    ]


def test_protobuf_is_not_imported_before_a_checkpoint_is_used():
    program = "import sys, reference_runtime.worker; sys.exit('google.protobuf' in sys.modules)"
    assert run_python("-c", program).returncode == 0
