"""Train on two workers, save to a bucket that keeps failing, lose a worker, and resume.

Each worker holds one layer of a small network, and writes and reads that layer's shard itself. The bucket is
the local GCS server. The run ends with the weights of an undisturbed one, bit for bit.

Run: python examples/resume_from_a_checkpoint.py
"""

import os

import numpy as np

import reference_runtime as rr
from tensorproof.gcs import (
    GCSFS_ENVIRONMENT,
    AppliedThenFailed,
    CutBody,
    Disconnect,
    FlipBit,
    GcsServer,
    Status,
)

STEPS, SAVE_EVERY, KILL_AT = 60, 20, 47
FOLDER = "gs://bucket/run"
SHAPES = {"hidden": (8, 16), "output": (16, 1)}

Model = dict[str, rr.Variable]


def declare(ctx: rr.Context, cluster: rr.Cluster) -> Model:
    """Handles only: a worker that has survived keeps its values, and a new one has none."""
    model = {"step": ctx.variable_handle("step", "int64")}
    for worker, (layer, shape) in enumerate(SHAPES.items()):
        for name in layer, f"{layer}/velocity":
            model[name] = ctx.variable_handle(name, "float64", shape, cluster.device(worker))
    return model


def initialise(model: Model) -> None:
    random = np.random.default_rng(0)
    model["step"].assign(0)
    for layer, shape in SHAPES.items():
        model[layer].assign(random.normal(0, 0.3, shape))
        model[f"{layer}/velocity"].assign(np.zeros(shape))


def take_step(ctx: rr.Context, model: Model, step: int) -> float:
    """The batch follows from the step, so the checkpoint has all the state that there is."""
    first, second = model["hidden"], model["output"]
    points = np.random.default_rng(step).normal(size=(64, 8))
    batch = ctx.tensor(points, first.device)
    hidden = rr.ops.tanh(batch @ first)
    received = hidden.to(second.device)
    error = received @ second - np.tanh(points[:, :1] - points[:, 1:2])
    back = (error @ second.T).to(first.device) * (1 - hidden * hidden)
    for layer, gradient in ("hidden", batch.T @ back), ("output", received.T @ error):
        rr.ops.resource_apply_momentum(model[layer], model[f"{layer}/velocity"], 0.001, gradient, 0.9)
    model["step"].assign_add(1)
    return float(np.mean(error.numpy() ** 2))


def train(cluster: rr.Cluster, server: GcsServer | None = None) -> dict[str, bytes]:
    """Without a server, nothing is saved and nothing goes wrong."""
    with rr.Context(cluster=cluster, isolate_session_state=True) as ctx:
        model, doomed = declare(ctx, cluster), server is not None
        initialise(model)
        while (step := int(model["step"].numpy())) < STEPS:
            if doomed and step == KILL_AT:
                cluster.kill(1)
                doomed = False
            try:
                loss, done = take_step(ctx, model, step), step + 1
                if server and done % SAVE_EVERY == 0:
                    print("saved", rr.checkpoint.save(f"{FOLDER}/ckpt-{done}", model, server.storage_options))
            except rr.UnavailableError as error:
                if server is None or ctx.check_alive(cluster.task(1)):
                    raise
                print(f"step {step}: {error}")
                cluster.replace(1)
                ctx.update_cluster(cluster)
                model = declare(ctx, cluster)
                print("restored", rr.checkpoint.restore(FOLDER, model, server.storage_options))
        print(f"final loss {loss:.6f}")
        return {name: variable.numpy().tobytes() for name, variable in model.items()}


def main() -> None:
    os.environ.update(GCSFS_ENVIRONMENT)  # Before the workers start: it keeps gcsfs from calling Google.
    with rr.LocalCluster(workers=2) as cluster, GcsServer(buckets=["bucket"]) as server:
        undisturbed = train(cluster)
        faults = [
            server.inject(Status(503), name="*.data-*", times=2),
            server.inject(AppliedThenFailed(), name="*.index", times=1),
            server.inject(Disconnect(), name="*/checkpoint", times=1),
            server.inject(CutBody(), operation="read", name="*.data-00001-*", times=1),
            server.inject(FlipBit(), operation="read", name="*.data-00002-*", times=1),
        ]
        resumed = train(cluster, server)
    print(f"{sum(fault.hits for fault in faults)} faults struck; the same bits: {resumed == undisturbed}")


if __name__ == "__main__":
    main()
