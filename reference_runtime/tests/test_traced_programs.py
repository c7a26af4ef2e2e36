"""Python as people write it gives the same result traced, or is refused."""

import logging
import threading
import weakref
from collections import Counter, OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import reference_runtime as rr


@pytest.fixture(params=["ctx", "queued"])
def context(request):
    return request.getfixturevalue(request.param)


def parts(device, tensor):
    return [part.numpy().tolist() for part in device.unpack(tensor)]


def test_a_variable_made_on_the_first_call_is_refused_rather_than_reset_by_each(ctx):
    state = {}

    def count():
        if not state:
            state["calls"] = ctx.variable(0)
        state["calls"].assign_add(1)

    with pytest.raises(rr.InvalidArgumentError, match="made a variable and kept it"):
        ctx.function(count)()
    with pytest.raises(rr.InvalidArgumentError, match=r"made in '__traced_count_\d+' is not one of"):
        ctx.function(count)()


def test_a_local_variable_is_made_by_each_call(ctx):
    @ctx.function
    def twice(x):
        garbage = [ctx.variable(x)]
        garbage.append(garbage)
        garbage[0].assign_add(x)
        return garbage[0]

    assert [int(twice(np.int64(x))) for x in (1, 5)] == [2, 10]


def test_a_method_is_traced_for_each_instance(ctx):
    class Tally:
        def __init__(self, start):
            self.total = ctx.variable(start)

        @ctx.function
        def add(self, x):
            self.total.assign_add(x)
            return self.total

    a, b = Tally(0), Tally(10)
    assert [int(each.add(np.int64(1))) for each in (a, b, a)] == [1, 11, 2]


def test_keywords_keep_their_order_and_dicts_their_kind(ctx):
    joined = ctx.function(lambda **named: ctx.execute("Pack", [list(named.values())])[0])
    one, two = ctx.tensor(1), ctx.tensor(2)
    assert [joined(b=one, a=two).numpy().tolist(), joined(a=two, b=one).numpy().tolist()] == [[1, 2], [2, 1]]
    given = defaultdict(lambda: 5, x=one)
    result = ctx.function(lambda named: OrderedDict(y=named["x"] + named["absent"]))(given)
    assert (type(result), int(result["y"]), list(given)) == (OrderedDict, 6, ["x"])


@pytest.mark.parametrize("captured", [True, False])
def test_an_op_beside_a_parallel_device_runs_once(context, captured):
    both, steps = context.parallel_device(["CPU:0", "CPU:1"]), context.variable(0, name="steps")

    @context.function
    def step(x):
        counter = steps if captured else context.variable_handle("steps", "int64")
        counter.assign_add(1)
        return both.all_reduce(x * 2), counter

    for expected in 1, 2:
        total, count = step(both.pack([1, 2]))
        assert (parts(both, total), int(count)) == ([6, 6], expected)
    manager = rr.CancellationManager()
    manager.cancel()
    with manager.scope(), pytest.raises(rr.CancelledError):
        step(both.pack([1, 2]))
    assert int(steps) == 2


def test_numpy_arguments_and_constants_join_a_parallel_device(context):
    both = context.parallel_device(["CPU:0", "CPU:1"])
    scaled = context.function(lambda x, rate: x * rate + both.replicate(0.5))
    assert [parts(both, scaled(both.pack([1.0, 2.0]), np.float64(r))) for r in (2, 3)] == [
        [2.5, 4.5],
        [3.5, 6.5],
    ]


class Boxes(rr.CustomDevice):
    def copy_to_device(self, tensor):
        return self.wrap(tensor.to("CPU:1"), tensor.dtype, tensor.shape)

    def copy_from_device(self, tensor, device):
        return self.unwrap(tensor).to(device)


def test_the_ops_of_a_hook_are_not_traced(context):
    boxes = context.register_device(Boxes())
    scaled = context.function(lambda x: x * int(context.tensor(3, boxes.name)))
    assert int(scaled(np.int64(2))) == 6


def test_a_variable_of_another_shape_is_traced_again(context):
    w = context.variable([1.0, 2.0], device="CPU:1")
    last = context.function(lambda: (w[-1], len(w * 2), len(context.execute("Fill", [shape_of(w), 0])[0])))

    def shape_of(x):
        return context.execute("Shape", [x])[0]

    for values in [1.0, 2.0], [1.0, 2.0, 3.0], [7.0], [1.0, 2.0]:
        w.assign(values, validate_shape=False)
        element, *lengths = last()
        assert (float(element), lengths) == (values[-1], [len(values)] * 2)


def test_a_function_may_grow_its_own_variable(context):
    w = context.variable([0])

    @context.function
    def grow():
        w.assign(context.execute("ConcatV2", [[w, w[-1:] + 1], 0])[0], validate_shape=False)
        return len(w), w[-1]

    assert [(length, int(last)) for length, last in (grow(), grow(), grow())] == [(2, 1), (3, 2), (4, 3)]


def test_a_function_that_asks_for_no_shape_is_traced_once_and_does_not_wait(queued, channel):
    w, traces, gate = queued.variable(np.ones((2, 2))), [], channel(queued)
    product = queued.function(lambda x: traces.append(1) or x @ w)
    product(np.ones((1, 2)))
    gate.receive()
    w.assign(np.ones((3, 2, 4)), validate_shape=False)
    result = product(np.ones((1, 2)))
    gate.send()
    assert (result.shape, traces) == ((3, 1, 4), [1])


def test_a_change_of_shape_that_tracing_cannot_see_is_an_error(ctx):
    w, alias = ctx.variable([1, 2], name="w"), ctx.variable_handle("w", "int64")

    @ctx.function
    def last():
        alias.assign([1, 2, 3], validate_shape=False)
        return w[-1]

    with pytest.raises(rr.InvalidArgumentError, match=r"EnsureShape.*the shape is \(3,\), not \(2,\)"):
        last()


@dataclass(frozen=True)
class Frozen:
    value: object


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value

    def __hash__(self):
        return hash(self.value)

    def __repr__(self):
        return f"Slotted({self.value!r})"


WRAPPERS = {
    "dataclass": Frozen,
    "nested": lambda value: Frozen((Frozen(value),)),
    "slots": Slotted,
    "frozenset": lambda value: frozenset([(value,)]),
    "key": lambda value: {Frozen(value): 1},
    "named_tuple": namedtuple("Pair", "value"),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_equal_arguments_that_behave_differently_have_traces_of_their_own(ctx, wrapper):
    traces = []
    shown = ctx.function(lambda value: traces.append(1) or repr(value))
    ones = [1, 1.0, True, 1 + 0j, Decimal("1"), Decimal("1.0"), Fraction(1)]
    values = [*ones, 0.0, -0.0, range(0), range(1, 1)]
    if wrapper != "named_tuple":  # there they would become tensors
        values += [np.float32(0.0), np.float32(-0.0), np.float64(0.0)]
    for value in values * 2:
        assert shown(WRAPPERS[wrapper](value)) == repr(WRAPPERS[wrapper](value))
    assert len(traces) == len(values)


def test_a_container_keeps_its_class_and_its_default(ctx):
    absent = ctx.function(lambda table: table["absent"])
    tables = [defaultdict(int), defaultdict(float), Counter()]
    assert [repr(absent(table)) for table in tables] == ["0", "0.0", "0"]


def test_an_argument_that_has_changed_is_traced_again(ctx):
    traces = []

    class Model:
        def __init__(self):
            self.rate, self.offsets, self.bias = 1, [np.zeros(1)], ctx.tensor(0.0)
            self.itself, self.ctx, self.lock, self.log = self, ctx, threading.Lock(), logging.getLogger()

        def eager(self, x):
            return x * self.rate + self.offsets[0] + self.bias

        @ctx.function
        def traced(self, x):
            traces.append(1)
            self.last = self.eager(x)
            return self.last

    model, x = Model(), ctx.tensor([1.0])
    model.traced(x)
    changes = [
        lambda: setattr(model, "rate", 2),
        lambda: model.offsets[0].fill(10),
        lambda: model.offsets.insert(0, 20),
        lambda: setattr(model, "bias", ctx.tensor(100.0)),
    ]
    for change in changes:
        change()
        assert float(model.traced(x)) == float(model.traced(x)) == float(model.eager(x))
    assert len(traces) == 1 + len(changes)


def test_the_traces_of_an_object_that_keeps_changing_keep_few_of_its_old_values(ctx):
    class Holder:
        pass

    holder, read, old = Holder(), ctx.function(lambda holder: None), []
    for _ in range(50):
        holder.array = np.array([len(old)])
        old.append(weakref.ref(holder.array))
        read(holder)
    assert sum(each() is not None for each in old) <= 8


@dataclass
class Outcome:
    loss: object
    counts: object
    notes: object


def test_each_call_has_results_of_its_own(context):
    @context.function
    def make(x):
        counts = np.zeros(2)
        return counts, {1}, Outcome(x * 2, counts, [bytearray(1)])

    for x in 1, 2:
        counts, members, outcome = make(np.int64(x))
        assert (counts.tolist(), members, outcome.notes) == ([0, 0], {1}, [b"\0"])
        assert int(outcome.loss) == 2 * x
        assert outcome.counts is counts
        counts += 1
        members.add(2)
        outcome.notes[0][0] = 1


def test_a_result_that_came_from_outside_is_not_copied(ctx):
    table, variable = np.zeros(2), ctx.variable(1)
    echo = ctx.function(lambda given: Outcome(given, table, variable))
    for given in Frozen(1), Frozen(1):
        outcome = echo(given)
        assert outcome.loss is given
        assert outcome.counts is table
        assert outcome.notes is variable


def test_a_result_that_cannot_be_copied_is_refused(ctx):
    with pytest.raises(rr.InvalidArgumentError, match="the generator in that cannot be copied"):
        ctx.function(lambda: (each for each in range(3)))()


def test_code_that_changes_its_argument_is_run_by_every_call(ctx, caplog):
    noisy = ctx.function(lambda generator: ctx.tensor(1.0) * generator.normal())
    generator = np.random.default_rng(0)
    start = generator.bit_generator.state
    for _ in range(3):
        generator.bit_generator.state = start
        assert [float(noisy(generator)) for _ in range(4)] == np.random.default_rng(0).normal(size=4).tolist()

    assert caplog.text.count("traced again and again") == 1


def test_what_a_function_reaches_from_outside_is_returned_itself(ctx):
    state = {"buffer": np.zeros(2), "guard": [threading.Lock()]}
    fetch = ctx.function(lambda: (state["buffer"], state["guard"][0]))

    for _ in range(2):
        buffer, guard = fetch()
        assert buffer is state["buffer"]
        assert guard is state["guard"][0]
