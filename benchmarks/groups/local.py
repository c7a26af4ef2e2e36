"""The runtime in one process

Inputs are 2x2 float32 unless a row says otherwise, and BLAS has one thread. TensorFlow 2.22 is called through
its generated op wrappers, which are faster than its operators, with one thread in each pool and without
oneDNN: on inputs this small, its defaults are slower. The first two rows also show the C function behind the
wrappers, which programs do not call.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import reference_runtime as rr
from benchmarks import Bench, Measurement, Side, Trial, faster, flat, installed, repeated, row, two_cores
from benchmarks.groups import _tensorflow
from benchmarks.groups._tensorflow import internal, tensorflow

ENVIRONMENT = {
    **_tensorflow.ENVIRONMENT,
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}

TENSORFLOW = [installed("tensorflow")]
ROUNDS = 21
CPUS = ["CPU:0", "CPU:1"]

# Small integers, so that every side must give the same bits.
X = np.array([[1, 2], [3, 4]], np.float32)
Y = np.array([[5, -6], [7, 8]], np.float32)


def _unwrapped(op: str, x: Any, expected: Any) -> Side:
    run, context = internal("pywrap_tfe").TFE_Py_FastPathExecute, internal("eager.context").context()
    return repeated("TensorFlow's C function", lambda: run(context, op, None, x, x), expected)


@row(faster(5), needs=TENSORFLOW)
def add(bench: Bench) -> Measurement:
    """Dispatching a 2x2 `a + a`."""
    add_v2 = internal("ops.gen_math_ops").add_v2
    with rr.Context(gpus=0) as ctx:
        a, b = ctx.tensor(X), tensorflow().constant(X)
        return bench.compare(
            repeated("ours", lambda: a + a, X + X),
            repeated("TensorFlow", lambda: add_v2(b, b), X + X),
            beside=[_unwrapped("AddV2", b, X + X), repeated("bare NumPy", lambda: X + X, X + X)],
            rounds=ROUNDS,
        )


@row(faster(5), needs=TENSORFLOW)
def matmul(bench: Bench) -> Measurement:
    """Dispatching a 2x2 `a @ a`."""
    mat_mul = internal("ops.gen_math_ops").mat_mul
    with rr.Context(gpus=0) as ctx:
        a, b = ctx.tensor(X), tensorflow().constant(X)
        return bench.compare(
            repeated("ours", lambda: a @ a, X @ X),
            repeated("TensorFlow", lambda: mat_mul(b, b), X @ X),
            beside=[_unwrapped("MatMul", b, X @ X), repeated("bare NumPy", lambda: X @ X, X @ X)],
            rounds=ROUNDS,
        )


@row(faster(2), needs=TENSORFLOW)
def execute(bench: Bench) -> Measurement:
    """A 2x2 MatMul with an attribute, through `ctx.execute`."""
    return _execute(bench, asynchronous=False)


@row(faster(2), needs=TENSORFLOW)
def execute_queued(bench: Bench) -> Measurement:
    """The same through an asynchronous executor's queue and thread, until all have run."""
    return _execute(bench, asynchronous=True)


def _execute(bench: Bench, asynchronous: bool) -> Measurement:
    context = internal("eager.context")
    mat_mul = internal("ops.gen_math_ops").mat_mul
    # A batch outlasts Python's switch interval, so that the executor's thread competes as it would in use.
    side = functools.partial(repeated, expected=X.T @ Y, batch_seconds=0.012 if asynchronous else 0.002)
    x, y = map(tensorflow().constant, (X, Y))
    mode = context.execution_mode(context.ASYNC if asynchronous else context.SYNC)
    with rr.Context(gpus=0, asynchronous=asynchronous) as ctx, mode:
        a, b = ctx.tensor(X), ctx.tensor(Y)
        return bench.compare(
            side("ours", lambda: ctx.execute("MatMul", [a, b], {"transpose_a": True})[0], finish=ctx.sync),
            side("TensorFlow", lambda: mat_mul(x, y, transpose_a=True), finish=context.async_wait),
            rounds=ROUNDS,
        )


@row(faster(2), needs=TENSORFLOW)
def read_variable(bench: Bench) -> Measurement:
    """Reading a 2x2 variable."""
    read_variable_op = internal("ops.gen_resource_variable_ops").read_variable_op
    theirs = tensorflow().Variable(X)
    handle, dtype = theirs.handle, theirs.dtype
    with rr.Context(gpus=0) as ctx:
        ours = ctx.variable(X)
        return bench.compare(
            repeated("ours", lambda: ours.read(), X),
            repeated("TensorFlow", lambda: read_variable_op(handle, dtype), X),
            rounds=ROUNDS,
        )


@row(faster(1 / 3), needs=TENSORFLOW)
def convolution(bench: Bench) -> Measurement:
    """A layer of ResNet: Conv2D of 8 images of 56x56x64 with a 3x3x64x64 filter."""
    random = np.random.default_rng(0)
    arrays = [random.integers(-3, 4, shape).astype(np.float32) for shape in [(8, 56, 56, 64), (3, 3, 64, 64)]]
    conv2d, attrs = internal("ops.gen_nn_ops").conv2d, {"strides": [1, 1, 1, 1], "padding": "SAME"}
    x, y = map(tensorflow().constant, arrays)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(arrays[0], [(0,), (1,), (1,), (0,)]), (3, 3), (1, 2)
    )
    expected = np.tensordot(windows, arrays[1], ((4, 5, 3), (0, 1, 2)))
    with rr.Context(gpus=0) as ctx:
        a, b = map(ctx.tensor, arrays)
        return bench.compare(
            repeated("ours", lambda: rr.ops.conv2d(a, b, **attrs), expected),
            repeated("TensorFlow", lambda: conv2d(x, y, **attrs), expected),
            rounds=7,
        )


def _hundred_ops(x: Any, y: Any) -> Any:
    """Each op needs the one before it, so none can be dropped or merged."""
    z = x
    for _ in range(25):
        z = -((z + y) * x - y)
    return z


@row(faster(2))
def traced_fused(bench: Bench) -> Measurement:
    """A traced function of 100 fused 2x2 ops, against our own eager run."""
    with rr.Context(gpus=0) as ctx:
        a, b, expected = ctx.tensor(X), ctx.tensor(Y), _hundred_ops(X, Y)
        function = ctx.function(_hundred_ops)
        return bench.compare(
            repeated("ours", lambda: function(a, b), expected),
            repeated("eager", lambda: _hundred_ops(a, b), expected),
            beside=[repeated("bare NumPy", lambda: _hundred_ops(X, Y), expected)],
            rounds=ROUNDS,
        )


@row(faster(1.5), needs=TENSORFLOW)
def parallel_handover(bench: Bench) -> Measurement:
    """Handing a 2x2 `p + p` to the two threads of a parallel device.

    Waking the threads is most of the cost, and ours take turns at Python's lock. A traced function is handed
    over once for all its ops.
    """
    add_v2 = internal("ops.gen_math_ops").add_v2
    constant = tensorflow().constant
    # Each component has its own thread even so, and a second logical CPU would slow TensorFlow in every row.
    theirs = internal("distribute.parallel_device.parallel_device").ParallelDevice(["CPU:0", "CPU:0"])
    q, expected = theirs.pack([constant(X), constant(Y)]), np.stack([X + X, Y + Y])
    with rr.Context(cpus=2, gpus=0) as ctx, theirs:
        ours = ctx.parallel_device(CPUS)
        p = ours.pack([X, Y])
        return bench.compare(
            repeated("ours", lambda: p + p, expected, read=ours.unpack),
            repeated("TensorFlow", lambda: add_v2(q, q), expected, read=theirs.unpack),
            rounds=ROUNDS,
        )


@row(faster(1.6), needs=[two_cores])
def parallel_overlap(bench: Bench) -> Measurement:
    """A 1024x1024 `p @ p` on that device, against its two components in turn.

    Bare NumPy on two threads is the limit. It falls short too when anything else is using a core.
    """
    values = np.random.default_rng(0).integers(-3, 4, (2, 1024, 1024)).astype(np.float32)
    with rr.Context(cpus=2, gpus=0) as ctx, ThreadPoolExecutor(2) as pool:
        both = ctx.parallel_device(CPUS)
        p = both.pack(list(values))
        a, b = both.unpack(p)
        expected = values @ values
        return bench.compare(
            repeated("ours", lambda: p @ p, expected, read=both.unpack),
            repeated("in turn", lambda: [a @ a, b @ b], expected),
            beside=[
                repeated(
                    "bare NumPy on two threads", lambda: [*pool.map(np.matmul, values, values)], expected
                )
            ],
            rounds=7,
        )


@row(flat())
def live_handles(bench: Bench) -> Measurement:
    """Making a tensor with an op, keeping it, and dropping them all."""
    total = 100_000

    def side(ctx: rr.Context, count: int) -> Side:
        def run(trial: Trial) -> None:
            a = ctx.tensor(X)
            with trial.timed(total):
                for _ in range(total // count):
                    live = [a + a for _ in range(count)]
                    first, last = live[0], live[-1]
                    del live
            trial.check([first, last], np.stack([X + X] * 2))

        return Side(f"{count:,} live tensors", run)

    with rr.Context(gpus=0) as ctx:
        return bench.growth(side(ctx, total // 10), side(ctx, total), rounds=5)
