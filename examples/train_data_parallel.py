"""Train a small classifier twice, on one device and data-parallel over four, and compare the losses.

Each replica has its own copy of the weights and a quarter of the batch. The gradients are averaged by an
all-reduce, so the copies stay equal and follow the single-device run.

Run: python examples/train_data_parallel.py
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import reference_runtime as rr

REPLICAS = 4
CLASSES = 3
FEATURES = 4
HIDDEN = 16
STEPS = 60
LEARNING_RATE = 0.5


def blobs(random: np.random.Generator, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Points around one centre for each class, and their one-hot labels."""
    labels = random.integers(CLASSES, size=count)
    points = random.normal(0, 1.5, (CLASSES, FEATURES))[labels] + random.normal(0, 1, (count, FEATURES))
    return points.astype("float32"), np.eye(CLASSES, dtype="float32")[labels]


def training_step(
    ctx: rr.Context, device: str, average: Callable[[rr.Tensor], rr.Tensor]
) -> Callable[[rr.Tensor, rr.Tensor], rr.Tensor]:
    """A traced function that updates new weights on `device`, and returns the loss before the update."""
    random = np.random.default_rng(1)
    shapes = [(FEATURES, HIDDEN), (HIDDEN,), (HIDDEN, CLASSES), (CLASSES,)]
    weights = [ctx.variable(random.normal(0, 0.1, shape), device=device, dtype="float32") for shape in shapes]
    w1, b1, w2, b2 = weights

    def step(points: rr.Tensor, targets: rr.Tensor) -> rr.Tensor:
        hidden = rr.ops.tanh(points @ w1 + b1)
        losses, d_losses = rr.ops.softmax_cross_entropy_with_logits(hidden @ w2 + b2, targets)

        d_logits = d_losses / len(points)
        d_hidden = (d_logits @ w2.T) * (1 - hidden * hidden)
        gradients = [points.T @ d_hidden, d_hidden.sum(0), hidden.T @ d_logits, d_logits.sum(0)]
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.assign_sub(LEARNING_RATE * average(gradient))
        return average(losses.mean())

    return ctx.function(step)


def main() -> None:
    data = blobs(np.random.default_rng(0), 64 * REPLICAS)
    with rr.Context(cpus=REPLICAS) as ctx:
        alone = training_step(ctx, "CPU:0", average=lambda x: x)
        batch = [ctx.tensor(array) for array in data]

        replicas = ctx.parallel_device([f"CPU:{index}" for index in range(REPLICAS)])
        together = training_step(ctx, replicas.name, average=lambda x: replicas.all_reduce(x, mean=True))
        shards = [replicas.pack(np.split(array, REPLICAS)) for array in data]

        for step in range(STEPS + 1):
            single, parallel = alone(*batch), replicas.unpack(together(*shards))[0]
            if step % 10 == 0:
                print(f"step {step:2}  one device {single:.6f}  {REPLICAS} replicas {parallel:.6f}")


if __name__ == "__main__":
    main()
