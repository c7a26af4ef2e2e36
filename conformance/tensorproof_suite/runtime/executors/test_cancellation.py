"""Cancellation managers, and the ops that heed them."""

from functools import partial

from tensorproof import Code
from tensorproof.checks import expect, expect_equal
from tensorproof_suite.runtime._support.cases import ASYNC, SYNC, Clause, each, runs
from tensorproof_suite.runtime._support.data import matrix, matrix_squared
from tensorproof_suite.runtime._support.dtypes import INT32, f32, i32
from tensorproof_suite.runtime._support.optional.executors import Channel, Gate, in_background, new_manager
from tensorproof_suite.runtime._support.optional.functions import Body
from tensorproof_suite.runtime._support.threads import Background, promptly, together
from tensorproof_suite.runtime._support.variables import Variable

EXE_10 = Clause(
    "EXE-10",
    """Cancelling a manager runs, once, each callback that is still registered, and changes no other manager.
    After that it says that it is cancelled, takes no callback, and deregisters none.""",
    modes=[SYNC],
)


@EXE_10
def test_cancel_runs_registered_callbacks(runtime):
    manager, other, ran = new_manager(runtime), new_manager(runtime), []
    tokens = [manager.call("register", partial(ran.append, number)) for number in range(4)]
    other.call("register", partial(ran.append, "other"))
    for token in (tokens[0], tokens[2]):
        expect_equal(manager.call("deregister", token), True)
    expect_equal((manager.call("is_cancelled"), ran), (False, []))
    for _ in range(2):
        manager.call("cancel")
        expect_equal(sorted(ran, key=str), [1, 3], call="the callbacks that ran")
        expect_equal((manager.call("is_cancelled"), other.call("is_cancelled")), (True, False))


@EXE_10
def test_each_registration_counts(runtime):
    manager, ran = new_manager(runtime), []
    callback = partial(ran.append, "ran")
    tokens = [manager.call("register", callback) for _ in range(3)]
    manager.call("deregister", tokens[1])
    manager.call("cancel")
    expect_equal(ran, ["ran"] * 2, call="a callback that was registered thrice and deregistered once")


@EXE_10
def test_too_late(runtime):
    manager, ran = new_manager(runtime), []
    token = manager.call("register", partial(ran.append, "early"))
    manager.call("cancel")
    expect_equal(manager.call("deregister", token), False)
    expect_equal(manager.call("register", partial(ran.append, "late")), None)
    manager.call("cancel")
    expect_equal(ran, ["early"], call="the callbacks that ran")


@EXE_10
def test_cancelling_while_registering(runtime):
    manager, ran, accepted = new_manager(runtime), [], []

    def register(numbers):
        for number in numbers:
            if manager.call("register", partial(ran.append, number)) is not None:
                accepted.append(number)

    def register_and_cancel():
        register(range(-50, 0))
        manager.call("cancel")

    together(runtime, partial(register, range(200)), register_and_cancel)
    expect(sorted(ran) == sorted(accepted), expected=f"the {len(accepted)} accepted to run", got=len(ran))


EXE_11 = Clause(
    "EXE-11",
    """Under a manager that is already cancelled a function call is CANCELLED, and has no effect. An op that
    never waits is CANCELLED or gives its result. Calls under another manager, or none, are not touched.""",
)


@EXE_11
def test_function_under_cancelled_manager(runtime):
    variable, body = Variable.holding(runtime, f32(1)), Body()
    handle = body.variable()
    body.effect("AssignAddVariableOp", handle, body.const(f32(1)))
    name = body.returning(body.read(handle)).add(runtime)
    cancelled, live = new_manager(runtime), new_manager(runtime)
    cancelled.call("cancel")
    with runtime.refusal(Code.CANCELLED):
        runtime.settle(runtime.execute(name, [variable.handle], manager=cancelled))
    runtime.expect(runtime.execute(name, [variable.handle], manager=live)[0], f32(2))
    runtime.check(name, [variable.handle], f32(3))


@EXE_11
def test_op_under_cancelled_manager(runtime):
    manager = new_manager(runtime)
    manager.call("cancel")
    with runtime.may_refuse(Code.CANCELLED):
        runtime.expect(runtime.execute("MatMul", [matrix()] * 2, manager=manager)[0], matrix_squared())
    runtime.check("MatMul", [matrix()] * 2, matrix_squared())


@Clause("EXE-17", "Cancelling a manager leaves the results of the calls that have finished under it.")
def test_cancelling_afterwards(runtime):
    manager, name = new_manager(runtime), Body.binary("MatMul").add(runtime)
    (result,) = runtime.execute(name, [matrix()], manager=manager)
    runtime.settle([result])
    manager.call("cancel")
    runtime.expect(result, matrix_squared())
    runtime.check(name, [matrix()], matrix_squared())


@Clause("EXE-18", "Cancelling a function call that waits in a Recv makes it CANCELLED. The context goes on.")
@runs("Recv")
def test_cancelling_waiting_function(runtime):
    body, manager = Body(), new_manager(runtime)
    name = body.returning(body.op("Recv", **Channel.between(runtime).attrs, tensor_type=INT32)).add(runtime)
    call = Background(runtime, "the call", lambda: runtime.settle(runtime.execute(name, [], manager=manager)))
    call.expect_waiting()
    manager.call("cancel")
    with runtime.refusal(Code.CANCELLED):
        call.result()
    runtime.check("MatMul", [matrix()] * 2, matrix_squared())


@Clause(
    "EXE-19",
    "A function call that is still queued when its manager is cancelled is CANCELLED, and has no effect.",
    modes=[ASYNC],
)
def test_cancelling_queued_function(runtime):
    variable, body, manager = Variable.holding(runtime, f32(1)), Body(), new_manager(runtime)
    handle = body.variable()
    body.effect("AssignAddVariableOp", handle, body.const(f32(1)))
    name = body.returning(body.read(handle)).add(runtime)

    with Gate(runtime).closed():
        outputs = runtime.execute(name, [variable.handle], manager=manager)
        manager.call("cancel")

    with runtime.refusal(Code.CANCELLED):
        runtime.settle(outputs)
    variable.expect(f32(1))


SND_03 = Clause(
    "SND-03",
    """A Recv whose manager is cancelled, before or while it waits, is CANCELLED. It takes no value: one that
    was sent under another key, or is sent under its own afterwards, can be received. Other Recvs wait on.""",
)


@SND_03
@each("when", ["before", "while_waiting"])
@runs("Recv", "Send")
def test_cancelling_recv(runtime, when):
    channel, other = Channel.between(runtime), Channel.between(runtime, name="other")
    manager = new_manager(runtime)
    other.send(i32(7))
    if when == "before":
        manager.call("cancel")
    waiting = Background(runtime, "Recv", partial(channel.await_value, manager=manager))
    if when == "while_waiting":
        waiting.expect_waiting()
        manager.call("cancel")
    with runtime.refusal(Code.CANCELLED):
        waiting.result()
    channel.send(i32(8))
    runtime.expect(promptly(runtime, "Recv", other.await_value), i32(7))
    runtime.expect(promptly(runtime, "Recv", channel.await_value), i32(8))


@SND_03
@runs("Recv", "Send")
def test_other_recv_waits_on(runtime):
    channel, other = Channel.between(runtime), Channel.between(runtime, name="other")
    manager, spared = new_manager(runtime), new_manager(runtime)
    cancelled = in_background(runtime, "Recv", partial(channel.await_value, manager=manager))
    waiting = in_background(runtime, "the other Recv", partial(other.await_value, manager=spared))
    cancelled.expect_waiting()
    manager.call("cancel")
    with runtime.failure(Code.CANCELLED):
        cancelled.result()
    other.send(i32(7))
    runtime.expect(waiting.result(), i32(7))
