"""Saving and restoring beside other threads and other clients."""

import contextlib
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import reference_runtime as rr
from reference_runtime._execution import steps
from reference_runtime.checkpoint._saving import groups, in_process, joint_lock
from reference_runtime.checkpoint._writing import staging
from test_support.processes import run_python
from test_support.waiting import DEADLINE, eventually

save, restore = rr.checkpoint.save, rr.checkpoint.restore


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as threads:
        yield threads


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "m"


@pytest.fixture
def join(cluster):
    contexts = []
    yield lambda **options: contexts.append(rr.Context(2, gpus=0, cluster=cluster, **options)) or contexts[-1]
    for ctx in contexts:
        ctx.close()


def counters(ctx, cluster):
    devices = {"a": cluster.device(0), "b": cluster.device(1), "c": None}
    return {key: ctx.variable(0, uuid.uuid4().hex, device) for key, device in devices.items()}


def shared(ctx, variables):
    return {k: ctx.variable_handle(v.name, v.dtype, (), v.device) for k, v in variables.items() if k != "c"}


def stored(prefix):
    return [int(value) for value in rr.checkpoint.open(prefix).values()]


class LastGroup:
    """Keeps the client from locking its own variables, once every worker has locked theirs."""

    def __init__(self, monkeypatch):
        self.reached, self.proceed, self.error = threading.Event(), threading.Event(), None
        monkeypatch.setattr(
            in_process,
            "locked_together",
            lambda position, device, locks: joint_lock.locked_together(position, device, self.late(locks)),
        )

    @contextlib.contextmanager
    def late(self, locks):
        self.reached.set()
        assert self.proceed.wait(DEADLINE)
        if self.error:
            raise self.error
        with locks:
            yield

    def wait(self):
        assert self.reached.wait(DEADLINE)


@pytest.fixture
def last(monkeypatch):
    group = LastGroup(monkeypatch)
    yield group
    group.proceed.set()


def assert_waits(future):
    with pytest.raises(TimeoutError):
        future.result(0.1)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_save_is_between_two_ops_of_another_thread(join, cluster, prefix, pool, last, asynchronous):
    ctx = join(asynchronous=asynchronous)
    variables = counters(ctx, cluster)
    saving = pool.submit(save, prefix, variables)
    last.wait()
    training = pool.submit(lambda: [variable.assign_add(1) for variable in variables.values()])
    eventually(lambda: ctx._state.steps._waiting)
    last.proceed.set()
    saving.result(DEADLINE)
    training.result(DEADLINE)

    assert stored(prefix) == [0, 0, 0]
    assert [int(variable) for variable in variables.values()] == [1, 1, 1]


def test_updates_still_on_their_way_to_a_worker_are_in_the_checkpoint(join, cluster, prefix, pool):
    ctx = join(asynchronous=True)
    variables = counters(ctx, cluster)
    theirs = shared(join(), variables)["b"]
    ctx.sync()
    cluster.freeze(0)
    try:
        pool.submit(lambda: [variable.assign_add(1) for variable in variables.values()]).result(DEADLINE)
        saving = pool.submit(save, prefix, variables)
        eventually(lambda: ctx._state.steps._pauser)
        theirs.assign_add(1)  # Nothing is locked while a worker is behind.
    finally:
        cluster.thaw(0)
    saving.result(DEADLINE)

    assert stored(prefix) == [1, 2, 1]


@pytest.mark.parametrize("key", ["a", "b"])
def test_another_clients_update_waits_for_the_snapshot(join, cluster, prefix, pool, last, key):
    variables = counters(join(), cluster)
    theirs = shared(join(), variables)[key]
    saving = pool.submit(save, prefix, variables)
    last.wait()
    assert_waits(update := pool.submit(theirs.assign_add, 1))
    last.proceed.set()
    saving.result(DEADLINE)
    update.result(DEADLINE)

    assert (stored(prefix), int(theirs)) == ([0, 0, 0], 1)


def test_another_clients_read_and_update_come_after_a_restore(join, cluster, prefix, pool, last):
    variables = counters(join(), cluster)
    reader, writer = shared(join(), variables)["a"], shared(join(), variables)["b"]
    restoring = pool.submit(restore, rr.checkpoint.write(prefix, dict.fromkeys("abc", 10)), variables)
    last.wait()
    assert_waits(read := pool.submit(int, reader))
    assert_waits(update := pool.submit(writer.assign_add, 1))
    last.proceed.set()
    restoring.result(DEADLINE)
    update.result(DEADLINE)

    assert read.result(DEADLINE) == 10
    assert [int(variable) for variable in variables.values()] == [10, 11, 10]


def test_a_misfit_on_the_last_group_stops_a_restore_on_all(join, cluster, prefix, pool, last):
    variables = counters(join(), cluster)
    restoring = pool.submit(restore, rr.checkpoint.write(prefix, dict.fromkeys("abc", 10)), variables)
    last.wait()
    variables["c"].assign([1, 2], validate_shape=False)
    last.proceed.set()

    with pytest.raises(rr.InvalidArgumentError, match="'c': it has shape"):
        restoring.result(DEADLINE)
    assert [int(variables[key]) for key in "ab"] == [0, 0]


def test_clients_lock_in_one_order_whatever_they_call_the_workers(join, cluster, tmp_path, monkeypatch):
    spec, order, snapshot = cluster.spec(), {}, groups.WorkerGroup.snapshot

    def note(self, position):
        order.setdefault(position.key, {})[position.number] = self.names
        snapshot(self, position)

    monkeypatch.setattr(groups.WorkerGroup, "snapshot", note)
    variables = counters(join(), cluster)
    swapped = rr.ClusterSpec([cluster.address(1), cluster.address(0)], secret=spec.secret)
    with rr.Context(gpus=0, cluster=swapped) as other:
        theirs = {
            key: other.variable_handle(variables[key].name, "int64", (), cluster.device(number))
            for number, key in enumerate("ba")
        }
        save(tmp_path / "ours", variables)
        save(tmp_path / "theirs", theirs)

    ours, theirs = order.values()
    assert ours == theirs


@pytest.mark.parametrize("failure", ["error", "connection", "worker"])
def test_no_variable_stays_locked_after_a_failure(join, cluster, prefix, pool, last, failure):
    ctx = join()
    variables = counters(ctx, cluster)
    theirs = shared(join(), variables)["a"]
    saving = pool.submit(save, prefix, variables)
    last.wait()
    try:
        if failure == "error":
            last.error = rr.InternalError("planted")
            last.proceed.set()
        elif failure == "connection":  # As when the client is killed.
            variables["a"].handle._spec.device.task.connection.end(rr.UnavailableError("cut"))
        else:
            cluster.kill(1)
        pool.submit(theirs.assign_add, 1).result(joint_lock.MAX_LOCK_SECONDS / 2)
        last.proceed.set()
        with pytest.raises(rr.Error):
            saving.result(DEADLINE)
    finally:
        if failure == "worker":
            cluster.replace(1)

    assert not list(prefix.parent.iterdir())


def test_a_group_unlocks_when_the_others_never_lock(ctx, monkeypatch):
    monkeypatch.setattr(joint_lock, "MAX_LOCK_SECONDS", 0.01)
    lock, device = threading.Lock(), ctx.tensor(0)._spec.device
    with (
        pytest.raises(rr.DeadlineExceededError, match=r"within 0\.01 s"),
        joint_lock.locked_together(joint_lock.lock_positions(2)[0], device, lock),
    ):
        pytest.fail("the other group never came")
    assert not lock.locked()


class Stop:
    """A user's op at which a step stands still, on CPU:1."""

    def __init__(self, ctx):
        self.reached, self.proceed = threading.Event(), threading.Event()
        ctx.register_op("Stop", self.kernel, inputs={}, outputs={})

    def kernel(self, call):
        if call.device.endswith("CPU:1"):
            self.reached.set()
            assert self.proceed.wait(DEADLINE)


@pytest.mark.parametrize("action", [save, restore])
@pytest.mark.parametrize("parallel", [False, True])
def test_a_function_call_is_wholly_before_or_after(ctx, prefix, pool, action, parallel):
    stop, both = Stop(ctx), ctx.parallel_device(["CPU:0", "CPU:1"])
    device = both.name if parallel else "CPU:1"
    a, b = (ctx.variable(both.pack([0, 0]) if parallel else 0, device=device) for _ in "ab")

    @ctx.function
    def step():
        a.assign_add(1)
        ctx.execute("Stop", device=device)
        b.assign_add(1)

    rr.checkpoint.write(prefix, {"a": 10, "b": 10})
    training = pool.submit(step)
    assert stop.reached.wait(DEADLINE)
    acting = pool.submit(action, prefix, {"a": a, "b": b})
    eventually(lambda: ctx._state.steps._pauser)
    stop.proceed.set()
    training.result(DEADLINE)
    acting.result(DEADLINE)

    assert set(stored(save(prefix, {"a": a, "b": b}) if action is restore else prefix)) == {
        10 if action is restore else 1
    }


def test_the_replicas_of_a_parallel_op_are_all_in_or_all_out(ctx, prefix, pool):
    stop, both = Stop(ctx), ctx.parallel_device(["CPU:0", "CPU:1"])
    w, first_done = ctx.variable(both.pack([0, 0])), threading.Event()

    def increment(call, resource):
        stop.kernel(call)
        with call.lock(resource) as (variable,):
            variable.value = variable.value + 1
        first_done.set()

    ctx.register_op("Increment", increment, inputs={"resource": "resource"}, outputs={})
    training = pool.submit(ctx.execute, "Increment", [w])
    assert first_done.wait(DEADLINE)
    saving = pool.submit(save, prefix, {"w": w})
    eventually(lambda: ctx._state.steps._pauser)
    stop.proceed.set()
    training.result(DEADLINE)

    assert stored(saving.result(DEADLINE)) == [1, 1]


def test_a_function_that_waits_for_the_saving_thread_does_not_stop_it(ctx, channel, prefix, pool):
    w, gate = ctx.variable(0.0), channel(ctx)
    training = pool.submit(ctx.function(lambda: [w.assign_add(1.0), w.assign_add(gate.receive())]))
    eventually(lambda: float(w))
    save(prefix, {"w": w})
    gate.send(2.0)
    training.result(DEADLINE)

    assert (stored(prefix), float(w)) == ([1], 3)


def test_a_step_that_waits_for_one_that_was_held_back(ctx, prefix, pool, monkeypatch):
    monkeypatch.setattr(steps, "_FIRST_TRY", 0.05)
    stop, w = Stop(ctx), ctx.variable(0)
    first = pool.submit(ctx.function(lambda: [w.assign_add(1), *ctx.execute("Stop", device="CPU:1")]))
    assert stop.reached.wait(DEADLINE)
    saving = pool.submit(save, prefix, {"w": w})
    eventually(lambda: ctx._state.steps._pauser)
    ctx.function(lambda: w.assign_add(1))()
    stop.proceed.set()
    first.result(DEADLINE)

    assert stored(saving.result(DEADLINE)) == [2]


def test_a_step_that_never_ends_fails_the_save_and_stops_nothing_else(ctx, prefix, pool):
    stop, w = Stop(ctx), ctx.variable(0)
    ctx._state.steps._stall_timeout = 0.01
    stuck = pool.submit(ctx.function(lambda: [w.assign_add(1), *ctx.execute("Stop", device="CPU:1")]))
    assert stop.reached.wait(DEADLINE)
    with pytest.raises(rr.DeadlineExceededError, match="another thread's function"):
        save(prefix, {"w": w})
    ctx.function(lambda: w.assign_add(1))()
    stop.proceed.set()
    stuck.result(DEADLINE)

    assert (int(w), list(prefix.parent.iterdir())) == (2, [])


def hook(ctx, action):
    """An op on the first CPU that does the action."""
    ctx.register_op("Hook", lambda call: action() and None, inputs={}, outputs={})
    return lambda: ctx.execute("Hook", [], device="CPU:0")


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_a_function_on_a_parallel_device_and_another_is_saved_whole(prefix, pool, asynchronous, order):
    halfway, proceed = threading.Event(), threading.Event()
    with rr.Context(2, gpus=0, asynchronous=asynchronous) as ctx:
        parallel = ctx.parallel_device(["CPU:0", "CPU:1"])
        variables = {"n": ctx.variable(0), "w": ctx.variable(0, device=parallel.name)}
        first, second = [*variables.values()][::order]
        pause = hook(ctx, lambda: (halfway.set(), proceed.wait(DEADLINE)))
        step = ctx.function(lambda: (first.assign_add(1), pause(), second.assign_add(1))[:0])
        training = pool.submit(step)
        assert halfway.wait(DEADLINE)
        saving = pool.submit(save, prefix, variables)
        eventually(lambda: ctx._state.steps._pauser or saving.done())
        proceed.set()
        saving.result(DEADLINE), training.result(DEADLINE)

    assert stored(prefix) == [1, 1, 1]


def test_a_save_that_interrupts_its_own_threads_function_is_refused(prefix):
    with rr.Context(gpus=0) as ctx:
        a, b = ctx.variable(0, "a"), ctx.variable(0, "b")
        handler = hook(ctx, lambda: save(prefix, [a, b]))
        step = ctx.function(lambda: (a.assign_add(1), handler(), b.assign_add(1))[:0])

        with pytest.raises(rr.FailedPreconditionError, match="signal handler"):
            step()
    assert not list(prefix.parent.iterdir())


def test_a_write_that_interrupts_its_own_threads_write_is_refused_at_once(prefix, monkeypatch):
    def interrupted(publisher):
        monkeypatch.undo()
        with pytest.raises(rr.AbortedError, match="signal handler"):
            rr.checkpoint.write(prefix.with_name("other"), {"a": 2})
        publisher.attempt()

    monkeypatch.setattr(staging._Publisher, "attempt", interrupted)
    rr.checkpoint.write(prefix, {"a": 1})

    assert stored(prefix) == [1]


def test_a_thread_that_outlives_the_main_one_can_save_from_workers_to_a_bucket():
    script = """
import threading, reference_runtime as rr
from tensorproof.gcs import GcsServer

def late():
    threading.main_thread().join()
    for _ in range(2):
        rr.checkpoint.save("gs://bucket/m", variables, server.storage_options)
    print(server.names("bucket"))

server = GcsServer(buckets=["bucket"])
server.start()
server.filesystem().ls("bucket")
cluster = rr.LocalCluster(1)
ctx = rr.Context(gpus=0, cluster=cluster)
variables = [ctx.variable(1, "a"), ctx.variable(2, "b", cluster.device(0))]
threading.Thread(target=late).start()
"""
    run = run_python("-c", script)
    if "new thread at interpreter shutdown" in run.stderr:
        pytest.skip("this Python starts no thread once the main one has ended")

    names = ["checkpoint", "m.data-00000-of-00002", "m.data-00001-of-00002", "m.index"]
    assert run.stdout.strip() == str(names), run.stderr
