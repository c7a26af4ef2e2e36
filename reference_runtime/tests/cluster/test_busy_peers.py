"""A side that is held up in a kernel is neither silent nor deaf. The kernel here waits for an event."""

import math
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._cluster.client.task import Task
from reference_runtime._cluster.wire.channel import Channel
from reference_runtime._cluster.wire.connection import Connection
from reference_runtime._cluster.wire.messages import Done, Ping, Put, Request, Run

BRIEF = 0.05


@pytest.fixture
def ends():
    """A client, and a worker that is in the middle of an op until `finish` is set."""
    started, finish, received = threading.Event(), threading.Event(), SimpleQueue()

    def notice(message):
        started.set()
        finish.wait(60)
        received.put(message)

    handlers = (lambda question: Done()), notice
    ours, theirs = socket.socketpair()
    client = Connection(Channel(ours, math.inf), "the worker", 60, *handlers).start()
    worker = Connection(Channel(theirs, math.inf), "the client", BRIEF, *handlers).start()
    client.post(Run(1, [], []))
    assert started.wait(60)
    yield SimpleNamespace(client=client, worker=worker, finish=finish, received=received)
    finish.set()
    for connection in client, worker:
        connection.close(rr.CancelledError("the test is over"))


def test_a_large_send_outlasts_a_kernel_that_is_longer_than_the_stall_limit(ends, monkeypatch):
    stream, stalls = ends.client.channel._stream, []

    def send(data):
        if len(stalls) == 3:
            ends.finish.set()
            return stream.socket.send(data)
        stalls.append(stream.progressed)
        while stream.progressed == stalls[-1]:  # a heartbeat comes, and then the limit is reached
            ends.finish.wait(0.01)
        raise TimeoutError("timed out")

    stalling = SimpleNamespace(send=send, recv=stream.socket.recv, recv_into=stream.socket.recv_into)
    monkeypatch.setattr(stream, "_timed", lambda: stalling)
    ends.client.post(Put(2, 0, np.ones(1 << 20)))
    ends.client.call(Ping(), Done)
    assert [type(ends.received.get(timeout=60)) for _ in range(2)] == [Run, Put]


def test_a_send_to_a_peer_that_says_nothing_is_given_up():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel = Channel(ours, math.inf)
        channel.end_handshake(BRIEF)
        with pytest.raises(TimeoutError):
            channel.send([Put(1, 0, np.ones(1 << 20))])


def test_an_update_need_not_wait_for_a_busy_worker_to_finish(ends):
    assert Task.is_alive(SimpleNamespace(connection=ends.client), math.inf)
    assert ends.received.empty()
    assert ends.client.notices.confirmed == 0


def test_a_worker_that_is_too_busy_to_read_does_not_blame_its_client(ends):
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(ends.worker.call, Ping(), Done)
        try:
            with pytest.raises(TimeoutError):
                asking.exception(5 * BRIEF)
            ends.worker.deadlines.timeout = 60
        finally:
            ends.finish.set()
        assert asking.result(60) == Done()


def test_a_client_goes_on_reading_while_its_refusal_cannot_be_written(ends):
    ends.finish.set()
    ends.client.call(Ping(), Done)
    with ends.client.channel._writing:  # as during a large send
        ends.worker.queue.put(Request(99, Ping(), parent=12345))
        ends.worker.queue.put(Run(7, [], []))
        assert [ends.received.get(timeout=30).op for _ in range(2)] == [1, 7]
