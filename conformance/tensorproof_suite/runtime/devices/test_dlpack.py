"""DLPack: exports, and round trips."""

import numpy as np

from tensorproof import Code, Severity
from tensorproof.checks import expect, expect_equal, note_call
from tensorproof_suite.runtime._support.cases import (
    ASYNC,
    Clause,
    cases,
    each,
    each_dtype,
    each_shape,
    only,
    sampled,
)
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.data import aligned, awkward, matrix, matrix_squared, sample
from tensorproof_suite.runtime._support.dtypes import ALL, FLOAT32, f32, i32
from tensorproof_suite.runtime._support.examples import example
from tensorproof_suite.runtime._support.optional.capsules import (
    CUDA,
    HOST,
    ROCM,
    Producer,
    compact_strides,
    consume,
    type_fields,
)
from tensorproof_suite.runtime._support.optional.exports import REFUSED, expect_exported, export, may_decline
from tensorproof_suite.runtime._support.variables import Variable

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
        export(runtime, tensor).address,
        export(runtime, tensor).address,
        call="two exports' addresses",
        severity=Severity.MINOR,
    )


@DLP_07A
def test_import_shares_memory(runtime):
    producer = Producer(matrix())
    address = export(runtime, runtime.obtain("import_dlpack", producer)).address
    expect_equal(
        address,
        producer.memory.ctypes.data,
        call="the address of an import, exported again",
        severity=Severity.MINOR,
    )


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
