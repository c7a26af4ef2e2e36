"""Damaged checkpoints: an error, and never other values."""

import numpy as np

from tensorproof import Code, Severity
from tensorproof_suite.runtime._support.cases import SYNC, Clause, cases, each
from tensorproof_suite.runtime._support.data import sample
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime.checkpoints._bundles import FOOTER_SIZE, Bundle
from tensorproof_suite.runtime.checkpoints._checkpoints import opened

TENSORS = {"first": f32([1, 2]), "numbers": sample((300,)), "strings": np.array([b"abc", b"defg"], object)}


CKP_13 = Clause(
    "CKP-13", "Reading a tensor with a flipped bit is DATA_LOSS. The other tensors still read.", modes=[SYNC]
)


@CKP_13
@cases(
    "name, at",
    {
        "first_byte": ("numbers", 0),
        "last_byte": ("numbers", -1),
        "string_length": ("strings", 0),
        "string_length_checksum": ("strings", 2),
        "string_content": ("strings", -1),
    },
)
def test_flipped_bit(runtime, name, at):
    bundle = Bundle.of(TENSORS)
    bundle.data[0][bundle.spans[name][at]] ^= 1
    reader = opened(runtime, bundle)

    # A reader that misses this flip still gives the right strings.
    harmless = (name, at) == ("strings", 2)
    with runtime.failure(Code.DATA_LOSS, if_accepted=Severity.MINOR if harmless else None):
        reader.read(name)
    for other in sorted(TENSORS.keys() - {name}):
        reader.expect(other, TENSORS[other])


@CKP_13
def test_flipped_bit_in_a_slice(runtime):
    bundle = Bundle()
    bundle.add_slices("w", sample((4,)), [[(0, 2)], [(2, 2)]])
    bundle.data[0][-1] ^= 1
    reader = opened(runtime, bundle)

    with runtime.failure(Code.DATA_LOSS):
        reader.read("w")


CKP_14 = Clause(
    "CKP-14",
    """Reading a tensor that a truncated data file lacks, wholly or in part, is DATA_LOSS or OUT_OF_RANGE.
    Those before the cut still read.""",
    modes=[SYNC],
)


@CKP_14
@cases("at", {"all": 0, "one_byte": -1})
def test_truncated_data(runtime, at):
    # Zeros, so that padding what is left would restore the checksum.
    bundle = Bundle.of({"first": f32([1, 2]), "last": f32([0, 0, 0])})
    del bundle.data[0][bundle.spans["last"][at] :]
    reader = opened(runtime, bundle)

    with runtime.failure(Code.DATA_LOSS, Code.OUT_OF_RANGE):
        reader.read("last")
    reader.expect("first", f32([1, 2]))


CKP_15 = Clause("CKP-15", "Reading a tensor whose size disagrees with its shape is DATA_LOSS.", modes=[SYNC])


@CKP_15
@cases("shape", {"fewer": (3,), "more": (5,)})
def test_wrong_size(runtime, shape):
    bundle = Bundle()
    bundle.add("w", sample((4,)), shape=shape)
    bundle.add("next", sample((4,)))
    reader = opened(runtime, bundle)

    with runtime.failure(Code.DATA_LOSS):
        reader.read("w")


def indexed(per_block):
    bundle = Bundle.of({f"w{at:02}": f32([at]) for at in range(30)})
    return bundle, bundle.index(per_block)


CKP_16a = Clause(
    "CKP-16a",
    """Opening a checkpoint is DATA_LOSS if its index is truncated, or has a flipped bit in its only block of
    names, its index block or its magic number.""",
    modes=[SYNC],
)


@CKP_16a
@each("where", ["only_block", "index_block", "magic"])
def test_flipped_bit_in_the_index(runtime, where):
    bundle, index = indexed(100)
    index[{"only_block": bundle.blocks[0][14], "index_block": bundle.blocks[-1][4], "magic": -1}[where]] ^= 1

    with runtime.failure(Code.DATA_LOSS, if_accepted=Severity.MINOR if where == "magic" else None):
        opened(runtime, bundle, index)


@CKP_16a
@cases("length", {"empty": 0, "less_than_a_footer": FOOTER_SIZE - 1, "one_byte": -1})
def test_truncated_index(runtime, length):
    bundle, index = indexed(100)
    with runtime.failure(Code.DATA_LOSS):
        opened(runtime, bundle, index[:length])


CKP_16b = Clause(
    "CKP-16b",
    """A flipped bit in one of several blocks of names is DATA_LOSS, on opening or on listing. The names in
    that block do not just vanish.""",
    modes=[SYNC],
)


@CKP_16b
@cases("block", {"first": 0, "second": 1})
def test_flipped_bit_in_one_block(runtime, block):
    bundle, index = indexed(10)
    index[bundle.blocks[block][14]] ^= 1
    with runtime.failure(Code.DATA_LOSS):
        opened(runtime, bundle, index).names()
