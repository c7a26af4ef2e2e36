"""DLPack: what a write by the other library may change."""

import ctypes

from tensorproof_suite.runtime._support.cases import SYNC, Clause, each, only, runs
from tensorproof_suite.runtime._support.data import aligned, matrix
from tensorproof_suite.runtime._support.dtypes import i32
from tensorproof_suite.runtime._support.optional.capsules import HOST, consume
from tensorproof_suite.runtime._support.optional.cluster import W1, ClusterClause
from tensorproof_suite.runtime._support.optional.exports import may_decline
from tensorproof_suite.runtime._support.variables import Variable


@Clause(
    "DLP-15",
    """A variable owns its value. Once it has been assigned an imported tensor, or a view of one, a write to
    the producer's memory does not change it.""",
    convention=True,
)
@each("through", ["import", "Identity", "Reshape"])
@runs(lambda case: {case["through"]} & {"Identity", "Reshape"})
def test_write_after_assignment(runtime, through):
    array = aligned(matrix())
    tensor = runtime.obtain("import_dlpack", array)
    if through != "import":
        inputs = [tensor, i32([2, 2])] if through == "Reshape" else [tensor]
        tensor = runtime.run(through, inputs, device=runtime.cpu())
    variable = Variable.named(runtime, shape=(2, 2), device=runtime.cpu())
    variable.assign(tensor)
    variable.expect(matrix())

    array[...] = 9

    variable.expect(matrix())


@Clause(
    "DLP-16",
    """A consumer's write to an unversioned capsule, which cannot be marked read-only, does not change the
    variable that the tensor was read from or assigned to. Such an export may be refused.""",
    convention=True,
)
@each("tensor", ["read", "assigned"])
def test_write_to_export(runtime, tensor):
    variable = Variable.named(runtime, shape=(2, 2), device=runtime.cpu())
    variable.assign(assigned := runtime.upload(matrix()))
    variable.expect(matrix())

    with may_decline(runtime):
        exported = consume(
            runtime.optional("export_dlpack", variable.read() if tensor == "read" else assigned)
        )
        runtime.on_close(exported.delete)
        if exported.device[0] == HOST and not exported.versioned:
            ctypes.memset(exported.address, 0, matrix().itemsize)

    variable.expect(matrix())


def check_one_value(runtime, device):
    array = aligned(matrix())
    tensor = runtime.obtain("import_dlpack", array)
    runtime.check("Neg", [tensor], -matrix(), device=device)

    array[...] = 9

    runtime.check("Neg", [tensor], -runtime.download(tensor), device=device)


@Clause(
    "DLP-17a",
    """An imported tensor has one value on every device. After a write to the producer's memory, an op on
    another device that has used the tensor before sees the values that download gives.""",
    convention=True,
)
@each("place", ["second_cpu", "accelerator"])
def test_one_value_on_local_devices(runtime, place):
    runtime = runtime.open(cpus=2) if place == "second_cpu" else runtime.open(accelerators=1)
    check_one_value(runtime, runtime.cpu(1) if place == "second_cpu" else runtime.accelerator())


@ClusterClause(
    "DLP-17b",
    "After a write to an imported tensor's memory, a worker too sees what download gives.",
    convention=True,
)
@only(SYNC)
def test_one_value_on_a_worker(cluster):
    check_one_value(cluster.join(), W1)
