"""Reading checkpoints in TensorFlow's V2 format. Each case makes its own files."""

import numpy as np

from tensorproof import Code, Severity
from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support import dtypes
from tensorproof_suite.runtime._support.cases import SHAPES, SYNC, Clause, cases, each, each_dtype
from tensorproof_suite.runtime._support.data import mixed_sample, sample
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime.checkpoints._bundles import Bundle, data_file
from tensorproof_suite.runtime.checkpoints._checkpoints import Folder, Reader, opened


def reading(id, text):
    return Clause(id, text, modes=[SYNC])


def strings(*values, shape=(-1,)):
    return np.array(values, object).reshape(shape)


CKP_01 = reading(
    "CKP-01",
    """A reader lists every tensor's name, sorted by UTF-8 bytes, and gives its dtype and shape. For that it
    needs only the index.""",
)


@CKP_01
def test_listing(runtime):
    names = [
        "B",
        "a",
        "a b",
        "a.b",
        "a/b",
        "a/b/.ATTRIBUTES/VARIABLE_VALUE",
        "w10",
        "w9",
        "é",
        "\uff21",
        "😀",
    ]
    tensors = {name: sample((2,) * (at % 3), dtypes.ALL[at]) for at, name in enumerate(names)}
    folder = Folder(runtime)
    folder.put("ckpt.index", Bundle.of(dict(reversed(tensors.items()))).index())

    reader = Reader(runtime, folder / "ckpt")
    expect_equal(reader.names(), names)
    for name, values in tensors.items():
        expect_equal(reader.describe(name), (values.dtype, values.shape))


@CKP_01
def test_no_tensors(runtime):
    expect_equal(opened(runtime, Bundle()).names(), [])


CKP_02a = reading("CKP-02a", "A tensor of bools or numbers reads bit for bit, whatever its shape.")


@CKP_02a
@each_dtype(dtypes.ALL)
def test_values(runtime, dtype):
    tensors = {name: mixed_sample(shape, dtype) for name, shape in SHAPES.items()}
    opened(runtime, Bundle.of(tensors)).expect_all(tensors)


CKP_02b = reading("CKP-02b", "So does one of 8-bit floats or 4-bit integers, which take a byte each.")


@CKP_02b
@each("name", ["float8_e5m2", "float8_e4m3fn", "int4", "uint4"])
def test_narrow_values(runtime, name):
    tensors = {"w": np.arange(16, dtype=np.uint8).view(name).reshape(2, 8)}
    opened(runtime, Bundle.of(tensors)).expect_all(tensors)


CKP_03 = reading(
    "CKP-03", "A string tensor reads as its bytes, which may be none, or many, or NULs, or not UTF-8."
)


@CKP_03
def test_strings(runtime):
    tensors = {
        "scalar": strings(b"hello", shape=()),
        "matrix": strings(b"", b"\0", b"ends in NUL\0", b"\xff\xfe", b"x" * 128, b"y" * 20_000, shape=(2, 3)),
        "none": strings(),
    }
    opened(runtime, Bundle.of(tensors)).expect_all(tensors)


CKP_04 = reading(
    "CKP-04",
    """A tensor is read from the shard and offset that the index gives. Tensors may lie in any order and have
    gaps between them, and a data file may be empty.""",
)


@CKP_04
def test_shards(runtime):
    tensors = {name: sample((5,), seed=at) for at, name in enumerate("dbca")}
    bundle = Bundle(shards=3)
    for at, (name, values) in enumerate(tensors.items()):
        bundle.data[at % 2 * 2] += b"gap"
        bundle.add(name, values, shard=at % 2 * 2)
    opened(runtime, bundle).expect_all(tensors)


CKP_05a = reading(
    "CKP-05a",
    """A partitioned variable is listed once, with its full shape, and reads whole. Its slices may cut several
    dimensions, and be in any order and any shards.""",
)
SLICINGS = {
    "rows": [[(65, 5), None], [(0, 65), None]],
    "explicit": [[(0, 1), (0, 4)], [(1, 69), (0, 4)]],
    "columns": [[None, (0, 1)], [None, (3, 1)], [None, (1, 2)]],
    "grid": [[(3, 67), (1, 3)], [(0, 3), (0, 1)], [(0, 3), (1, 3)], [(3, 67), (0, 1)]],
}


def expect_reassembled(runtime, whole, slices):
    bundle = Bundle.of({"bias": f32([1, 2])}, shards=2)
    bundle.add_slices("embedding", whole, slices)
    opened(runtime, bundle).expect_all({"bias": f32([1, 2]), "embedding": whole})


@CKP_05a
@cases("slices", SLICINGS)
def test_slices(runtime, slices):
    expect_reassembled(runtime, sample((70, 4)), slices)


CKP_05b = reading("CKP-05b", "A partitioned variable may have any dtype that a whole one may.")


@CKP_05b
@each_dtype([*dtypes.ALL, np.dtype(object)])
def test_slices_of_each_dtype(runtime, dtype):
    whole = (
        strings(*(b"%d" % n for n in range(280)), shape=(70, 4))
        if dtype.hasobject
        else sample((70, 4), dtype)
    )
    expect_reassembled(runtime, whole, SLICINGS["grid"])


CKP_06 = reading("CKP-06", "An index may have many blocks, and they may be compressed with Snappy.")


@CKP_06
@cases("snappy", {"plain": False, "snappy": True})
def test_index_blocks(runtime, snappy):
    tensors = {f"network/layer_{at}/kernel": f32([at]) for at in range(100)}
    bundle = Bundle.of(tensors)
    opened(runtime, bundle, bundle.index(per_block=20, snappy=snappy)).expect_all(tensors)


CKP_07 = reading("CKP-07", "A big-endian checkpoint reads as the same values.")


@CKP_07
@each_dtype([*dtypes.ALL, np.dtype(object)])
def test_big_endian(runtime, dtype):
    tensors = {"w": strings(b"ab", b"c" * 300) if dtype.hasobject else sample((2, 3), dtype)}
    opened(runtime, Bundle.of(tensors, order=">")).expect_all(tensors)


CKP_08 = reading(
    "CKP-08",
    """A variant of an unknown type is listed. Reading it is UNIMPLEMENTED or INTERNAL, and its neighbours
    still read.""",
)


@CKP_08
def test_variant(runtime):
    bundle = Bundle()
    bundle.add_variant("iterator")
    bundle.add("w", f32([1, 2]))
    reader = opened(runtime, bundle)

    expect_equal(reader.names(), ["iterator", "w"])
    with runtime.failure(Code.UNIMPLEMENTED, Code.INTERNAL):
        reader.read("iterator")
    reader.expect("w", f32([1, 2]))


CKP_09 = reading(
    "CKP-09",
    "A missing checkpoint, tensor or data file is NOT_FOUND. Tensors in the other data files still read.",
)


@CKP_09
@each("name", ["ckpt", "nowhere/ckpt"])
def test_missing_checkpoint(runtime, name):
    folder = Folder(runtime)
    folder.store(Bundle.of({"w": f32(1)}), "ckpt-1")
    with runtime.failure(Code.NOT_FOUND):
        Reader(runtime, folder / name)


@CKP_09
@each("name", ["a", "layer", "layer/w/more", "z"])
def test_missing_tensor(runtime, name):
    reader = opened(runtime, Bundle.of({"layer/w": f32(1)}))
    with runtime.failure(Code.NOT_FOUND, if_accepted=Severity.CRITICAL):
        reader.read(name)


@CKP_09
def test_missing_data_file(runtime):
    folder = Folder(runtime)
    prefix = folder.store(Bundle.of({"lost": f32(1), "kept": f32(2)}, shards=2))
    (folder.path / data_file("ckpt", 0, 2)).unlink()
    reader = Reader(runtime, prefix)

    with runtime.failure(Code.NOT_FOUND, if_accepted=Severity.CRITICAL):
        reader.read("lost")
    reader.expect("kept", f32(2))


CKP_10 = reading("CKP-10", "A checkpoint that asks for a reader of a later format is INVALID_ARGUMENT.")


@CKP_10
def test_later_format(runtime):
    with runtime.failure(Code.INVALID_ARGUMENT):
        opened(runtime, Bundle.of({"w": f32(1)}, min_consumer=1000))


CKP_11 = reading(
    "CKP-11",
    """A folder opens as the checkpoint that its state file names at that moment, by a relative or an absolute
    path, whatever the others are called.""",
)


@CKP_11
@cases("form", {"relative": "{name}", "absolute": "{folder}/{name}", "doubled_slash": "{folder}//{name}"})
def test_state_file(runtime, form):
    folder = Folder(runtime)
    for step in 1, 2, 3:
        folder.store(Bundle.of({"step": f32(step)}), f"ckpt-{step}")
    for step in 2, 1:
        folder.make_latest(form.format(folder=folder.location, name=f"ckpt-{step}"))
        Reader(runtime, folder.location).expect_all({"step": f32(step)})


CKP_12 = reading(
    "CKP-12",
    """One of a checkpoint's files, given in place of its prefix, opens the checkpoint or is NOT_FOUND or
    INVALID_ARGUMENT. It is not called damaged, and does not pass for a checkpoint without tensors.""",
)


@CKP_12
@cases("file", {"index": "m.ckpt.index", "data": data_file("m.ckpt")})
def test_file_for_prefix(runtime, file):
    folder = Folder(runtime)
    folder.store(Bundle.of({"w": f32(1)}), "m.ckpt")
    with runtime.may_refuse(Code.NOT_FOUND, Code.INVALID_ARGUMENT):
        Reader(runtime, folder / file).expect_all({"w": f32(1)})
