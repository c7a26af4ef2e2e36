"""Two connections over a socket pair, for orders of events that real workers give only by chance."""

import math
import socket
import threading
import time
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._cluster.wire import channel as wire
from reference_runtime._cluster.wire.channel import Channel
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.wire.messages import Done, Fetch, Ping, Put
from reference_runtime._cluster.worker.peers import Peers
from reference_runtime._execution.progress import on_thread


@pytest.fixture
def pair():
    connections = []

    def connect(*answers):
        for end, name, answer in zip(socket.socketpair(), ["the worker", "the client"], answers, strict=True):
            connections.append(Connection(Channel(end, math.inf), name, 60, answer).start())
        return connections

    yield connect
    for connection in connections:
        connection.close(rr.CancelledError("the test is over"))


@pytest.mark.parametrize("abandoned", [False, True])
def test_a_question_on_behalf_of_an_abandoned_op_is_never_heard(pair, abandoned):
    heard, thawed, outcome = [], threading.Event(), SimpleQueue()

    def ask_back():
        thawed.wait(60)
        with rr.CancellationManager().scope():  # as if the client's Cancel were still on its way
            try:
                outcome.put(worker.call(Ping(), Done))
            except rr.Error as error:
                outcome.put(error)
        return Done()

    client, worker = pair(lambda question: heard.append(question) or Done(), lambda question: ask_back)
    call = client.ask(Ping())
    if abandoned:
        with pytest.raises(rr.DeadlineExceededError, match="the worker"):
            client.wait(call, Done, deadline=0)
    thawed.set()
    assert isinstance(outcome.get(timeout=60), rr.CancelledError if abandoned else Done)
    assert heard == ([] if abandoned else [Ping()])


def test_a_long_remote_op_counts_as_progress_for_whoever_waits_for_its_thread(pair, monkeypatch):
    stepped = threading.Event()
    monkeypatch.setattr(
        on_thread, "progress", SimpleNamespace(awaiting_worker=lambda finished: stepped.set())
    )
    client, _ = pair(None, lambda question: lambda: (stepped.wait(30), Done())[1])
    client.call(Ping(), Done)
    assert stepped.is_set()


def test_a_batch_that_is_too_long_for_one_frame_takes_several(monkeypatch):
    monkeypatch.setattr(wire, "MAX_FRAME", 1000)
    arrays = [np.full(size, size) for size in (100, wire.MAX_INLINE // 8 + 1, 101)]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        sender, receiver = (Channel(end, time.monotonic() + 60) for end in (ours, theirs))
        sender.send([Put(id, 0, array) for id, array in enumerate(arrays)])
        received = []
        while len(received) < len(arrays):
            received += receiver.receive()
    assert [put.array.tolist() for put in received] == [array.tolist() for array in arrays]


def test_an_answer_of_the_wrong_kind_ends_the_connection(pair):
    client, _ = pair(None, lambda question: Done())
    with pytest.raises(rr.UnavailableError, match="wrong kind"):
        client.call(Fetch(1), bytes)
    with pytest.raises(rr.UnavailableError, match="wrong kind"):
        client.call(Ping(), Done)


def test_a_peer_is_given_up_after_a_whole_timeout_and_not_for_one_short_deadline(pair):
    connection, _ = pair(None, None)
    peers, start = Peers("own", None, ""), time.monotonic() + 1
    peers._connections["other"] = connection
    for began in start, start + 30:
        connection.deadlines.expire(began, began + 1, deadline=began + 1)
        assert peers._live("other") is connection
    connection.deadlines.expire(start + 60, start + 61, deadline=start + 61)
    assert peers._live("other") is None
    assert "stopped answering" in str(connection.lost)
