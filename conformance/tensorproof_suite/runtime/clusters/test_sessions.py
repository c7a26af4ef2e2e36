"""Several clients of the same workers, with `isolate_session_state` off and on."""

from functools import partial

from tensorproof import Code, Severity
from tensorproof.checks import expect_equal, expect_status
from tensorproof_suite.runtime._support.cases import SYNC, cases, each, only, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared, sample
from tensorproof_suite.runtime._support.dtypes import f32
from tensorproof_suite.runtime._support.optional.cluster import W1, W2, ClusterClause
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.threads import together
from tensorproof_suite.runtime.clusters._client_process import ClientProcess
from tensorproof_suite.runtime.clusters._remote import (
    DeviceState,
    barrier,
    each_address,
    each_isolation,
    expect_absent,
    expect_working,
)


def publish(cluster, runtime, on, value=1.2, name="var"):
    variable = cluster.variable(runtime, f32(value), on, name)
    barrier(runtime)
    return variable


SES_01 = ClusterClause(
    "SES-01",
    """Clients that are not isolated share a worker's variables by name: after one's barrier the others see
    its change, whenever they joined and whatever process they are in.""",
)


@SES_01
@each("joined", ["before", "after"])
def test_variable_is_shared(cluster, joined):
    first, second = cluster.join(), cluster.join() if joined == "before" else None
    mine = publish(cluster, first, W1)
    second = second or cluster.join()
    theirs = cluster.look_up(second, W1)
    theirs.expect(f32(1.2))
    expect_absent(cluster.look_up(second, W2))
    theirs.assign(f32(7))
    barrier(second)
    mine.expect(f32(7))


@SES_01
@only(SYNC)
def test_variable_is_shared_with_another_process(cluster):
    mine, other = publish(cluster, cluster.join(), W1, 1.5), ClientProcess(cluster)
    expect_equal(other.call("read", W1, cluster.unique("var")), 1.5, severity=Severity.CRITICAL)
    other.call("assign", W1, cluster.unique("var"), 7, ())
    mine.expect(f32(7))


SES_02 = ClusterClause(
    "SES-02", "A shared variable survives the replacement of another worker, for every client that updates."
)


@SES_02
@each_address
def test_sharing_survives_replacement(cluster, same_address):
    first, second = cluster.join(), cluster.join()
    mine = publish(cluster, first, W2)
    cluster.restart(1, same_address)
    cluster.update(first)
    cluster.update(second)
    cluster.look_up(second, W2).expect(f32(1.2))
    mine.expect(f32(1.2))


@SES_02
@only(SYNC)
def test_sharing_with_another_process_survives_replacement(cluster):
    runtime, other = cluster.join(), ClientProcess(cluster)
    publish(cluster, runtime, W2, 1.5)
    cluster.restart(1)
    cluster.update(runtime)
    other.update()
    expect_equal(other.call("read", W2, cluster.unique("var")), 1.5, severity=Severity.CRITICAL)


@ClusterClause("SES-03", "SES-02 holds with a timeout of 300 s on each set_cluster and update_cluster.")
def test_sharing_survives_replacement_with_timeouts(cluster):
    first, second = clients = cluster.context(), cluster.context()
    for client in clients:
        client.optional("set_cluster", cluster.definition(), 300.0)
    publish(cluster, first, W2)
    cluster.restart(1)
    for client in clients:
        client.optional("update_cluster", cluster.definition(), 300.0)
    cluster.look_up(second, W2).expect(f32(1.2))


@ClusterClause(
    "SES-04",
    """A shared variable is lost with its worker: to read it by name on the new one is FAILED_PRECONDITION.
    Once it is assigned again, it is shared again.""",
)
@each_address
def test_variable_is_lost_with_its_worker(cluster, same_address):
    first, second = clients = cluster.join(), cluster.join()
    publish(cluster, first, W1)
    cluster.look_up(second, W1).expect(f32(1.2))
    cluster.restart(1, same_address)
    for client in clients:
        cluster.update(client)
        expect_absent(cluster.look_up(client, W1))
    publish(cluster, second, W1, 7)
    cluster.look_up(first, W1).expect(f32(7))


@ClusterClause(
    "SES-05", "A client of the whole cluster sees the variable of one that knows a single worker of it."
)
def test_narrow_client_shares_with_wide(cluster):
    narrow = cluster.join([1])
    narrow.release(publish(cluster, narrow, W1).handle)
    barrier(narrow)
    cluster.look_up(cluster.join(), W1).expect(f32(1.2))


@ClusterClause(
    "SES-06",
    "A client with another name, which knows a single worker, sees the variable of one that knows them all.",
)
def test_wide_client_shares_with_narrow(cluster):
    publish(cluster, cluster.join(), W1)
    narrow = cluster.context()
    cluster.set(narrow, [1], client_job="client", client_task=1)
    cluster.look_up(narrow, W1).expect(f32(1.2))


SES_07 = ClusterClause(
    "SES-07",
    """An isolated client sees only its own variables, and no other client sees them: reading a name that only
    others have assigned is FAILED_PRECONDITION. That stays so when another worker is replaced.""",
)
each_other = cases("other_isolated", {"other_shared": False, "other_isolated": True})


@SES_07
@each_other
def test_isolated_variables(cluster, other_isolated):
    other, lone = cluster.join(isolate_session_state=other_isolated), cluster.join(isolate_session_state=True)
    publish(cluster, other, W2)
    expect_absent(cluster.look_up(lone, W2))
    publish(cluster, lone, W2, 7)
    publish(cluster, lone, W2, 8, "private")
    for replaced in False, True:
        if replaced:
            cluster.restart(1)
            cluster.update(other)
            cluster.update(lone)
        cluster.look_up(lone, W2).expect(f32(7))
        cluster.look_up(other, W2).expect(f32(1.2))
        expect_absent(cluster.look_up(other, W2, "private"))


@SES_07
@each_other
@runs("DestroyResourceOp")
def test_destroying_touches_only_its_own(cluster, other_isolated):
    theirs = publish(cluster, cluster.join(isolate_session_state=other_isolated), W1)
    lone = cluster.join(isolate_session_state=True)
    publish(cluster, lone, W1, 7).update("DestroyResourceOp")
    barrier(lone)
    lone.close()
    theirs.expect(f32(1.2))


@SES_07
@only(SYNC)
def test_isolated_in_another_process(cluster):
    mine = publish(cluster, cluster.join(isolate_session_state=True), W1)
    other = ClientProcess(cluster, isolated=True)
    other.call("assign", W1, cluster.unique("private"), 7, ())
    with expect_status(Code.FAILED_PRECONDITION):
        other.call("read", W1, cluster.unique("var"))
    expect_absent(cluster.look_up(mine.runtime, W1, "private"))


SES_09 = ClusterClause(
    "SES-09", "A shared variable outlives its creator's handle, context and process, even a killed one."
)


@SES_09
def test_variable_outlives_context(cluster):
    creator = cluster.join()
    creator.release(publish(cluster, creator, W1).handle)
    creator.close()
    cluster.look_up(cluster.join(), W1).expect(f32(1.2))


@SES_09
@only(SYNC)
def test_variable_outlives_process(cluster):
    creator = ClientProcess(cluster)
    creator.call("assign", W1, cluster.unique("var"), 1.2, ())
    creator.kill()
    cluster.look_up(cluster.join(), W1).expect(f32(1.2))


@ClusterClause(
    "SES-11",
    """Isolated clients may use one name for variables of different shapes, at once or one after the other. A
    later client finds nothing of one that has closed.""",
)
@each("first_client", ["open", "closed"])
def test_one_name_two_shapes(cluster, first_client):
    first = cluster.join(isolate_session_state=True)
    small = cluster.variable(first, sample((100,)), W1)
    barrier(first)
    if first_client == "closed":
        first.close()
    second = cluster.join(isolate_session_state=True)
    expect_absent(cluster.look_up(second, W1, shape=(200,)))
    cluster.variable(second, sample((200,)), W1).expect(sample((200,)))
    if first_client == "open":
        small.expect(sample((100,)))


SES_12 = ClusterClause("SES-12", "No update is lost when several clients add to a shared variable at once.")


def count(cluster, runtime, times):
    counter, one = cluster.look_up(runtime, W1), runtime.upload(f32(1), W1)
    for _ in range(times):
        counter.update("AssignAddVariableOp", one)
    barrier(runtime)


@SES_12
def test_clients_count_together(cluster):
    clients = [cluster.join() for _ in range(3)]
    counter = publish(cluster, clients[0], W1, 0)
    together(clients[0], *(partial(count, cluster, client, 30) for client in clients))
    counter.expect(f32(90))


@SES_12
@only(SYNC)
def test_processes_count_together(cluster):
    runtime, other = cluster.join(), ClientProcess(cluster)
    counter = publish(cluster, runtime, W1, 0)
    other.begin("count", W1, cluster.unique("var"), 100)
    count(cluster, runtime, 100)
    other.answer()
    counter.expect(f32(200))


SES_13 = ClusterClause(
    "SES-13",
    """Isolated or not, clients of one worker have their own tensors and their own functions, and one's end
    takes nothing from another.""",
)


@SES_13
@each_isolation
def test_tensors_are_apart(cluster, isolated):
    first, second = (cluster.join(isolate_session_state=isolated) for _ in range(2))
    mine, theirs = DeviceState(cluster, first, W1, 1, "mine"), DeviceState(cluster, second, W1, 2, "theirs")
    mine.expect_intact()
    first.close()
    theirs.expect_intact()
    expect_working(second, W1)


@SES_13
@each_isolation
def test_functions_are_apart(cluster, isolated):
    results = {"MatMul": matrix_squared(), "AddV2": 2 * matrix()}
    clients = {op: cluster.join(isolate_session_state=isolated) for op in results}
    for op, client in clients.items():
        Body.binary(op).add(client)
    for op, client in [*clients.items()] * 2:
        client.check("f", [matrix()], results[op], device=W1)
