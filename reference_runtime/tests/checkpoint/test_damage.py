import tracemalloc

import builders
import fuzz
import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime.checkpoint._format import slices, table
from reference_runtime.checkpoint._format.index import Entry, write_entry
from reference_runtime.checkpoint._format.primitives import varint
from reference_runtime.checkpoint._reading.locating import Found

DATA = "m.data-00000-of-00001"
FLOAT32, STRING, VARIANT = 1, 7, 21


def opened(index=fuzz.GOOD_INDEX, data=fuzz.BUNDLE.data):
    storage = fuzz.MemoryStorage({"m.index": index, DATA: data})
    return rr.checkpoint.Checkpoint("m", storage, Found("m", storage.open("m.index")))


def flipped(data, at, bits):
    return data[:at] + bytes([data[at] ^ bits]) + data[at + 1 :]


def owner_of(at):
    ckpt = opened()
    parts = ((name, part) for name in ckpt for part in ckpt._source([name]).entries[name].stored())
    return next(name for name, part in parts if part.offset <= at < part.offset + part.size)


def test_every_flipped_bit_and_every_cut_of_an_index_is_data_loss():
    """The index has several blocks. TensorFlow overlooks the later ones, the metaindex and the padding."""
    index = fuzz.GOOD_INDEX
    for at in range(len(index)):
        for damaged in index[:at], *(flipped(index, at, 1 << bit) for bit in range(8)):
            with pytest.raises(rr.DataLossError, match=r"m\.index is damaged"):
                opened(damaged)


def test_a_damaged_later_block_says_which_tensors_it_lists():
    with pytest.raises(rr.DataLossError, match=r"lists the tensors after '\w+'"):
        opened(flipped(fuzz.GOOD_INDEX, fuzz.GOOD_INDEX.index(b"ariant"), 1))


@pytest.mark.parametrize("bits", [0x01, 0x80])
def test_every_flipped_data_byte_fails_its_tensor_alone(bits):
    for at in range(len(fuzz.BUNDLE.data)):
        ckpt, name = opened(data=flipped(fuzz.BUNDLE.data, at, bits)), owner_of(at)

        assert list(ckpt.verify()) == [name]
        if name != "variant":
            with pytest.raises(rr.DataLossError, match=f"'{name}' in {DATA}"):
                ckpt[name]


def test_a_truncated_or_missing_data_file(place):
    rr.checkpoint.write(f"{place.url}/m", {"first": 1, "last": 2}, place.options)
    place.put(DATA, place.files()[DATA][:-1])
    ckpt = rr.checkpoint.open(place.url, place.options)

    assert ckpt["first"] == 1
    assert list(ckpt.verify()) == ["last"]
    with pytest.raises(rr.DataLossError, match=f"'last' in {place.url}/{DATA}.*truncated"):
        ckpt["last"]
    place.delete(DATA)
    with pytest.raises(rr.NotFoundError, match=f"'first' in {place.url}/{DATA}"):
        dict(rr.checkpoint.open(place.url, place.options).items())


def test_a_git_lfs_pointer_is_named():
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
    for read in lambda: opened(pointer), lambda: opened(data=pointer)["strings"]:
        with pytest.raises(rr.DataLossError, match="git lfs pull"):
            read()


def test_a_later_format_is_refused():
    header = b"\x08\x01" + builders.message(3, b"\x08\x02\x10\x02")
    with pytest.raises(rr.InvalidArgumentError, match=r"m\.index.*later format"):
        opened(table.write_table([(b"", header)]))


def with_entry(*fields):
    return table.write_table([(b"", builders.HEADER), (b"w", write_entry(Entry(*fields)))]), bytes(64)


def with_slices(cuts, size=4, change=lambda rows: None):
    bundle = builders.Bundle().add_sliced(b"w", np.zeros(size, "float32"), cuts)
    change(bundle.rows)
    return table.write_table(sorted(bundle.rows.items())), bundle.data


def slices_on_the_same_bytes():
    def alias(rows):
        keys = [key for key in rows if key.startswith(b"\0")]
        rows.update(dict.fromkeys(keys, rows[keys[0]]))

    index, data = with_slices([((at, 4096),) for at in range(0, 2**20, 4096)], 2**20, alias)
    return index, data[: 4 * 4096]


def start_slice_at_minus_two(rows):
    extent = builders.message(1, b"\x08" + varint(2**64 - 2) + b"\x10\x02")
    rows[b"w"] = rows[b"w"][:-8] + builders.message(7, extent)
    prefix = slices.key_prefix(b"w", 1)
    rows[prefix + slices.key_suffix(((-2, 2),))] = rows.pop(prefix + slices.key_suffix(((2, 2),)))


def growing_keys():
    first = b"\0" + varint(20_000) + b"\0" + b"k" * 20_000
    rest = b"".join(varint(20_000 + n) + b"\1\0k" for n in range(3000))
    return builders.index_around([first + rest + bytes(4) + b"\1\0\0\0"]), b""


HOSTILE = {
    "size past the file": lambda: with_entry(FLOAT32, (2**40,), 0, 0, 2**42),
    "shape past the size": lambda: with_entry(FLOAT32, (2**40,), 0, 0, 4),
    "strings past the size": lambda: with_entry(STRING, (2**40,), 0, 0, 64),
    "variants past the size": lambda: with_entry(VARIANT, (2**40,), 0, 0, 64),
    "empty but vast": lambda: with_entry(FLOAT32, (0, 2**62, 2**62)),
    "negative dimension": lambda: with_entry(FLOAT32, (-1,)),
    "negative offset": lambda: with_entry(FLOAT32, (), 0, -4, 4),
    "endless rank": lambda: with_entry(FLOAT32, (1,) * 300, 0, 0, 4),
    "no such shard": lambda: with_entry(FLOAT32, (), 1, 0, 4),
    "no dtype": lambda: with_entry(0, ()),
    "gap between slices": lambda: with_slices([((0, 1),), ((2, 2),)]),
    "overlap that hides a gap": lambda: with_slices([((0, 2),), ((1, 2),)]),
    "slice outside": lambda: with_slices([((0, 2),), ((3, 2),)]),
    "slice before the start": lambda: with_slices([((0, 2),), ((2, 2),)], 4, start_slice_at_minus_two),
    "slice missing": lambda: with_slices([((0, 2),), ((2, 2),)], 4, lambda rows: rows.pop(sorted(rows)[1])),
    "slices on the same bytes": slices_on_the_same_bytes,
    "Snappy bomb": lambda: (builders.index_around([varint(2**31) + b"\0x"], 1), b""),
    "key bomb": growing_keys,
    "restart count": lambda: (builders.index_around([b"\xff" * 8]), b""),
    "no header": lambda: (table.write_table([(b"w", b"")]), b""),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_false_claims_under_right_checksums_are_data_loss_and_cost_little(case):
    index, data = HOSTILE[case]()
    tracemalloc.start()
    try:
        with pytest.raises(rr.DataLossError, match=r"m\.(index|data)"):
            raise opened(index, data).verify()["w"]
        if "variant" not in case:
            with pytest.raises(rr.DataLossError):
                opened(index, data)["w"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert peak < 3 * 2**20
