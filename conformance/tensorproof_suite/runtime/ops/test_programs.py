"""Ops that feed each other."""

import numpy as np

from tensorproof_suite.runtime._support.cases import Clause, each, each_dtype, runs, sampled
from tensorproof_suite.runtime._support.compare import CLOSE_ANY_ZERO, EXACT_ANY_ZERO, epsilons
from tensorproof_suite.runtime._support.data import sample, whole_numbers
from tensorproof_suite.runtime._support.dtypes import FLOAT32, FLOAT64, f32, i32, narrow, widen
from tensorproof_suite.runtime._support.variables import ASSIGN_AND_READ, Variable

# Ways to come by a [4, 6] tensor that a backend may keep as a view, with the values that each gives.
VIEWS = {
    "Transpose": lambda x: ([x.T, i32([1, 0])], x),
    "Slice": lambda x: ([np.pad(x, 1, constant_values=9), i32([1, 1]), i32([4, 6])], x),
    "BroadcastTo": lambda x: ([x[1], i32([4, 6])], np.tile(x[1], (4, 1))),
    "Fill": lambda x: ([i32([4, 6]), x[0, 0]], np.full((4, 6), x[0, 0])),
}
USES = {
    "AddV2": lambda view, x: ([view, x], x + x),
    "MatMul": lambda view, x: ([view, x.T], x @ x.T),
    "Sum": lambda view, x: ([view, i32([0])], x.sum(0)),
    "Reshape": lambda view, x: ([view, i32([3, 8])], x.reshape(3, 8)),
    "GatherV2": lambda view, x: ([view, i32([5, 0]), i32(1)], x[:, [5, 0]]),
    "ConcatV2": lambda view, x: ([[view, x], i32(0)], np.vstack([x, x])),
}


@Clause(
    "OPS-901",
    """An op's result is a tensor like any other, even one that the backend keeps as a strided or stretched
    view.""",
)
@each("op", USES)
@each("source", VIEWS)
@sampled
@runs(lambda case: [case["source"]])
def test_result_as_input(runtime, source, op):
    inputs, values = VIEWS[source](whole_numbers((4, 6)) + 0.5)
    view = runtime.run(source, inputs)
    runtime.check(op, *USES[op](view, values), tolerance=EXACT_ANY_ZERO)
    runtime.expect(view, values)


@Clause(
    "OPS-902", "A chain of 1,500 ops, each of which releases the tensor before it, gives the right result."
)
@runs("AddV2")
def test_long_chain(runtime):
    total, step = runtime.tensors([f32([0, 0]), f32([1, -2])])
    for _ in range(1500):
        total, previous = runtime.run("AddV2", [total, step]), total
        runtime.release(previous)
    runtime.expect(total, f32([1500, -3000]))


STEPS, RATE = 20, 0.5


def train_with_numpy(x, labels, w1, w2):
    losses, targets = [], np.eye(w2.shape[1])[labels]
    for _ in range(STEPS):
        hidden = np.tanh(x @ w1)
        logits = hidden @ w2
        log_p = logits - np.log(np.exp(logits).sum(1, keepdims=True))
        losses.append(-(targets * log_p).sum(1).mean())
        error = (np.exp(log_p) - targets) / len(x)
        w1, w2 = w1 - RATE * x.T @ (error @ w2.T * (1 - hidden**2)), w2 - RATE * hidden.T @ error
    return losses, w1, w2


@Clause(
    "OPS-903",
    f"""A two-layer classifier, trained for {STEPS} steps with gradients written by hand, has NumPy's losses
    and weights to within 64 machine epsilons.""",
)
@each_dtype([FLOAT32, FLOAT64])
@runs(*ASSIGN_AND_READ, "ResourceApplyGradientDescent", "LogSoftmax", "Softmax", "OneHot", "Tanh")
@runs("MatMul", "Mean", "Mul", "Neg", "RealDiv", "Square", "Sub", "Sum")
def test_train_network(runtime, dtype):
    x, w1, w2 = (sample(shape, dtype, seed=seed) / 4 for seed, shape in enumerate([(16, 4), (4, 8), (8, 3)]))
    labels = i32(x[:, :3].argmax(1))
    losses, *trained = train_with_numpy(widen(x), labels, widen(w1), widen(w2))
    tolerance = CLOSE_ANY_ZERO.relative_to(64 / epsilons(dtype))

    def op(name, *inputs, **attrs):
        return runtime.run(name, inputs, attrs)

    zero, one, count, rate = runtime.tensors([narrow(value, dtype) for value in (0, 1, len(x), RATE)])
    first, second = Variable.holding(runtime, w1, "first"), Variable.holding(runtime, w2, "second")
    x, targets = runtime.upload(x), op("OneHot", labels, i32(3), one, zero)
    for loss in losses:
        hidden, weights = op("Tanh", op("MatMul", x, first.read())), second.read()
        logits = op("MatMul", hidden, weights)
        scores = op("Sum", op("Mul", targets, op("LogSoftmax", logits)), i32(1))
        runtime.expect(op("Neg", op("Mean", scores, i32(0))), narrow(loss, dtype), tolerance)

        error = op("RealDiv", op("Sub", op("Softmax", logits), targets), count)
        second.update("ResourceApplyGradientDescent", rate, op("MatMul", hidden, error, transpose_a=True))
        # `weights` was read before that update, and must not have moved with it.
        slope = op(
            "Mul", op("MatMul", error, weights, transpose_b=True), op("Sub", one, op("Square", hidden))
        )
        first.update("ResourceApplyGradientDescent", rate, op("MatMul", x, slope, transpose_a=True))
    for variable, expected in zip([first, second], trained, strict=True):
        runtime.expect(variable.read(), narrow(expected, dtype), tolerance)
