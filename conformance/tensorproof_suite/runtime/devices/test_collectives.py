"""Collectives, in which the components of a parallel device wait for each other."""

from functools import partial

import numpy as np

from tensorproof import Code
from tensorproof_suite.runtime._support.cases import Clause, cases, each, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO
from tensorproof_suite.runtime._support.data import matrix, sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, f32, widen
from tensorproof_suite.runtime._support.optional.executors import in_background
from tensorproof_suite.runtime._support.optional.functions import Body, each_route
from tensorproof_suite.runtime._support.optional.parallel import Parallel, collective, reduction
from tensorproof_suite.runtime._support.threads import promptly

MERGES = {"Add": np.sum, "Mul": np.prod, "Min": np.min, "Max": np.max}
each_size = cases("size", {"two": 2, "three": 3})

PAR_09 = Clause(
    "PAR-09",
    """The components of a parallel device run at the same time: CollectiveReduce gives each of them the sum,
    product, minimum, maximum or mean of all the parts, round after round, and changes no part.""",
)


@PAR_09
@each_size
@each_dtype([FLOAT32, FLOAT64, INT32, INT64])
@each("merge", MERGES)
@sampled
@runs("CollectiveReduce")
def test_reduce(runtime, merge, dtype, size):
    device = Parallel.over_cpus(runtime, size)
    parts = [whole_numbers((2, 3), dtype, seed=seed) * 2 + 1 for seed in range(size)]
    merged, x = MERGES[merge](parts, axis=0).astype(dtype), device.pack(*parts)
    device.check("CollectiveReduce", [x], [merged] * size, reduction(merge, size=size))
    device.expect(x, *parts)


@PAR_09
@runs("CollectiveReduce")
def test_mean(runtime):
    four = Parallel.over_cpus(runtime, 4)
    x = four.pack(f32(1), f32(2), f32(3), f32(5))
    four.check("CollectiveReduce", [x], [f32(2.75)] * 4, reduction("Add", "Div", size=4))


@PAR_09
@each("keys", ["one_key", "own_keys"])
@runs("CollectiveReduce")
def test_rounds(runtime, keys):
    both = Parallel.over_cpus(runtime)
    for turn in range(10):
        attrs = reduction(instance=turn if keys == "own_keys" else 0)
        both.check("CollectiveReduce", [both.pack(f32(turn), f32(100))], [f32(turn + 100)] * 2, attrs)


@PAR_09
@runs("CollectiveReduce")
def test_reduce_on_accelerators(runtime):
    runtime = runtime.open(accelerators=2)
    both = Parallel.over(runtime, [runtime.accelerator(0), runtime.accelerator(1)])
    both.check("CollectiveReduce", [both.pack(matrix(), 2 * matrix())], [3 * matrix()] * 2, reduction())


@Clause("PAR-10", "A function on a parallel device runs on each component, and may hold a collective.")
@each_route
@runs("CollectiveReduce", "Sub")
def test_collective_in_function(runtime, route):
    both, body = Parallel.over_cpus(runtime), Body()
    x = body.parameter()
    body.returning(body.op("Sub", body.op("CollectiveReduce", x, **reduction("Mul")), x))
    both.check(body.add(both.runtime, route), [both.pack(f32(7), f32(9))], [f32(56), f32(54)])


@Clause(
    "PAR-12",
    """If one component fails before a collective, the others stop waiting for it, and the call has that
    component's error, not CANCELLED. Ops other than collectives work afterwards.""",
)
@cases("holds", {"first": (False, True, True), "last": (True, True, False), "two": (True, False, False)})
@runs("Assert", "CollectiveReduce")
def test_failure_cancels_peers(runtime, holds):
    three, body = Parallel.over_cpus(runtime, 3), Body()
    condition, value = body.parameter(BOOL), body.parameter()
    body.effect("Assert", condition, [value])
    name = body.returning(body.op("CollectiveReduce", value, **reduction(size=3))).add(three.runtime)
    x = three.pack(f32(1), f32(2), f32(4))
    three.check(name, [three.replicate(np.array(True)), x], [f32(7)] * 3)
    three.refuses(name, [three.pack(*map(np.array, holds)), x], codes=[Code.INVALID_ARGUMENT])
    three.expect(three.run("Neg", x), f32(-1), f32(-2), f32(-4))


PAR_21 = Clause(
    "PAR-21",
    """CollectiveGather gives each component all the parts, joined along axis 0 in the order of the devices'
    names.""",
)


@PAR_21
@each_size
@each_dtype([FLOAT32, INT64])
@runs("CollectiveGather")
def test_gather(runtime, dtype, size):
    device = Parallel.over_cpus(runtime, size)
    parts = [sample((2, 3), dtype, seed=seed) for seed in range(size)]
    attrs = collective(size, shape=(2, 3))
    device.check("CollectiveGather", [device.pack(*parts)], [np.vstack(parts)] * size, attrs)


@PAR_21
@runs("CollectiveGather")
def test_gather_goes_by_names(runtime):
    runtime = runtime.open(cpus=3)
    three = Parallel.over(runtime, [runtime.cpu(index) for index in (2, 0, 1)])
    x = three.pack(f32([2]), f32([0]), f32([1]))

    three.check("CollectiveGather", [x], [f32([0, 1, 2])] * 3, collective(3, shape=(1,)))


@Clause(
    "PAR-22",
    "CollectiveBcastSend gives its value to itself and, on their own devices, to each CollectiveBcastRecv.",
)
@cases("sender", {"first": 0, "last": 2})
@runs("CollectiveBcastRecv", "CollectiveBcastSend")
def test_broadcast(runtime, sender):
    runtime, attrs = runtime.open(cpus=3), collective(3, shape=(2, 2), T=FLOAT32)

    def join(index):
        device = runtime.cpu(index)
        inputs = runtime.tensors([matrix()] if index == sender else [], device)
        op = "CollectiveBcastSend" if inputs else "CollectiveBcastRecv"
        runtime.check(op, inputs, matrix(), attrs, device=device, on=device)

    for member in [in_background(runtime, "a broadcast", partial(join, index)) for index in range(3)]:
        member.result()


@Clause(
    "PAR-23",
    """A collective that lacks a member is DEADLINE_EXCEEDED after timeout_seconds. Ops other than collectives
    work afterwards.""",
)
@runs("CollectiveReduce")
def test_missing_member(runtime):
    both = Parallel.over_cpus(runtime)
    x, attrs = both.pack(f32(1), f32(2)), reduction(size=3, timeout_seconds=0.1)
    both.refuses("CollectiveReduce", [x], attrs, codes=[Code.DEADLINE_EXCEEDED])
    both.expect(both.run("Neg", x), f32(-1), f32(-2))


@Clause(
    "PAR-24",
    """CollectiveReduce of parts that differ in shape is INVALID_ARGUMENT, even if they would broadcast. Ops
    other than collectives work afterwards.""",
)
@cases("other", {"longer": [1, 2, 3], "single": [1]})
@runs("CollectiveReduce", "Size")
def test_reduce_of_differing_shapes(runtime, other):
    both = Parallel.over_cpus(runtime)
    x = both.pack(f32([1, 2]), f32(other))
    both.refuses("CollectiveReduce", [x], reduction(), codes=[Code.INVALID_ARGUMENT])
    both.expect_sizes(x, 2, len(other))


@Clause(
    "PAR-25",
    """Gradient descent over a parallel device, with half of the data on each component and the gradients
    averaged by a collective, leaves each with the weights that NumPy gets from all the data, to within 64
    machine epsilons.""",
)
@runs("CollectiveReduce", "ResourceApplyGradientDescent", "Sub")
def test_data_parallel_training(runtime):
    both = Parallel.over_cpus(runtime)
    features, targets, start = sample((8, 3)) / 4, sample((8, 1), seed=1) / 4, sample((3, 1), seed=2) / 4
    x, y = both.pack(*np.split(features, 2)), both.pack(*np.split(targets, 2))
    weights, rate, expected = both.variable(start, start, name="w"), both.replicate(f32(0.125)), widen(start)

    def step():
        error = both.run("Sub", both.run("MatMul", x, both.read(weights)), y)
        slope = both.run("MatMul", x, error, transpose_a=True)
        slope = both.run("CollectiveReduce", slope, **reduction("Add", "Div"))
        both.execute("ResourceApplyGradientDescent", [weights, rate, slope], outputs=0)

    for _ in range(10):
        promptly(both.runtime, "a training step", step)
        expected = expected - 0.125 * features.T @ (features @ expected - targets) / 2
    both.expect(both.read(weights), f32(expected), f32(expected), tolerance=CLOSE_ANY_ZERO.relative_to(8))


@Clause(
    "PAR-30",
    "Collectives that differ in group_key or instance_key never meet, in whichever order they start.",
)
@each("key", ["group_key", "instance_key"])
@runs("CollectiveReduce")
def test_collectives_with_other_keys_are_apart(runtime, key):
    runtime = runtime.open(cpus=2)

    def reduce(number, index, value, total):
        device, attrs = runtime.cpu(index), {**reduction(), key: number}
        x = runtime.upload(f32(value), device)
        check = partial(runtime.check, "CollectiveReduce", [x], f32(total), attrs, device=device)
        return in_background(runtime, "CollectiveReduce", check)

    members = [reduce(11, 0, 1, 3), reduce(12, 1, 20, 30)]
    members[0].expect_waiting()
    for member in *members, reduce(11, 1, 2, 3), reduce(12, 0, 10, 30):
        member.result()
