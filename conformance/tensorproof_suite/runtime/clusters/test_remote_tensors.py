"""Tensors, ops and variables on workers that stay healthy."""

from functools import partial

import numpy as np

from tensorproof import Placement, Severity
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import ASYNC, SHAPES, SYNC, cases, each, only, runs
from tensorproof_suite.runtime._support.data import awkward, matrix, matrix_squared, sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import BOOL, COMPLEX, FLOATS, INTEGERS, f32, i32
from tensorproof_suite.runtime._support.optional.cluster import W0, W1, W2, ClusterClause
from tensorproof_suite.runtime._support.optional.exports import expect_exported, export, may_decline
from tensorproof_suite.runtime._support.optional.relay import FROM_WORKER, Direction
from tensorproof_suite.runtime._support.runtime import ANY_ERROR, INVALID
from tensorproof_suite.runtime._support.threads import promptly, together
from tensorproof_suite.runtime.clusters._remote import (
    barrier,
    bulk,
    clear,
    computed,
    each_isolation,
    eventually,
    expect_absent,
    expect_workers,
    expect_working,
    fails,
)

CLU_01 = ClusterClause(
    "CLU-01",
    """After set_cluster the devices of the client and of each task in the definition are listed, and no
    others. Under EXPLICIT, a tensor that is copied to a worker and multiplied there gives the product.""",
)


@CLU_01
@cases("tasks", {"all": [0, 1, 2], "some": [0, 2], "one": [1]})
def test_tasks_are_listed(cluster, tasks):
    expect_workers(cluster.join(tasks), *tasks)


@CLU_01
def test_remote_product(cluster):
    runtime = cluster.join(placement=Placement.EXPLICIT)
    expect_working(runtime, W0, W1, W2)
    barrier(runtime)


CLU_02 = ClusterClause(
    "CLU-02",
    """Under SILENT, an op takes inputs from the client and from any worker, and runs where it is placed. An
    unplaced op takes them too.""",
)


@CLU_02
@each("place", ["third_worker", "holder", "client", "unplaced"])
def test_silent_copies(cluster, place):
    runtime = cluster.join()
    device = {"third_worker": W1, "holder": W2, "client": runtime.cpu(), "unplaced": None}[place]
    inputs = [runtime.upload(matrix()), computed(runtime, matrix().T, W2)]
    runtime.check("MatMul", inputs, matrix() @ matrix().T, device=device, on=device)


@ClusterClause(
    "CLU-03",
    """An input that is copied silently between a worker and the client keeps a mirror where the op ran. It
    had none before, and it stays on its own device.""",
)
@each("route", ["to_client", "to_worker"])
def test_mirror_across_tasks(cluster, route):
    runtime = cluster.join()
    home, away = (W2, runtime.cpu()) if route == "to_client" else (runtime.cpu(), W2)
    x = computed(runtime, matrix(), home)
    barrier(runtime)
    expect_equal(runtime.optional("has_mirror", x, away), False)
    product = runtime.run("MatMul", [x, x], device=away)
    barrier(runtime)
    expect_equal(runtime.optional("has_mirror", x, away), True)
    runtime.expect(product, matrix_squared(), on=away)
    runtime.expect(x, matrix(), on=home)


def divide_by_zero(runtime):
    return runtime.run("FloorDiv", [runtime.upload(i32(1), W1), runtime.upload(i32(0), W1)], device=W1)


CLU_04A = ClusterClause(
    "CLU-04a",
    """The error of an op on a worker comes from execute, from reading what depends on it, or from the next
    barrier, with its own code. After that barrier it is gone, and the worker and its tensors are usable.""",
)


@CLU_04A
@each("read", ["output", "dependent", "dependent_elsewhere"])
def test_remote_error(cluster, read):
    runtime = cluster.join()
    earlier = computed(runtime, matrix(), W1)
    device = {"dependent": W1, "dependent_elsewhere": W2}.get(read)

    def divide():
        quotient = divide_by_zero(runtime)
        return runtime.run("Neg", [quotient], device=device) if device else quotient

    fails(runtime, INVALID, divide)
    barrier(runtime)
    runtime.expect(earlier, matrix())
    expect_working(runtime, W1, W2)


@CLU_04A
def test_barrier_reports_error_that_nothing_read(cluster):
    runtime = cluster.join()
    with runtime.failure(*INVALID):
        try:
            divide_by_zero(runtime)
        finally:
            barrier(runtime)
    barrier(runtime)


@CLU_04A
def test_error_of_op_without_outputs(cluster):
    runtime = cluster.join()
    variable = cluster.variable(runtime, f32([1, 2]), W1)
    fails(runtime, INVALID, lambda: variable.update("AssignAddVariableOp", f32([1, 2, 3])))
    barrier(runtime)
    variable.expect(f32([1, 2]))


@ClusterClause(
    "CLU-04b",
    "In an asynchronous context, a failed remote output gives its op's own error with no barrier before.",
    modes=[ASYNC],
)
def test_remote_error_before_any_barrier(cluster):
    runtime = cluster.join()
    with runtime.failure(*INVALID):
        promptly(runtime, "download", lambda: runtime.download(divide_by_zero(runtime)))
    clear(runtime, INVALID)
    expect_working(runtime, W1)


@ClusterClause(
    "CLU-05",
    """Handles may be released and the context closed while ops are on their way to a worker. The worker goes
    on serving other clients.""",
)
def test_close_with_ops_in_flight(cluster):
    runtime, other = cluster.join(), cluster.join()
    x = runtime.upload(whole_numbers((100, 100)), W1)
    runtime.release(*[runtime.run("MatMul", [x, x], device=W1) for _ in range(20)], x)
    runtime.close()
    expect_working(other, W1)


CLU_17 = ClusterClause(
    "CLU-17",
    """A tensor of any dtype, shape and size is unchanged by going to a worker, on to another, and back. It
    has the values that its array had at the upload, and outlives the handles that it was copied from.""",
)


def check_chain_of_copies(runtime, values):
    array = values.copy()
    tensor = runtime.upload(array, W1)
    array[...] = np.zeros((), array.dtype)
    runtime.expect(tensor, values, on=W1)
    for device in W2, W2, runtime.cpu():
        source, tensor = tensor, runtime.copy_to(tensor, device)
        runtime.release(source)
        runtime.expect(tensor, values, on=device)


@CLU_17
@cases("dtypes", {"exact": [BOOL, *INTEGERS], "float": FLOATS, "complex": COMPLEX})
def test_dtypes_travel(cluster, dtypes):
    runtime = cluster.join()
    for dtype in dtypes:
        check_chain_of_copies(runtime, awkward(dtype))


@CLU_17
def test_shapes_travel(cluster):
    runtime = cluster.join()
    for shape in SHAPES.values():
        check_chain_of_copies(runtime, sample(shape))
    runtime.expect(runtime.upload(sample((3, 5)).T[::-1], W1), sample((3, 5)).T[::-1])


@CLU_17
def test_large_tensor_travels(cluster):
    check_chain_of_copies(cluster.join(), bulk())


CLU_18 = ClusterClause(
    "CLU-18",
    """A variable on a worker is assigned, updated, read and destroyed as a local one is, in the order of the
    calls and without losing an update among threads. It is read on its worker. One name on two tasks is two
    variables.""",
)


@CLU_18
@each_isolation
@runs("DestroyResourceOp")
def test_remote_variable(cluster, isolated):
    runtime = cluster.join(isolate_session_state=isolated)
    expect_absent(cluster.look_up(runtime, W1), Severity.MINOR)
    variable, namesake = (cluster.variable(runtime, f32(value), on) for value, on in [(1, W1), (100, W2)])
    first = variable.read()
    variable.update("AssignAddVariableOp", namesake.read())
    runtime.expect(variable.read(), f32(101), on=W1)
    runtime.expect(first, f32(1))
    variable.update("DestroyResourceOp")
    expect_absent(variable, Severity.MAJOR)
    namesake.expect(f32(100))


@CLU_18
def test_threads_update_remote_variable(cluster):
    runtime = cluster.join()
    variable = cluster.variable(runtime, i32(0), W1)

    def add(amount):
        for _ in range(10):
            variable.update("AssignAddVariableOp", computed(runtime, i32(amount), W1))

    together(runtime, *(partial(add, amount) for amount in (1, 100, 10_000)))
    variable.expect(i32(101_010))


@ClusterClause(
    "CLU-19",
    """In an asynchronous context a chain of ops on one worker costs no round trip for each: the worker runs
    all of it while its answers are kept from the client.""",
    modes=[ASYNC],
    convention=True,
)
def test_ops_are_pipelined(cluster):
    watcher, relay = cluster.join(), cluster.relay(1)
    runtime = cluster.join()
    total, one = cluster.variable(runtime, f32(0), W1), runtime.upload(f32(1), W1)

    def add_ones(count):
        x = total.read()
        for _ in range(count):
            x = runtime.run("AddV2", [x, one], device=W1)
        total.assign(x)

    add_ones(2)  # the first use of an op may take a round trip
    barrier(runtime)
    relay.hold(FROM_WORKER)
    promptly(runtime, "a chain of ops", lambda: add_ones(20))
    eventually(partial(cluster.look_up(watcher, W1).expect, f32(22)))
    relay.resume()
    total.expect(f32(22))


@ClusterClause("CLU-20", "A copy from one worker to another crosses the network once, and not by the client.")
def test_copy_goes_straight(cluster):
    relays = cluster.relay(1), cluster.relay(2)
    runtime = cluster.join()
    x = computed(runtime, bulk(), W1)

    def traffic():
        barrier(runtime)
        return sum(relay.carried(way) for relay in relays for way in Direction)

    before, copy = traffic(), runtime.copy_to(x, W2)
    moved = traffic() - before
    expect(
        moved < 1.5 * bulk().nbytes,
        expected=f"about {bulk().nbytes:,} bytes of traffic",
        got=moved,
        severity=Severity.MINOR,
    )
    runtime.expect(copy, bulk(), on=W2)


@ClusterClause("DLP-14", "Exporting a tensor that is on a worker is refused, or gives a copy of its values.")
@only(SYNC)
def test_export_of_remote_tensor(cluster):
    runtime = cluster.join()
    x = computed(runtime, matrix(), W1)
    with may_decline(runtime):
        expect_exported(export(runtime, x), matrix())
    runtime.expect(x, matrix(), on=W1)


@ClusterClause("DBG-03", "The on-device shape of a tensor on a worker's CPU is its shape, or an error.")
def test_on_device_shape_of_remote_tensor(cluster):
    runtime = cluster.join()
    x = computed(runtime, sample((2, 3)), W1)
    with runtime.may_refuse(*ANY_ERROR):
        expect_equal(runtime.optional("on_device_shape", x), (2, 3))
    runtime.expect(x, sample((2, 3)), on=W1)
