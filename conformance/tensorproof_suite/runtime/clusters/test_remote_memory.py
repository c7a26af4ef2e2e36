"""What a worker frees, and when."""

from tensorproof_suite.runtime._support.cases import SYNC, each, only, runs
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime._support.optional.cluster import W1, W2, ClusterClause
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime.clusters._client_process import ClientProcess
from tensorproof_suite.runtime.clusters._remote import WorkerMemory, barrier, bulk, each_isolation, eventually

CLU_21 = ClusterClause(
    "CLU-21",
    """A worker holds a tensor while a handle to it lives, and has freed it by the barrier after the release.
    That goes for outputs, copies, mirrors and the values of destroyed variables too.""",
)


@CLU_21
@each("origin", ["upload", "chain", "function", "copy"])
def test_release_frees(cluster, origin):
    memory, runtime = WorkerMemory(cluster, 1), cluster.join()
    x = runtime.upload(bulk(), W2 if origin == "copy" else W1)
    steps = {
        "upload": [],
        "chain": [lambda: runtime.run("Neg", [x], device=W1)] * 4,
        "function": [lambda: runtime.run(negate_twice(runtime), [x], device=W1)],
        "copy": [lambda: runtime.copy_to(x, W1)],
    }
    for step in steps[origin]:
        source, x = x, step()
        runtime.release(source)
    barrier(runtime)
    memory.expect_at_least(1)
    memory.expect_at_most(1)
    runtime.expect(x, bulk())
    runtime.release(x)
    barrier(runtime)
    memory.expect_at_most(0)


def negate_twice(runtime):
    body = Body()
    return body.returning(body.op("Neg", body.op("Neg", body.parameter(bulk().dtype, bulk().shape)))).add(
        runtime
    )


@CLU_21
def test_mirror_goes_with_its_handle(cluster):
    memory, runtime = WorkerMemory(cluster, 1), cluster.join()
    x = runtime.upload(bulk())
    y = runtime.run("Neg", [x], device=W1)
    barrier(runtime)
    memory.expect_at_least(1)
    runtime.release(x, y)
    barrier(runtime)
    memory.expect_at_most(0)


@CLU_21
@each_isolation
@runs("DestroyResourceOp")
def test_destroyed_variable_is_freed(cluster, isolated):
    memory, runtime = WorkerMemory(cluster, 1), cluster.join(isolate_session_state=isolated)
    variable = holding_bulk(cluster, runtime)
    memory.expect_at_least(1)
    variable.update("DestroyResourceOp")
    barrier(runtime)
    memory.expect_at_most(0)


def holding_bulk(cluster, runtime):
    """A variable on worker 1, and no tensor beside it."""
    variable = cluster.look_up(runtime, W1, dtype=bulk().dtype, shape=bulk().shape)
    value = runtime.upload(bulk(), W1)
    variable.assign(value)
    runtime.release(value)
    barrier(runtime)
    return variable


SES_10A = ClusterClause(
    "SES-10a",
    """Soon after a context closes, a worker has freed its tensors, released or not, and its variables if it
    was isolated. Shared variables stay.""",
)


@SES_10A
@each_isolation
def test_closing_frees(cluster, isolated):
    memory, runtime = WorkerMemory(cluster, 1), cluster.join(isolate_session_state=isolated)
    holding_bulk(cluster, runtime)
    runtime.upload(-bulk(), W1)
    barrier(runtime)
    memory.expect_at_least(2)
    runtime.forget_handles()
    runtime.close()
    expect_left(memory, 0 if isolated else 1)


def expect_left(memory, count):
    eventually(lambda: memory.expect_at_most(count))
    memory.expect_at_least(count)


@ClusterClause(
    "SES-10b",
    """Soon after a client's process is killed, a worker has freed its tensors, and its variables if it was
    isolated. Shared variables stay, and so does all that other clients hold.""",
)
@each_isolation
@only(SYNC)
def test_death_frees(cluster, isolated):
    memory, other = WorkerMemory(cluster, 1), cluster.join(isolate_session_state=isolated)
    kept, client = cluster.variable(other, f32(3), W1, "kept"), ClientProcess(cluster, isolated=isolated)
    client.call("assign", W1, cluster.unique("var"), 1, bulk().shape)
    client.call("upload", W1, 2, bulk().shape)
    memory.expect_at_least(2)
    client.kill()
    expect_left(memory, 0 if isolated else 1)
    kept.expect(f32(3))
