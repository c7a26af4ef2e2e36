"""DLPack: taking memory from other libraries, however it is laid out."""

import gc
from contextlib import suppress

import numpy as np

from tensorproof import Severity, StatusError
from tensorproof.checks import Mismatch, expect, expect_equal
from tensorproof_suite.runtime._support.cases import Clause, cases, each, runs
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.data import aligned, matrix, sample
from tensorproof_suite.runtime._support.dtypes import i32
from tensorproof_suite.runtime._support.optional.capsules import Producer
from tensorproof_suite.runtime._support.optional.exports import REFUSED, expect_exported, export, may_decline
from tensorproof_suite.runtime._support.variables import Variable


@Clause("DLP-02", "An import ignores the stride of an axis of length 1, and every stride of an empty tensor.")
@cases(
    "shape, strides",
    {"middle": ((4, 1, 2), (2, 0, 1)), "outer": ((1, 3, 1), (99, 1, 7)), "empty": ((4, 0, 2), (5, 3, 7))},
)
def test_meaningless_strides(runtime, shape, strides):
    runtime.expect(runtime.obtain("import_dlpack", Producer(sample(shape), strides=strides)), sample(shape))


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
@each("seen_as", ["Identity", "Reshape", "variable"])
@runs(lambda case: {case["seen_as"]} & {"Identity", "Reshape"})
def test_deleter_is_called_once(runtime, seen_as):
    context, producer = runtime.open(), Producer(matrix())
    tensor = context.obtain("import_dlpack", producer)
    expect(producer.taken, expected="a capsule renamed to used_dltensor", got=producer.taken)
    if seen_as == "variable":
        variable = Variable.named(context, shape=(2, 2))
        variable.assign(tensor)
        seen = variable.read()
    else:
        seen = context.run(seen_as, [tensor, i32([2, 2])] if seen_as == "Reshape" else [tensor])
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
        "column_major": lambda x: x.reshape(2, 4, 8).T,
        "reversed": lambda x: x.ravel()[16::-1],
        "every_other": lambda x: x[:, ::2],
        "columns": lambda x: x[:, :3],
        "stretched": lambda x: np.lib.stride_tricks.as_strided(x, (3, 4), (0, 4)),
    },
)
@runs("GatherV2", "Reshape")
def test_strided_import(runtime, view):
    values = view(aligned(sample((4, 16))))
    check_import(runtime, values, values.copy())


@DLP_08
@runs("GatherV2", "Reshape")
def test_byte_offset(runtime):
    values = sample((20,))
    check_import(runtime, Producer(values, shape=(4,), byte_offset=64), values[16:])


@Clause(
    "DLP-09", "An import that is not on a 64-byte boundary has the right values, for ops too, or is refused."
)
@cases("start", {f"{4 * start}_bytes": start for start in (1, 4, 8)})
@runs("GatherV2", "Reshape")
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
        tensor = context.obtain("import_dlpack", producer)
        with suppress(StatusError):
            if "lanes" in fields and context.describe(tensor).shape == (4,):
                got = "no error, and 4 of the 8 values"
                raise Mismatch(expected="a refusal", got=got, severity=Severity.CRITICAL)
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
