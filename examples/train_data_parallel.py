"""Train a small classifier twice, on one device and data-parallel over four, and compare the losses.

Each replica has its own copy of the weights and a quarter of the batch. The gradients are averaged by an
all-reduce, so the copies stay equal and follow the single-device run.

Run: python examples/train_data_parallel.py

Or train on workers that you have started, through any failure that mends within five minutes. They need
the secret in REFERENCE_RUNTIME_SECRET, as this program does, and a folder or bucket that all can use:

    python -m reference_runtime.worker --host HOST --port 2222 --checkpoint-place /shared/run
    python examples/train_data_parallel.py --workers a:2222 b:2222 c:2222 --checkpoints /shared/run
"""

import argparse
import hashlib
import os
import time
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
SAVE_EVERY = 10
PATIENCE_SECONDS = 300


def blobs(random: np.random.Generator, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Points around one centre for each class, and their one-hot labels."""
    labels = random.integers(CLASSES, size=count)
    points = random.normal(0, 1.5, (CLASSES, FEATURES))[labels] + random.normal(0, 1, (count, FEATURES))
    return points.astype("float32"), np.eye(CLASSES, dtype="float32")[labels]


def training_step(
    ctx: rr.Context, device: str, average: Callable[[rr.Tensor], rr.Tensor]
) -> tuple[Callable[[rr.Tensor, rr.Tensor], rr.Tensor], list[rr.Variable]]:
    """New weights on `device`, and a traced function that updates them and returns the loss before that."""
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

    return ctx.function(step), weights


def compare_with_one_device() -> None:
    data = blobs(np.random.default_rng(0), 64 * REPLICAS)
    with rr.Context(cpus=REPLICAS) as ctx:
        alone, _ = training_step(ctx, "CPU:0", average=lambda x: x)
        batch = [ctx.tensor(array) for array in data]

        replicas = ctx.parallel_device([f"CPU:{index}" for index in range(REPLICAS)])
        together, _ = training_step(ctx, replicas.name, average=lambda x: replicas.all_reduce(x, mean=True))
        shards = [replicas.pack(np.split(array, REPLICAS)) for array in data]

        for step in range(STEPS + 1):
            single, parallel = alone(*batch), replicas.unpack(together(*shards))[0]
            if step % 10 == 0:
                print(f"step {step:2}  one device {single:.6f}  {REPLICAS} replicas {parallel:.6f}")


def train_on_workers(
    cluster: rr.ClusterSpec, folder: str, timeout: float, log: Callable[[str], object] = print
) -> None:
    """A step that fails may have changed only some replicas, so all go back to the last checkpoint."""
    data = blobs(np.random.default_rng(0), 64 * len(cluster.tasks))
    with rr.Context(cluster=cluster, timeout=timeout) as ctx:
        replicas = ctx.parallel_device([cluster.device(number) for number in cluster.tasks])
        train, weights = training_step(ctx, replicas.name, lambda x: replicas.all_reduce(x, mean=True))
        step = ctx.variable(0)
        state = {"step": step, **{f"weights/{index}": weight for index, weight in enumerate(weights)}}
        latest = rr.checkpoint.save(f"{folder}/ckpt-0", state)
        give_up = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                ctx.update_cluster(cluster)  # takes up any worker that has been started again
                rr.checkpoint.restore(latest, state)
                shards = [replicas.pack(np.split(array, replicas.replicas)) for array in data]
                while int(step) < STEPS:
                    loss = replicas.unpack(train(*shards))[0]
                    step.assign_add(1)
                    log(f"step {int(step):2}  loss {loss:.6f}")
                    if int(step) % SAVE_EVERY == 0:
                        latest = rr.checkpoint.save(f"{folder}/ckpt-{int(step)}", state)
                        give_up = time.monotonic() + PATIENCE_SECONDS
                trained = b"".join(
                    part.numpy().tobytes() for each in weights for part in replicas.unpack(each)
                )
                break
            except (rr.UnavailableError, rr.DeadlineExceededError) as error:
                if time.monotonic() > give_up:
                    raise
                log(f"{error.code.name}: {error}")
                time.sleep(timeout / 10)
    log(f"the weights have the SHA-256 {hashlib.sha256(trained).hexdigest()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workers", nargs="+", metavar="HOST:PORT")
    parser.add_argument("--checkpoints", metavar="FOLDER_OR_URL")
    parser.add_argument("--timeout", type=float, default=10, metavar="SECONDS")
    options, secret = parser.parse_args(), os.environ.get("REFERENCE_RUNTIME_SECRET")
    if not options.workers:
        compare_with_one_device()
    elif options.checkpoints and secret:
        train_on_workers(rr.ClusterSpec(options.workers, secret=secret), options.checkpoints, options.timeout)
    else:
        parser.error("--workers needs --checkpoints, and the secret in REFERENCE_RUNTIME_SECRET")


if __name__ == "__main__":
    main()
