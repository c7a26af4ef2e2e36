"""The suite's own writer and parser of checkpoints, against bytes that TensorFlow wrote."""

import numpy as np
import pytest

from tensorproof.checks import Mismatch
from tensorproof_suite.runtime.checkpoints._bundle_parser import parse
from tensorproof_suite.runtime.checkpoints._bundles import Bundle

# From TensorFlow 2.22's SaveV2 of TENSORS.
TENSORS = {"layer/b": np.float32([1, 2]), "layer/w": np.array(7, np.int32)}
DATA = "0000803f0000004007000000"
INDEX = (
    "00000608011a02080100070f6c617965722f620801120412020802280835593ce53506010d77080312002008280435a78d9d"
    "880000000001000000005f19eb28000000000100000000c0f2a1b00001026d003b0000000001000000009ce9c0a240084d0e"
    "00000000000000000000000000000000000000000000000000000000000000000000000057fb808b247547db"
)
FILES = {"m.index": bytes.fromhex(INDEX), "m.data-00000-of-00001": bytes.fromhex(DATA)}


def test_the_parser_reads_tensorflows_files():
    found = parse(FILES, "m")
    assert {n: (a.dtype, a.tolist()) for n, a in found.items()} == {
        n: (a.dtype, a.tolist()) for n, a in TENSORS.items()
    }


def test_the_writer_agrees_with_tensorflow():
    bundle = Bundle.of(TENSORS)
    index = bundle.index()
    shared = bundle.blocks[-1].start  # The key in the index block is a writer's own choice.

    assert (bundle.data[0].hex(), index[:shared].hex()) == (DATA, INDEX[: 2 * shared])


@pytest.mark.parametrize(("name", "at"), [("m.index", 20), ("m.index", -1), ("m.data-00000-of-00001", 9)])
def test_the_parser_notices_damage(name, at):
    damaged = bytearray(FILES[name])
    damaged[at] ^= 1
    with pytest.raises(Mismatch):
        parse(FILES | {name: bytes(damaged)}, "m")
