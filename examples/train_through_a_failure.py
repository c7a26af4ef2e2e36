"""Fit a linear model on a cluster, while a worker is killed and replaced.

Worker 0 holds the weights. Each of the others holds a shard of the data, and computes its gradient. A step
changes the weights only once it has every gradient, so one that fails can simply be taken again.
"""

import numpy as np

import reference_runtime as rr

STEPS, RATE = 40, 0.2

random = np.random.default_rng(0)
features = random.normal(size=(512, 8))
labels = features @ random.normal(size=(8, 1))


def load_shard(ctx, device, worker):
    return ctx.tensor(features[worker - 1 :: 2], device), ctx.tensor(labels[worker - 1 :: 2], device)


def train(cluster, kill_at=None):
    with rr.Context(cluster=cluster, isolate_session_state=True) as ctx:
        weights = ctx.variable(np.zeros((8, 1)), "weights", cluster.device(0))
        shards = {worker: load_shard(ctx, cluster.device(worker), worker) for worker in (1, 2)}

        @ctx.function
        def gradient(x, y, w):
            return rr.ops.mat_mul(x, x @ w - y, transpose_a=True) / len(features)

        def take_step():
            parts = [gradient(x, y, weights.read().to(x.device)) for x, y in shards.values()]
            first, second = (part.to(weights.device) for part in parts)
            weights.assign_sub((first + second) * RATE)

        for step in range(STEPS):
            if step == kill_at:
                cluster.kill(2)
            try:
                take_step()
            except rr.UnavailableError as error:
                print(f"step {step}: {error.code.name}, {error}")
                for worker in [each for each in shards if not ctx.check_alive(cluster.task(each))]:
                    cluster.replace(worker)
                    ctx.update_cluster(cluster)
                    shards[worker] = load_shard(ctx, cluster.device(worker), worker)
                take_step()
        print(f"final loss {np.mean((features @ weights.numpy() - labels) ** 2):.6e}")


with rr.LocalCluster(workers=3) as workers:
    train(workers)
    train(workers, kill_at=20)
