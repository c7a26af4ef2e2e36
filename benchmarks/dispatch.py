"""What a small op costs in the reference runtime, as a multiple of the bare NumPy call.

Run: python benchmarks/dispatch.py [--rounds N]

Each round times short batches of the two statements in turn, and divides the fastest batch of one by the
fastest of the other, so that other load on the machine mostly cancels. The table gives the median ratio, and
its range over the rounds.
"""

import argparse
import platform
import statistics
import timeit
from typing import Any

import numpy as np

import reference_runtime as rr

BATCHES = 15
BATCH_SECONDS = 0.001

# The runtime's statement and NumPy's. `a` and `x` are 2x2 float32; `big` and `y` are 256x256.
CASES = [
    ("a + a", "x + x"),
    ("a @ a", "x @ x"),
    ("a < a", "x < x"),
    ("-a", "-x"),
    ("a + 1", "x + 1"),
    ("ctx.execute('AddV2', [a, a])[0]", "x + x"),
    ("ctx.execute('Exp', [a])[0]", "np.exp(x)"),
    ("ctx.execute('MatMul', [a, a])[0]", "x @ x"),
    ("ctx.execute('MatMul', [a, a], {'transpose_a': True})[0]", "x.T @ x"),
    ("ctx.execute('Sum', [a, axis])[0]", "x.sum(0)"),
    ("ctx.execute('ConcatV2', [[a, a], axis])[0]", "np.concatenate([x, x], 0)"),
    ("big + big", "y + y"),
]


def batch_size(timer: timeit.Timer) -> int:
    return max(1, int(BATCH_SECONDS / (min(timer.repeat(5, 10)) / 10)))


def measure(statements: tuple[str, str], names: dict[str, Any], rounds: int) -> list[tuple[float, float]]:
    """For each round, the seconds that one call of each statement takes."""
    got, expected = (eval(statement, names) for statement in statements)
    np.testing.assert_allclose(got.numpy(), expected, rtol=1e-6, strict=True, err_msg=statements[0])

    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    sizes = [batch_size(timer) for timer in timers]
    times = []
    for _ in range(rounds):
        batches = [
            [timer.timeit(size) / size for timer, size in zip(timers, sizes, strict=True)]
            for _ in range(BATCHES)
        ]
        ours, numpy = map(min, zip(*batches, strict=True))
        times.append((ours, numpy))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")

    random = np.random.default_rng(0)
    x, y = random.random((2, 2), np.float32), random.random((256, 256), np.float32)
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.machine()}\n")
    print(f"{'statement':56} {'µs':>6} {'NumPy':>6} {'ratio':>6}  range")
    with rr.Context(gpus=0) as ctx:
        tensors = {"a": ctx.tensor(x), "big": ctx.tensor(y), "axis": ctx.tensor(0)}
        names = {"np": np, "ctx": ctx, "x": x, "y": y, **tensors}
        for case in CASES:
            times = measure(case, names, rounds)
            ratios = [ours / numpy for ours, numpy in times]
            ours, numpy = (statistics.median(column) * 1e6 for column in zip(*times, strict=True))
            spread = f"{min(ratios):.1f} to {max(ratios):.1f}"
            print(f"{case[0]:56} {ours:6.2f} {numpy:6.2f} {statistics.median(ratios):6.1f}  {spread}")


if __name__ == "__main__":
    main()
