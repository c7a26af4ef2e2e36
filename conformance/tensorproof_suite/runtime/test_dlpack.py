"""DLPack: taking other libraries' memory, and lending a tensor's."""

import gc
from contextlib import contextmanager, suppress

import numpy as np

from tensorproof import Code
from tensorproof.checks import expect, expect_equal, note_call
from tensorproof_suite.runtime._support.capsules import (
    CUDA,
    HOST,
    ROCM,
    Producer,
    compact_strides,
    consume,
    type_fields,
)
from tensorproof_suite.runtime._support.cases import cases, each, each_dtype, each_shape
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.data import aligned, awkward, matrix, matrix_squared, sample
from tensorproof_suite.runtime._support.dtypes import ALL, FLOAT32, f32, i32
from tensorproof_suite.runtime._support.examples import example
from tensorproof_suite.runtime._support.modes import ASYNC, Clause, only, sampled
from tensorproof_suite.runtime._support.variables import Variable

REFUSED = (Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED)


def export(runtime, tensor):
    """The export is deleted when the context closes."""
    exported = consume(runtime.optional("export_dlpack", tensor), max_version=(1, 0))
    runtime.on_close(exported.delete)
    return exported


def expect_exported(exported, values):
    fields = (exported.device[0], exported.type, exported.shape)
    expect_equal(
        fields, (HOST, type_fields(values.dtype), values.shape), call="the exported device, type, shape"
    )
    expect_array(exported.values(values.dtype), values, call="the exported memory")


@contextmanager
def may_decline(runtime):
    with runtime.may_refuse(*REFUSED), suppress(BufferError):
        yield


DLP_01 = Clause(
    "DLP-01",
    """A row-major array, with strides or without, is imported onto the first CPU with its dtype, shape and
    values, and exported again with the same. NumPy can be the producer and the consumer.""",
)


@DLP_01
@each("strides", ["absent", "compact"])
@each_shape
def test_round_trip(runtime, shape, strides):
    values = sample(shape)
    producer = Producer(values, strides=compact_strides(shape) if strides == "compact" else None)
    tensor = runtime.obtain("import_dlpack", producer)
    runtime.expect(tensor, values, on=runtime.cpu())
    expect_exported(export(runtime, tensor), values)


@DLP_01
def test_with_numpy(runtime):
    x = runtime.obtain("import_dlpack", aligned(matrix()))
    producer = runtime.optional("export_dlpack", runtime.run("MatMul", [x, x], device=runtime.cpu()))
    note_call("numpy.from_dlpack(producer)")
    expect_array(np.from_dlpack(producer), matrix_squared())


@Clause("DLP-02", "An import ignores the stride of an axis of length 1, and every stride of an empty tensor.")
@cases(
    "shape, strides",
    {"middle": ((4, 1, 2), (2, 0, 1)), "outer": ((1, 3, 1), (99, 1, 7)), "empty": ((4, 0, 2), (5, 3, 7))},
)
def test_meaningless_strides(runtime, shape, strides):
    runtime.expect(runtime.obtain("import_dlpack", Producer(sample(shape), strides=strides)), sample(shape))


DLP_04 = Clause(
    "DLP-04",
    """The export of a tensor on any CPU is host memory, as __dlpack_device__ says, and its strides lead to
    the tensor's values even if the backend keeps it as a view. A consumer that names no version gets an
    unversioned capsule.""",
)


@DLP_04
@each("op", ["AddV2", "Transpose", "BroadcastTo", "Slice", "Fill", "Unpack", "Split", "Shape"])
def test_export_of_result(runtime, op):
    call = example(op)
    results = runtime.execute(op, call.inputs, call.attrs, device=runtime.cpu(), outputs=len(call.outputs))
    expect_exported(export(runtime, results[-1]), call.outputs[-1])


@DLP_04
@cases("index", {"first_cpu": 0, "second_cpu": 1})
def test_export_for_old_consumer(runtime, index):
    runtime = runtime.open(cpus=index + 1)
    producer = runtime.optional("export_dlpack", runtime.upload(matrix(), runtime.cpu(index)))
    announced = tuple(producer.__dlpack_device__())
    exported = consume(producer)
    runtime.on_close(exported.delete)
    expect_equal((exported.versioned, exported.device), (False, announced), call="versioned, and the device")
    expect_exported(exported, matrix())


DLP_05 = Clause(
    "DLP-05", "Every dtype is imported and exported under DLPack's own code: bool and bfloat16 have theirs."
)


@DLP_05
@each_dtype(ALL)
@sampled
def test_import_dtypes(runtime, dtype):
    runtime.expect(runtime.obtain("import_dlpack", Producer(awkward(dtype))), awkward(dtype))


@DLP_05
@each_dtype(ALL)
@sampled
def test_export_dtypes(runtime, dtype):
    expect_exported(export(runtime, runtime.upload(awkward(dtype))), awkward(dtype))


DLP_06 = Clause(
    "DLP-06",
    """Exporting a variable's handle is INVALID_ARGUMENT or UNIMPLEMENTED, and exporting a failed output gives
    its op's error.""",
)


@DLP_06
def test_export_of_variable_handle(runtime):
    variable = Variable.holding(runtime, f32(1))
    with runtime.failure(*REFUSED):
        export(runtime, variable.handle)
    variable.expect(f32(1))


@DLP_06
@only(ASYNC)
def test_export_of_failed_output(runtime):
    failed = runtime.run("FloorDiv", [i32(1), i32(0)])
    with runtime.failure(Code.INVALID_ARGUMENT):
        export(runtime, failed)


DLP_07A = Clause(
    "DLP-07a",
    "Host memory that is row-major and on a 64-byte boundary is imported and exported without a copy.",
)


@DLP_07A
def test_exports_share_memory(runtime):
    tensor = runtime.upload(matrix())
    expect_equal(
        export(runtime, tensor).address, export(runtime, tensor).address, call="two exports' addresses"
    )


@DLP_07A
def test_import_shares_memory(runtime):
    producer = Producer(matrix())
    address = export(runtime, runtime.obtain("import_dlpack", producer)).address
    expect_equal(address, producer.memory.ctypes.data, call="the address of an import, exported again")


DLP_07B = Clause(
    "DLP-07b",
    """An export keeps its values until its deleter is called, though the handle is released, the context
    closed, or the variable that it was read from updated.""",
)


@DLP_07B
def test_export_outlives_context(runtime):
    context, values = runtime.open(), sample((16, 16))
    tensor = context.run("Neg", [-values], device=context.cpu())
    producer = context.optional("export_dlpack", tensor)
    context.release(tensor)
    exported = consume(producer, max_version=(1, 0))
    runtime.on_close(exported.delete)
    del producer
    for each_context in (context, runtime):
        for _ in range(4):
            each_context.run("Neg", [values])
        context.close()
    expect_exported(exported, values)


@DLP_07B
def test_export_of_variable_value(runtime):
    variable = Variable.holding(runtime, matrix(), device=runtime.cpu())
    exported = export(runtime, value := variable.read())
    runtime.release(value)
    variable.update("AssignAddVariableOp", matrix())
    variable.expect(2 * matrix())
    expect_exported(exported, matrix())


DLP_07C = Clause(
    "DLP-07c",
    """An import claims its capsule and calls the deleter, if there is one, just once: not while a tensor
    needs the memory, and by the time that its handles are released and its context closed.""",
)


def expect_deleted(producer):
    if producer.deletions < producer.taken:
        gc.collect()
    expect_equal(
        producer.deletions, producer.taken, call="calls of the deleter, one for each claimed capsule"
    )


@DLP_07C
@each("witness", ["Identity", "Reshape", "variable"])
def test_deleter_is_called_once(runtime, witness):
    context, producer = runtime.open(), Producer(matrix())
    tensor = context.obtain("import_dlpack", producer)
    expect(producer.taken, expected="a capsule renamed to used_dltensor", got=producer.taken)
    if witness == "variable":
        variable = Variable.named(context, shape=(2, 2))
        variable.assign(tensor)
        seen = variable.read()
    else:
        seen = context.run(witness, [tensor, i32([2, 2])] if witness == "Reshape" else [tensor])
    context.release(tensor)
    context.settle()
    context.expect(seen, matrix())
    context.close()
    expect_deleted(producer)


@DLP_07C
def test_no_deleter(runtime):
    tensor = runtime.obtain("import_dlpack", Producer(matrix(), has_deleter=False))
    runtime.expect(tensor, matrix())
    runtime.release(tensor)


DLP_08 = Clause(
    "DLP-08",
    """An import with other strides or with a byte offset has the right values, for ops too, or is refused. It
    is never reordered silently.""",
)


def check_import(runtime, producer, values):
    tensor = None
    with may_decline(runtime):
        tensor = runtime.obtain("import_dlpack", producer)
    if tensor is not None:
        runtime.expect(tensor, values)
        runtime.check("AddV2", [tensor, tensor], values + values)
        runtime.check("Reshape", [tensor, i32([-1])], values.ravel())
        runtime.check("GatherV2", [tensor, i32([1, 0]), i32(0)], values[[1, 0]])
        expect_exported(export(runtime, tensor), values)


@DLP_08
@cases(
    "view",
    {
        "transposed": lambda x: x.T,
        "permuted": lambda x: x.reshape(2, 4, 8).transpose(1, 0, 2),
        "reversed": lambda x: x.ravel()[16::-1],
        "every_other": lambda x: x[:, ::2],
        "columns": lambda x: x[:, :3],
        "stretched": lambda x: np.lib.stride_tricks.as_strided(x, (3, 4), (0, 4)),
    },
)
def test_strided_import(runtime, view):
    values = view(aligned(sample((4, 16))))
    check_import(runtime, values, values.copy())


@DLP_08
def test_byte_offset(runtime):
    values = sample((20,))
    check_import(runtime, Producer(values, shape=(4,), byte_offset=64), values[16:])


@Clause(
    "DLP-09", "An import that is not on a 64-byte boundary has the right values, for ops too, or is refused."
)
@cases("start", {f"{4 * start}_bytes": start for start in (1, 4, 8)})
def test_misaligned_import(runtime, start):
    values = aligned(sample((40,)))[start:]
    check_import(runtime, values, values.copy())


DLP_10 = Clause(
    "DLP-10",
    """A backend never writes to imported memory: not to reuse a released input, nor to update a variable that
    was assigned from it. A read-only array is imported with its values, or refused.""",
)


@DLP_10
@each("access", ["writable", "read_only"])
def test_imported_memory_is_not_written(runtime, access):
    values = sample((64, 64))
    array = aligned(values)
    array.flags.writeable = access == "writable"
    with may_decline(runtime):
        variable = Variable.named(runtime, shape=values.shape)
        tensor = runtime.obtain("import_dlpack", array)
        variable.assign(tensor)
        runtime.release(tensor)
        variable.update("AssignAddVariableOp", values)
        variable.expect(values + values)
        negated = runtime.run("Neg", [tensor := runtime.obtain("import_dlpack", array)])
        runtime.release(tensor)
        runtime.expect(negated, -values)
    expect_array(array, values, call="the imported array")


def check_refused(runtime, **fields):
    context, producer = runtime.open(), Producer(sample((8,)), shape=(4,), **fields)
    with context.failure(*REFUSED):
        context.obtain("import_dlpack", producer)
    context.close()
    expect_deleted(producer)


@Clause(
    "DLP-11a",
    """Importing an unknown kind of device, type code or bit width is INVALID_ARGUMENT or UNIMPLEMENTED. The
    deleter is called only if the capsule was claimed.""",
)
@cases("fields", {"device": {"device_type": 99}, "code": {"code": 99}, "bits": {"bits": 24}})
def test_unknown_import(runtime, fields):
    check_refused(runtime, **fields)


@Clause("DLP-11b", "Importing elements of several lanes is refused likewise: they are not read as scalars.")
def test_import_of_vector_type(runtime):
    check_refused(runtime, lanes=2)


@Clause(
    "DLP-12",
    """An accelerator's tensor is exported as memory of that accelerator, or as host memory that holds its
    values, or is refused.""",
)
def test_export_from_accelerator(runtime):
    runtime = runtime.open(accelerators=1)
    tensor = runtime.upload(matrix(), runtime.accelerator())
    with may_decline(runtime):
        exported = export(runtime, tensor)
        if exported.device[0] == HOST:
            expect_exported(exported, matrix())
        elif "/device:GPU:" not in runtime.accelerator():
            expect(exported.device[0] not in (CUDA, ROCM), expected="no GPU's memory", got=exported.device)


@Clause("DLP-13", "A GPU's tensor is exported as CUDA or ROCm memory, and imported onto that GPU again.")
def test_gpu_round_trip(runtime):
    runtime = runtime.open(gpus=1)
    gpu = runtime.accelerator()
    tensor = runtime.upload(matrix(), gpu)
    exported = export(runtime, tensor)
    expect(exported.device[0] in (CUDA, ROCM), expected="CUDA or ROCm memory", got=exported.device)
    expect_equal((exported.type, exported.shape), (type_fields(FLOAT32), (2, 2)))
    runtime.expect(
        runtime.obtain("import_dlpack", runtime.optional("export_dlpack", tensor)), matrix(), on=gpu
    )
