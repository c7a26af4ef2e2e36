"""Saves beside other saves, and checkpoints of variables that change on several workers."""

import threading
import time
from functools import partial

from tensorproof import Severity, StatusError, waits
from tensorproof.checks import expect
from tensorproof.gcs import Stall
from tensorproof_suite.runtime._support.cases import SYNC, Clause, cases
from tensorproof_suite.runtime._support.data import sample
from tensorproof_suite.runtime._support.dtypes import f32, i32
from tensorproof_suite.runtime._support.optional.cluster import W0, W1, ClusterClause
from tensorproof_suite.runtime._support.optional.relay import TO_WORKER
from tensorproof_suite.runtime._support.threads import GLANCE_SECONDS, PATIENCE_SECONDS, Background, together
from tensorproof_suite.runtime.checkpoints._bundles import Bundle
from tensorproof_suite.runtime.checkpoints._checkpoints import Bucket, Folder, Model, expect_tensors

ROUNDS = 20
OLD, *NEW = ({"step": i32(number), "w": sample((100,), seed=number)} for number in range(3))
CHANGES = ["upload", "upload_start", "copy", "rewrite", "compose", "move", "delete"]


def succeeds(model, prefix):
    try:
        model.save(prefix)
    except StatusError:
        return False
    return True


def expect_one_whole(place, succeeded, when):
    saved = place.saved("ckpt")
    allowed = NEW if any(succeeded) else [*NEW, OLD]
    wanted = next((tensors for tensors in allowed if tensors["step"] == saved.get("step")), NEW[0])
    expect_tensors(saved, wanted, f"the checkpoint, {when}")
    expect_tensors(place.saved(), wanted, f"the latest checkpoint, {when}")


def store_old(place):
    place.store(Bundle.of(OLD))
    place.make_latest("ckpt")
    return place


CKP_26 = Clause(
    "CKP-26",
    """Two threads that save to one prefix at once leave one whole checkpoint, which is the folder's latest.
    A save may be refused; the old checkpoint stays only if both are.""",
    modes=[SYNC],
    convention=True,
)


@CKP_26
def test_two_saves_at_once(runtime):
    models = [Model.holding(runtime, tensors) for tensors in NEW]

    def race():
        folder, succeeded = store_old(Folder(runtime)), []
        saves = [lambda model=model: succeeded.append(succeeds(model, folder / "ckpt")) for model in models]
        together(runtime, *saves)
        expect_one_whole(folder, succeeded, "after two saves at once")

    for _ in range(ROUNDS):
        race()


CKP_43 = Clause(
    "CKP-43",
    """While any one change of a save is on its way to a bucket, a second save to that prefix may wait, be
    refused or finish. Together they leave one whole checkpoint, which is the folder's latest.""",
    modes=[SYNC],
    convention=True,
)


@CKP_43
def test_a_save_inside_another(runtime):
    bucket = store_old(Bucket(runtime))
    before, prefix = bucket.files(), bucket / "ckpt"
    first, second = (Model.holding(runtime, tensors) for tensors in NEW)
    for _ in range(2):  # The first may have to connect.
        bucket.server.requests.clear()
        began = time.monotonic()
        first.save(prefix)
    long_enough = waits.glance(GLANCE_SECONDS + 3 * (time.monotonic() - began))
    operations = [request.operation for request in bucket.server.requests]
    points = [(kind, number) for kind in CHANGES for number in range(operations.count(kind))]
    expect(points, expected="a save to change the bucket", got=operations)

    for kind, number in points:
        bucket.replace_files(before)
        with bucket.server.inject(Stall(), operation=kind, skip=number, times=1) as rule:
            saves = [Background(runtime, "the first save", partial(succeeds, first, prefix))]
            deadline = time.monotonic() + waits.patience(PATIENCE_SECONDS)
            while not (rule.arrived.is_set() or saves[0].ends_within(0.005)):
                expect(
                    time.monotonic() < deadline,
                    expected="the first save to go on",
                    got="no progress",
                    severity=Severity.CRITICAL,
                )
            saves.append(Background(runtime, "the second save", partial(succeeds, second, prefix)))
            saves[1].ends_within(long_enough)
        succeeded = [save.result() for save in saves]
        expect_one_whole(bucket, succeeded, f"after a second save during {kind} #{number} of the first")


COUNTERS = {"a": f32(0), "b": f32(0), "c": f32(0)}
DEVICES = {"a": W0, "b": W1}


def count(variables):
    """Adds 1 to each in turn. Reading it back shows that the update has been made."""
    for variable in variables:
        variable.update("AssignAddVariableOp", f32(1))
        variable.runtime.download(variable.read())


def expect_one_count_apart(values, what):
    """`values` are in an order in which none is ahead of one before it."""
    holds = values == sorted(values, reverse=True) and values[0] - values[-1] <= 1
    expect(holds, expected=f"{what} as they were at one instant of the counting", got=values)


def while_counting(variables, action):
    done = threading.Event()

    def train():
        while not done.is_set():
            count(variables)

    def act():
        try:
            action()
        finally:
            done.set()

    together(variables[0].runtime, train, act)


def shared_counters(cluster, slow):
    """Two clients' handles. Only the first client's messages to the `slow` worker go through the relay."""
    other, relay = cluster.join([0, 1]), cluster.relay(slow)
    model = Model(cluster.join([0, 1]))
    for name, on in DEVICES.items():
        model.declare(name, f32(0), on, shared_name=cluster.unique(name))
        model.assign({name: f32(0)})
    return model, relay, [cluster.look_up(other, on, name) for name, on in DEVICES.items()]


def expect_restored_at_once(model):
    """The round of counting in which the restore fell has added only to the later variables."""
    expect_one_count_apart(
        [value.item() for value in model.values().values()][::-1], "the values, last first,"
    )


each_slow_worker = cases("slow", {"first_worker_is_slow": 0, "second_worker_is_slow": 1})

CKP_56 = ClusterClause(
    "CKP-56",
    """A checkpoint of variables on the client and on several workers holds the values that they all had at
    one instant, while another thread or another client updates them.""",
    modes=[SYNC],
    convention=True,
)


@CKP_56
def test_saving_beside_a_thread(cluster):
    runtime = cluster.join([0, 1])
    folder, model = Folder(runtime), Model.holding(runtime, COUNTERS, DEVICES)

    def save():
        for _ in range(ROUNDS):
            model.save(folder / "ckpt")
            expect_one_count_apart([value.item() for value in folder.saved().values()], "the saved values")

    while_counting([*model.variables.values()], save)


@CKP_56
@each_slow_worker
def test_saving_beside_another_client(cluster, slow):
    model, relay, theirs = shared_counters(cluster, slow)
    runtime, other, folder = model.runtime, theirs[0].runtime, Folder(model.runtime)
    model.save(folder / "ckpt")

    relay.hold(TO_WORKER)
    saving = Background(runtime, "the save", lambda: model.save(folder / "ckpt"))
    saving.ends_within(waits.glance(4 * GLANCE_SECONDS))
    counting = Background(other, "the other client's updates", lambda: count(theirs * 2))
    counting.ends_within(waits.glance(4 * GLANCE_SECONDS))
    relay.resume()
    saving.result()
    counting.result()

    expect_one_count_apart([value.item() for value in folder.saved().values()], "the saved values")


CKP_57 = ClusterClause(
    "CKP-57",
    """A restore changes variables on the client and on several workers at one instant. The updates of
    another thread or client up to some point are all overwritten, and those after it are all kept.""",
    modes=[SYNC],
    convention=True,
)


@CKP_57
def test_restoring_beside_a_thread(cluster):
    runtime = cluster.join([0, 1])
    model, prefix = Model.holding(runtime, COUNTERS, DEVICES), Folder(runtime).store(Bundle.of(COUNTERS))
    for _ in range(ROUNDS):
        while_counting([*model.variables.values()], lambda: model.restore(prefix))
        expect_restored_at_once(model)


@CKP_57
@each_slow_worker
def test_restoring_beside_another_client(cluster, slow):
    model, relay, theirs = shared_counters(cluster, slow)
    prefix = Folder(model.runtime).store(Bundle.of(COUNTERS))

    def restore_slowly():
        relay.hold(TO_WORKER)
        restoring = Background(model.runtime, "the restore", lambda: model.restore(prefix))
        for _ in range(2 * ROUNDS):
            if not restoring.ends_within(GLANCE_SECONDS):
                relay.hold(TO_WORKER, after=1)
        relay.resume()
        restoring.result()

    while_counting(theirs, restore_slowly)
    expect_restored_at_once(model)
