"""Tensors on their way in and out, between devices, and at the end of their lives."""

from functools import partial
from itertools import permutations

import numpy as np

from tensorproof import Code
from tensorproof.checks import expect_equal, note_call
from tensorproof_suite.runtime._support.cases import (
    SHAPES,
    Clause,
    cases,
    each,
    each_dtype,
    each_shape,
    runs,
    sampled,
)
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.data import LAYOUTS, aligned, awkward, matrix, mixed_sample, sample
from tensorproof_suite.runtime._support.dtypes import ALL, FLOAT32, i32
from tensorproof_suite.runtime._support.examples import OPS_WITH_OUTPUTS, example
from tensorproof_suite.runtime._support.runtime import flatten


@Clause(
    "HND-01",
    """An uploaded float32 matrix downloads as it was. It is described with its dtype and shape, and with the
    first CPU as both its device and its backing device.""",
    basic=True,
    about_cpu=True,
)
def test_round_trip(runtime):
    runtime.expect(runtime.upload(matrix()), matrix(), on=runtime.cpu())


HND_03 = Clause(
    "HND-03",
    """A copy holds the same values on the device that it was sent to, be that where the original is or any
    other listed device, and outlives the original.""",
)


def check_chain_of_copies(runtime, values, devices):
    tensor = runtime.upload(values.copy())
    for device in devices:
        copy = runtime.copy_to(tensor, device)
        runtime.release(tensor)
        runtime.expect(tensor := copy, values, on=device)


@HND_03
@cases("cpus", {"one_cpu": 1, "three_cpus": 3})
def test_copy_to_each_device(runtime, cpus):
    runtime = runtime.open(cpus=cpus)
    for device in runtime.devices():
        check_chain_of_copies(runtime, matrix(), [device, device, runtime.cpu()])
    check_chain_of_copies(runtime, matrix(), runtime.devices())


@HND_03
@each_dtype(ALL)
def test_copy_dtypes(runtime, dtype):
    runtime = runtime.open(cpus=2)
    check_chain_of_copies(runtime, awkward(dtype), [runtime.cpu(1), runtime.cpu(0)])


@HND_03
@each_shape
def test_copy_shapes(runtime, shape):
    runtime = runtime.open(cpus=2)
    check_chain_of_copies(runtime, sample(shape), [runtime.cpu(1), runtime.cpu(0)])


@Clause(
    "HND-04",
    """A copy or an upload to a device that does not exist is INVALID_ARGUMENT at once. The tensor is
    unharmed, and the next copy works with nothing to clear.""",
)
@cases(
    "device",
    {
        "type": "NoSuchDevice:0",
        "index": "/device:CPU:7",
        "job": "/job:nope/device:CPU:0",
        "malformed": "foobar",
    },
)
@each("call", ["copy_to", "upload"])
def test_unknown_destination(runtime, call, device):
    tensor = runtime.upload(matrix())
    with runtime.failure(Code.INVALID_ARGUMENT):
        if call == "copy_to":
            runtime.copy_to(tensor, device)
        else:
            runtime.upload(matrix(), device)
    runtime.expect(runtime.copy_to(tensor, runtime.cpu()), matrix())


@Clause(
    "HND-07",
    "A copy has a handle of its own: releasing it leaves the original, on its own device.",
    about_cpu=True,
)
@cases("cpus", {"same_device": 1, "other_device": 2})
def test_original_outlives_copy(runtime, cpus):
    runtime = runtime.open(cpus=cpus)
    original = runtime.upload(matrix())
    runtime.release(runtime.copy_to(original, runtime.cpu(cpus - 1)))
    runtime.expect(original, matrix(), on=runtime.cpu(0))


@Clause(
    "HND-09",
    """An op may reuse an input's memory only if nothing can still see it: not through the caller's handle,
    nor through a copy or a result that shares that memory.""",
)
@each("seen_as", ["input", "copy", "Identity", "Reshape"])
@runs(lambda case: {case["seen_as"]} & {"Identity", "Reshape"})
def test_visible_memory_is_not_reused(runtime, seen_as):
    ones = np.ones((100, 100), FLOAT32)
    seen = x = runtime.upload(ones.copy())
    if seen_as == "copy":
        seen = runtime.copy_to(x, runtime.cpu())
    elif seen_as != "input":
        seen = runtime.run(seen_as, [x, i32([100, 100])] if seen_as == "Reshape" else [x])
    total = runtime.run("AddV2", [x, ones])
    if seen is not x:
        runtime.release(x)
    runtime.expect(total, 2 * ones)
    runtime.expect(seen, ones)


@Clause(
    "HND-10",
    """A tensor of any dtype downloads as it was uploaded, with integer limits, NaNs, infinities, signed zeros
    and subnormals.""",
)
@cases("make", {"awkward": awkward, "scalar": partial(sample, ()), "empty": partial(sample, (0, 2))})
@each_dtype(ALL)
@sampled
def test_round_trip_dtypes(runtime, dtype, make):
    runtime.expect(runtime.upload(make(dtype)), make(dtype))


@Clause(
    "HND-11",
    "A tensor keeps its shape, be it empty, large or of high rank. A scalar downloads as a 0-d array.",
)
@cases("shape", {**SHAPES, "rank8": (2, 1) * 4, "long_and_empty": (2**20, 0), "large": (513, 1031)})
def test_round_trip_shapes(runtime, shape):
    values = sample(shape)
    runtime.expect(runtime.upload(values.copy()), values)


HND_12 = Clause(
    "HND-12",
    """An upload takes an array's values whatever their layout in memory: column-major, strided, reversed,
    read-only, unaligned or broadcast. Ops see the same values.""",
)


@HND_12
@cases("lay_out", {**LAYOUTS, "broadcast": lambda values: np.broadcast_to(values[:, :1], values.shape)})
@each_dtype(ALL)
@sampled
def test_upload_layouts(runtime, dtype, lay_out):
    array = lay_out(mixed_sample((3, 4, 5), dtype))
    expected = array.copy()
    runtime.expect(runtime.upload(array), expected)


@HND_12
@cases("lay_out", LAYOUTS)
@each("op", ["AddV2", "Exp", "MatMul", "Sum", "ArgMax", "Cast", "Reshape", "ConcatV2", "Slice", "GatherV2"])
@sampled
def test_op_on_uploaded_layout(runtime, op, lay_out):
    call = example(op)
    call.check(runtime, call.map_inputs(lambda values: runtime.upload(lay_out(values))))


@Clause(
    "HND-13",
    """An upload takes the values that the array has at that moment. Later writes to its memory change no
    tensor, and the array stays as writable as it was.""",
)
@cases("shape", {"scalar": (), "small": (2, 3), "large": (256, 257)})
@each("view", ["itself", "view", "read_only_view"])
def test_upload_is_a_snapshot(runtime, view, shape):
    array = aligned(sample(shape))
    given = array if view == "itself" else array.view()
    given.flags.writeable = view != "read_only_view"
    tensor = runtime.upload(given)
    expect_equal(given.flags.writeable, view != "read_only_view", call="array.flags.writeable after upload")
    expect_array(array, sample(shape), call="the array after upload")
    note_call("array[...] = 0")
    array[...] = 0
    runtime.expect(tensor, sample(shape))


def overwrite(array):
    """A read-only download is a sound way to protect the tensor."""
    if array.flags.writeable:
        note_call("downloaded[...] = 0")
        array[...] = 0


HND_14 = Clause(
    "HND-14",
    """A downloaded array is read-only or the caller's own: writing to it changes no tensor and no other
    download.""",
)


@HND_14
@cases("shape", {"scalar": (), "small": (2, 3), "large": (256, 257)})
def test_download_is_detached(runtime, shape):
    tensor = runtime.upload(sample(shape))
    earlier = runtime.download(tensor)
    overwrite(runtime.download(tensor))
    runtime.expect(tensor, sample(shape))
    expect_array(earlier, sample(shape), call="an earlier download")


@HND_14
@each(
    "op", ["AddV2", "Identity", "Reshape", "Squeeze", "Transpose", "BroadcastTo", "Slice", "Split", "Unpack"]
)
def test_download_of_result_is_detached(runtime, op):
    call = example(op)
    inputs = runtime.tensors(call.inputs)
    results = call.check(runtime, inputs)
    overwrite(runtime.download(results[0]))
    runtime.expect(results[0], call.outputs[0])
    runtime.expect_unchanged(inputs)


def allocate_more(runtime, values):
    """Give the backend cause to reuse memory that it has freed."""
    for _ in range(4):
        runtime.upload(np.zeros_like(values))


HND_15 = Clause(
    "HND-15",
    """Handles may be released in any order. Every other tensor keeps its values, even one that may share
    memory.""",
)


@HND_15
@cases("order", {"-".join(order): order for order in permutations(["input", "view", "sum"])})
def test_release_order(runtime, order):
    x = runtime.upload(matrix())
    live = {
        "input": (x, matrix()),
        "view": (runtime.run("Identity", [x]), matrix()),
        "sum": (runtime.run("AddV2", [x, x]), 2 * matrix()),
    }
    for name in order:
        runtime.release(live.pop(name)[0])
        allocate_more(runtime, matrix())
        for tensor, values in live.values():
            runtime.expect(tensor, values)


@HND_15
@each("op", OPS_WITH_OUTPUTS)
@sampled
def test_result_outlives_inputs(runtime, op):
    call = example(op)
    inputs = runtime.tensors(call.inputs)
    *others, last = runtime.execute(op, inputs, call.attrs, outputs=len(call.outputs))
    runtime.release(*flatten(inputs), *others)
    allocate_more(runtime, flatten(inputs)[0].uploaded)
    runtime.expect(last, call.outputs[-1], call.tolerance)


@Clause("HND-16", "A downloaded array keeps its values after its handle is released and its context closed.")
@cases("shape", {"small": (2, 3), "large": (256, 257)})
def test_download_outlives_tensor(runtime, shape):
    context = runtime.open()
    tensor = context.upload(sample(shape))
    array = context.download(tensor)
    context.release(tensor)
    allocate_more(context, array)
    context.close()
    allocate_more(runtime, array)
    expect_array(array, sample(shape), call="an array downloaded before release() and close()")


@Clause(
    "HND-17",
    "An upload goes to the device that it names, and to the first CPU if it names none.",
    about_cpu=True,
)
@cases("cpus", {"one_cpu": 1, "three_cpus": 3})
def test_upload_to_each_device(runtime, cpus):
    runtime = runtime.open(cpus=cpus)
    for device in [*runtime.devices(), None]:
        runtime.expect(runtime.upload(matrix(), device), matrix(), on=device or runtime.cpu())
