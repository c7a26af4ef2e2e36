"""Checkpoints of variables that live on workers."""

import numpy as np

from tensorproof import Code, Severity
from tensorproof.checks import expect
from tensorproof.gcs import AppliedThenFailed, CutBody, Disconnect, Status
from tensorproof_suite.runtime._support.cases import SYNC, cases, runs
from tensorproof_suite.runtime._support.data import sample
from tensorproof_suite.runtime._support.dtypes import f32, i32
from tensorproof_suite.runtime._support.optional.cluster import W0, W1, W2, ClusterClause
from tensorproof_suite.runtime._support.optional.relay import Direction
from tensorproof_suite.runtime.checkpoints._bundles import Bundle
from tensorproof_suite.runtime.checkpoints._checkpoints import Bucket, Folder, Model, zeros_like

TENSORS = {"a": sample((2, 3)), "b": sample((5,), seed=1), "step": i32(7)}
DEVICES = {"a": W0, "b": W1}

CKP_50 = ClusterClause(
    "CKP-50",
    """Variables on several workers and on the client save as one checkpoint. A tensor restores to a variable
    on any of them, whichever shard has it.""",
)


@CKP_50
def test_saving_from_workers(cluster):
    runtime = cluster.join([0, 1])
    folder = Folder(runtime)
    Model.holding(runtime, TENSORS, DEVICES).save(folder / "ckpt")

    folder.expect_saved(TENSORS)


@CKP_50
def test_restoring_to_workers(cluster):
    runtime = cluster.join([0, 1])
    model = Model.unassigned(runtime, TENSORS, {"a": W1, "step": W0})
    model.restore(Folder(runtime).store(Bundle.of(TENSORS, shards=2)))

    model.expect(TENSORS)


CKP_51 = ClusterClause(
    "CKP-51", "A worker writes and reads its variables itself: their values do not pass through the client."
)


@CKP_51
def test_values_bypass_the_client(cluster):
    relay, tensors = cluster.relay(0), {"w": sample((1 << 18,))}
    runtime = cluster.join([0])
    folder, model = Folder(runtime), Model.unassigned(runtime, tensors, {"w": W0})
    model.restore(folder.store(Bundle.of(tensors), "ckpt-1"))
    model.save(folder / "ckpt-2")

    carried, limit = sum(map(relay.carried, Direction)), tensors["w"].nbytes // 4
    expect(
        carried < limit,
        expected=f"under {limit:,} bytes between the client and the worker",
        got=carried,
        severity=Severity.MINOR,
    )
    folder.expect_saved(tensors, "ckpt-2")


CKP_52 = ClusterClause(
    "CKP-52", "A restore that fails for a tensor of one worker changes no variable on any."
)


@CKP_52
@cases("name", {"first_worker": "a", "second_worker": "b"})
def test_failed_restore_on_a_worker(cluster, name):
    runtime, bundle = cluster.join([0, 1]), Bundle.of(TENSORS)
    bundle.data[0][bundle.spans[name][0]] ^= 1
    model = Model.holding(runtime, zeros_like(TENSORS), DEVICES)
    with runtime.refusal(Code.DATA_LOSS):
        model.restore(Folder(runtime).store(bundle))

    model.expect(zeros_like(TENSORS))


CKP_53 = ClusterClause(
    "CKP-53",
    "Saving a variable whose worker has died is UNAVAILABLE, and the latest checkpoint stays as it was.",
)


@CKP_53
@cases("name", {"new_prefix": "ckpt-2", "same_prefix": "ckpt-1"})
def test_saving_from_a_dead_worker(cluster, name):
    runtime = cluster.join([0, 2])
    folder, model = Folder(runtime), Model.holding(runtime, TENSORS, {"a": W0, "b": W2})
    model.save(folder / "ckpt-1")
    model.assign(zeros_like(TENSORS))
    runtime.optional("barrier")
    cluster.kill(2)

    with runtime.refusal(Code.UNAVAILABLE):
        model.save(folder / name)
    folder.expect_saved(TENSORS)


CKP_54 = ClusterClause(
    "CKP-54",
    """Training on two workers survives the loss of one. It saves to a bucket that keeps failing; a worker is
    killed and replaced; it restores, and ends with the weights of an undisturbed run, bit for bit.""",
    modes=[SYNC],
)

STEPS, SAVED_AT, KILLED_AT = 9, (3, 6), 8
INITIAL = {
    "first": sample((4, 5), seed=1) / 8,
    "first/velocity": np.zeros((4, 5), np.float32),
    "second": sample((5, 2), seed=2) / 8,
    "second/velocity": np.zeros((5, 2), np.float32),
    "step": i32(0),
}
LAYOUT = {"first": W0, "first/velocity": W0, "second": W1, "second/velocity": W1}


def train(model, until):
    """A linear network with a layer on each worker, by descent with momentum. Each step has its own batch."""
    runtime, variables = model.runtime, model.variables

    def product(x, y, device, **attrs):
        return runtime.run("MatMul", [x, y], attrs, device=device)

    for step in range(int(runtime.download(variables["step"].read())), until):
        batch, targets = sample((6, 4), seed=100 + step), sample((6, 2), seed=200 + step)
        hidden, second = product(batch, variables["first"].read(), W0), variables["second"].read()
        error = runtime.run("Sub", [product(hidden, second, W1), targets], device=W1)
        gradients = {
            "first": product(batch, product(error, second, W1, transpose_b=True), W0, transpose_a=True),
            "second": product(hidden, error, W1, transpose_a=True),
        }
        for name, gradient in gradients.items():
            velocity = variables[f"{name}/velocity"].handle
            variables[name].update("ResourceApplyMomentum", velocity, f32(0.001), gradient, f32(0.9))
        variables["step"].update("AssignAddVariableOp", i32(1))


@CKP_54
@runs("ResourceApplyMomentum", "Sub")
def test_training_through_a_failure(cluster):
    runtime = cluster.join([0, 1])
    bucket, model = Bucket(runtime), Model.holding(runtime, INITIAL, LAYOUT)
    train(model, STEPS)
    undisturbed = model.values()
    for name, values in undisturbed.items():
        moved = np.isfinite(values).all() and (values != INITIAL[name]).all()
        expect(
            moved,
            expected=f"training to give {name!r} new, finite values",
            got=values,
            severity=Severity.CRITICAL,
        )

    model.assign(INITIAL)
    inject = bucket.server.inject
    rules = [
        inject(Status(503), name="*.data-*", times=2),
        inject(AppliedThenFailed(), name="*.index", times=1),
        inject(Disconnect(), name="*/checkpoint", times=1),
    ]
    for step in SAVED_AT:
        train(model, step)
        model.save(bucket / f"ckpt-{step}")
    train(model, KILLED_AT)
    cluster.kill(1)
    with runtime.refusal(Code.UNAVAILABLE):
        train(model, STEPS)
        model.values()

    cluster.restart(1)
    cluster.update(runtime, [0, 1])
    for name in "second", "second/velocity":
        model.declare(name, INITIAL[name], W1)
    rules.append(inject(CutBody(), operation="read", name="*.data-*", times=2))
    model.restore(bucket.location)
    model.variables["step"].expect(i32(SAVED_AT[-1]))
    train(model, STEPS)

    model.expect(undisturbed)
    expect(all(rule.hits for rule in rules), expected="every fault to strike", got=[r.hits for r in rules])
