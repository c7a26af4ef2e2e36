"""Send and Recv within one context."""

from dataclasses import replace
from functools import partial

from tensorproof import Code, Severity
from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import (
    SYNC,
    Clause,
    cases,
    each,
    each_dtype,
    each_shape,
    only,
    runs,
    sampled,
)
from tensorproof_suite.runtime._support.data import awkward, matrix, sample
from tensorproof_suite.runtime._support.dtypes import ALL, FLOAT32, i32
from tensorproof_suite.runtime._support.optional.executors import Channel, in_background
from tensorproof_suite.runtime._support.runtime import lost_if
from tensorproof_suite.runtime._support.threads import promptly, together


def expect_next(channel, values):
    tensor = promptly(channel.runtime, "Recv", partial(channel.await_value, values.dtype))
    channel.runtime.expect(tensor, values)


SND_01 = Clause(
    "SND-01",
    """Send and Recv pair up on the sender, the receiver and the tensor's name. Send does not wait, and Recv
    does. The values of one key are received in the order sent, once each.""",
)


@SND_01
@runs("Recv", "Send")
def test_values_arrive_in_order(runtime):
    channel = Channel.between(runtime)
    promptly(runtime, "Send", lambda: [channel.send(i32(number)) for number in range(5)])
    for number in range(5):
        expect_next(channel, i32(number))


@SND_01
@runs("Recv", "Send")
def test_recv_waits_for_send(runtime):
    channel = Channel.between(runtime)
    channel.send(i32(1))
    expect_next(channel, i32(1))
    waiting = in_background(runtime, "a second Recv", channel.await_value)
    waiting.expect_waiting()
    channel.send(i32(2))
    runtime.expect(waiting.result(), i32(2))


def check_apart(first, second):
    first.send(i32(1))
    second.send(i32(2))
    expect_next(second, i32(2))
    expect_next(first, i32(1))


@SND_01
@each("field", ["name", "sender", "receiver"])
@runs("Recv", "Send")
def test_keys_are_apart(runtime, field):
    runtime = runtime.open(cpus=2)
    first = Channel.between(runtime)
    second = Channel.between(runtime, **{field: "channel2" if field == "name" else runtime.cpu(1)})
    check_apart(first, second)


@SND_01
@cases(
    "names", {"letter_case": ["x", "X"], "suffix": ["x", "x:0"], "long": ["x" * 300 + end for end in "ab"]}
)
@runs("Recv", "Send")
def test_similar_names_are_apart(runtime, names):
    check_apart(*(Channel.between(runtime, name=name) for name in names))


@SND_01
@only(SYNC)
@runs("Recv", "Send")
def test_many_senders_and_receivers(runtime):
    channel, received = Channel.between(runtime), []

    def send(start):
        for number in range(start, start + 30):
            channel.send(i32(number))

    def receive():
        for _ in range(30):
            received.append(int(runtime.download(channel.recv())))

    together(runtime, *(partial(send, start) for start in (0, 30, 60)), *[receive] * 3)
    expect_equal(
        sorted(received), list(range(90)), call="the values that were received", severity=Severity.CRITICAL
    )


@Clause(
    "SND-02",
    """The sender's incarnation is part of the key: a Recv never gets what was sent with another number. Two
    sides that agree on a made-up number pair up, or are ABORTED or INVALID_ARGUMENT.""",
)
@runs("Recv", "Send")
def test_incarnation_is_part_of_key(runtime):
    true = Channel.between(runtime)
    made_up = replace(true, incarnation=true.incarnation ^ 2)
    true.send(i32(1))
    runtime.settle()
    with runtime.may_refuse(Code.ABORTED, Code.INVALID_ARGUMENT):
        made_up.send(i32(2))
        expect_next(made_up, i32(2))
    expect_next(true, i32(1))


@Clause("SND-04", "Send or Recv with a sender whose name is not a full one is INVALID_ARGUMENT.")
@each("sender", ["CPU:0", "garbage"])
@each("op", ["Send", "Recv"])
def test_sender_must_be_named_in_full(runtime, op, sender):
    attrs = replace(Channel.between(runtime), sender=sender).attrs
    inputs, attrs = ([matrix()], attrs) if op == "Send" else ([], {**attrs, "tensor_type": FLOAT32})
    promptly(runtime, op, partial(runtime.refuses, op, inputs, attrs))


SND_06 = Clause(
    "SND-06",
    """A tensor of any dtype and shape is received as it was sent, on the receiver's device, though the sender
    has released it.""",
)


def check_delivery(runtime, values):
    channel = Channel.between(runtime)
    tensor = runtime.upload(values)
    channel.send(tensor)
    runtime.release(tensor)
    expect_next(channel, values)


@SND_06
@each_dtype(ALL)
@sampled
@runs("Recv", "Send")
def test_sent_dtypes(runtime, dtype):
    check_delivery(runtime, awkward(dtype))


@SND_06
@each_shape
@sampled
@runs("Recv", "Send")
def test_sent_shapes(runtime, shape):
    check_delivery(runtime, sample(shape))


@SND_06
@each("route", ["cpu_to_cpu", "cpu_to_accelerator", "accelerator_to_cpu"])
@runs("Recv", "Send")
def test_received_on_receiver(runtime, route):
    if route == "cpu_to_cpu":
        runtime = runtime.open(cpus=2)
        ends = [runtime.cpu(), runtime.cpu(1)]
    else:
        runtime = runtime.open(accelerators=1)
        ends = [runtime.cpu(), runtime.accelerator()][:: 1 if route.startswith("cpu") else -1]
    channel = Channel.between(runtime, *ends)
    channel.send(matrix())
    received = promptly(runtime, "Recv", partial(channel.await_value, FLOAT32))
    runtime.expect(received, matrix(), on=channel.receiver)
    runtime.check("Neg", [received], -matrix(), device=channel.receiver)


@Clause(
    "SND-07",
    """In a context with a timeout, a Recv that nothing is sent to is DEADLINE_EXCEEDED. It takes no value:
    the next Recv gets what is sent afterwards.""",
    modes=[SYNC],
)
@runs("Recv", "Send")
def test_recv_deadline(runtime):
    runtime = runtime.open(timeout=0.1)
    channel = Channel.between(runtime)
    with runtime.failure(Code.DEADLINE_EXCEEDED):
        promptly(runtime, "Recv", channel.await_value)
    channel.send(i32(1))
    with lost_if(Code.DEADLINE_EXCEEDED):
        expect_next(channel, i32(1))


@Clause(
    "SND-08",
    """What is sent in one context is never received in another. A context may be closed with values
    unreceived.""",
)
@runs("Recv", "Send")
def test_contexts_share_no_values(runtime):
    here = Channel.between(runtime)
    there = replace(here, runtime=runtime.open())
    with there.runtime.may_refuse(Code.ABORTED, Code.INVALID_ARGUMENT):
        there.send(i32(1))
        there.runtime.settle()
    here.send(i32(2))
    expect_next(here, i32(2))
    there.runtime.close()
