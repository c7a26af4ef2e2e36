from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import reference_runtime as rr

TWO_VARIABLES = {"source": "resource", "target": "resource"}


def transfer(call, source, target, amount):
    with call.lock(source, None, target) as (giver, nothing, taker):
        assert nothing is None
        giver.value = giver.value - amount
        taker.value = taker.value + amount
        if giver.value < call.attrs["floor"]:
            raise rr.OutOfRangeError("overdrawn")
        return giver.value + taker.value


@pytest.fixture
def bank():
    with rr.Context(gpus=0, simulated_accelerators=1) as ctx:
        inputs = {**TWO_VARIABLES, "amount": "T"}
        ctx.register_op("Transfer", transfer, inputs=inputs, outputs={"total": "T"}, attrs={"floor": 0})
        yield ctx


@pytest.mark.parametrize("device", ["CPU:0", "SIMULATED:0"])
def test_opposite_orders_neither_deadlock_nor_show_half_an_update(bank, device):
    a, b = bank.variable(1000, device=device), bank.variable(1000, device=device)

    def run(pair):
        return {int(bank.execute("Transfer", [*pair, 1])[0]) for _ in range(200)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, [(a, b), (b, a)] * 2, timeout=120)) == [{2000}] * 4
    assert (int(a), int(b)) == (1000, 1000)


def test_a_variable_given_twice_is_locked_once(bank):
    a = bank.variable(5)
    assert int(bank.execute("Transfer", [a, a, 2])[0]) == 10


def test_a_kernel_that_fails_changes_no_variable(bank):
    a, b = bank.variable(5), bank.variable(0)
    with pytest.raises(rr.OutOfRangeError, match=r"^Transfer on .*: overdrawn"):
        bank.execute("Transfer", [a, b, 3], {"floor": 4})
    assert (int(a), int(b)) == (5, 0)


def test_a_kernel_writes_only_to_its_own_copies(ctx):
    kept = []

    def scatter(call, v, x):
        with call.lock(v) as (held,):
            np.add.at(held.value, [0], x[0])
            np.add.at(x, [0], 100)  # it would write to an array that is marked read-only
            kept.extend([held.value, x])
        return x

    ctx.register_op("Scatter", scatter, inputs={"v": "resource", "x": "T"}, outputs={"y": "T"})
    v, x = ctx.variable([1, 2]), ctx.tensor([5, 6])
    before = v.read()
    (y,) = ctx.execute("Scatter", [v, x])
    for array in kept:
        array[:] = 0
    assert [each.numpy().tolist() for each in (before, v, x, y)] == [[1, 2], [6, 2], [5, 6], [105, 6]]


def lock(call, *resources, then=lambda *variables: None):
    with call.lock(*resources) as variables:
        then(*variables)


def unavailable(*arguments):
    raise rr.UnavailableError("gone")


@pytest.mark.parametrize(
    ("kernel", "error", "message"),
    [
        (lambda call, v, x: lock(call, x), rr.InvalidArgumentError, "only an input of type 'resource'"),
        (
            lambda call, v, x: lock(call, v, then=lambda _: lock(call, v)),
            rr.FailedPreconditionError,
            "one call",
        ),
        (
            lambda call, v, x: lock(call, v, then=lambda held: setattr(held, "value", 1)),
            rr.InvalidArgumentError,
            "is float64, not int64",
        ),
        (lambda call, v, x: x.astype("int8"), rr.InternalError, "output 'y' is int8"),
        (lambda call, v, x: x[:1], rr.InternalError, r"not float64 \(2,\) as declared"),
        (unavailable, rr.InternalError, "UNAVAILABLE.*gone"),
    ],
)
def test_a_kernel_that_breaks_a_rule_is_told_which(ctx, kernel, error, message):
    inputs = {"v": "resource", "x": "T"}
    ctx.register_op("Bad", kernel, inputs=inputs, outputs={"y": "T"}, shapes=lambda attrs, v, x: [x])
    v, x = ctx.variable(1.0), ctx.tensor([1.0, 2.0])
    for run in lambda x: ctx.execute("Bad", [v, x]), ctx.function(lambda x: ctx.execute("Bad", [v, x])):
        with pytest.raises(error, match=message):
            run(x)
    assert (float(v), x.numpy().tolist()) == (1, [1, 2])


def test_an_op_that_communicates_may_be_unavailable(ctx):
    ctx.register_op("Fetch", unavailable, inputs={}, outputs={}, communicates=True)
    with pytest.raises(rr.UnavailableError):
        ctx.execute("Fetch")


def test_an_output_does_not_follow_the_kernels_own_buffer(ctx):
    buffer = np.zeros(2)
    ctx.register_op("Both", lambda call: (buffer, 1), inputs={}, outputs={"a": "float64", "b": np.int64})
    a, b = ctx.execute("Both")
    buffer += 1
    assert (a.numpy().tolist(), int(b)) == ([0, 0], 1)


def test_an_op_belongs_to_one_context_and_takes_no_name_in_use(bank, ctx):
    with pytest.raises(rr.NotFoundError):
        ctx.new_op("Transfer")
    for name in "Transfer", "MatMul":
        with pytest.raises(rr.AlreadyExistsError):
            bank.register_op(name, transfer, inputs={}, outputs={})


def test_writing_in_place_on_an_accelerator_changes_no_tensor(bank):
    def increment(call, variable, x):
        x += 1
        with call.lock(variable) as (locked,):
            locked.value += x

    bank.register_op("Increment", increment, inputs={"variable": "resource", "x": "T"}, outputs={})
    x = bank.tensor([1], "SIMULATED:0")
    variable = bank.variable(x)
    before = variable.read()
    bank.execute("Increment", [variable, x])
    assert [each.item() for each in (x, before, variable)] == [1, 1, 3]


def test_assigning_after_the_lock_is_refused_rather_than_lost(ctx):
    def late(call, variable):
        with call.lock(variable) as (locked,):
            value = locked.value
        locked.value = value + 1

    ctx.register_op("Late", late, inputs={"variable": "resource"}, outputs={})
    with pytest.raises(rr.FailedPreconditionError, match="no longer locked"):
        ctx.execute("Late", [ctx.variable(1)])


def test_a_shape_function_that_raises_is_a_status_when_queued_or_traced(queued):
    queued.register_op(
        "Odd", lambda call, x: x, inputs={"x": "T"}, outputs={"y": "T"}, shapes=lambda attrs, x: [x[3]]
    )
    with pytest.raises(rr.InternalError, match="shape function: IndexError"):
        queued.function(lambda: queued.execute("Odd", [1]))()
    queued.execute("Odd", [1])
    with pytest.raises(rr.InternalError, match="shape function: IndexError"):
        queued.sync()
