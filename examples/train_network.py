"""Train a two-layer network to tell three interleaved spirals apart, with gradients written by hand.

Run: python examples/train_network.py
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import reference_runtime as rr
from reference_runtime import ops

CLASSES = 3
HIDDEN = 32
STEPS = 600
LEARNING_RATE = 0.3
MOMENTUM = 0.9


def spirals(random: np.random.Generator, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    labels = random.integers(CLASSES, size=count)
    radius = random.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / CLASSES + 5 * radius + random.normal(0, 0.15, count)
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return points.astype("float32"), labels


class Network:
    def __init__(self, ctx: rr.Context, random: np.random.Generator) -> None:
        initial = [
            random.normal(0, 1, (2, HIDDEN)),
            np.zeros(HIDDEN),
            random.normal(0, HIDDEN**-0.5, (HIDDEN, CLASSES)),
            np.zeros(CLASSES),
        ]
        self.weights = [ctx.variable(value, dtype="float32") for value in initial]
        self.velocities = [ctx.variable(np.zeros_like(value), dtype="float32") for value in initial]

    def forward(self, points: rr.Tensor) -> tuple[rr.Tensor, rr.Tensor]:
        w1, b1, w2, b2 = self.weights
        hidden = ops.tanh(points @ w1 + b1)
        return hidden, hidden @ w2 + b2

    def step(self, points: rr.Tensor, labels: rr.Tensor) -> float:
        """One update on the whole batch. Returns the cross-entropy before it."""
        hidden, logits = self.forward(points)
        losses, d_losses = ops.sparse_softmax_cross_entropy_with_logits(logits, labels)

        d_logits = d_losses / len(points)
        d_hidden = (d_logits @ self.weights[2].T) * (1 - hidden * hidden)
        gradients = [points.T @ d_hidden, d_hidden.sum(0), hidden.T @ d_logits, d_logits.sum(0)]
        for weight, velocity, gradient in zip(self.weights, self.velocities, gradients, strict=True):
            ops.resource_apply_momentum(weight, velocity, LEARNING_RATE, gradient, MOMENTUM)
        return float(losses.mean())

    def accuracy(self, points: rr.Tensor, labels: rr.Tensor) -> float:
        return float((self.forward(points)[1].argmax(1) == labels).mean())


def main() -> None:
    random = np.random.default_rng(0)
    with rr.Context() as ctx:
        training = [ctx.tensor(array) for array in spirals(random, 300)]
        held_out = [ctx.tensor(array) for array in spirals(random, 300)]
        network = Network(ctx, random)
        for step in range(STEPS + 1):
            loss = network.step(*training)
            if step % 100 == 0:
                print(f"step {step:3}  loss {loss:.4f}  held-out accuracy {network.accuracy(*held_out):.3f}")


if __name__ == "__main__":
    main()
