"""Peers that misbehave, against a worker or a stand-in for one that the test has started on loopback."""

import os
import pickle
import random
import socket
import struct
import threading
import time
from contextlib import ExitStack, closing, suppress

import msgspec
import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._cluster.spec import split_address
from reference_runtime._cluster.wire import channel as wire
from reference_runtime._cluster.wire import messages
from reference_runtime._cluster.worker import server
from test_support.waiting import eventually

SECRET = "a secret for the tests"
TASK = "/job:worker/replica:0/task:0"
HELLO = struct.pack("!i", len(wire._PROTOCOL)) + wire._PROTOCOL


def framed(payload):
    return struct.pack("!i", len(payload)) + payload


def packed(*items):
    return framed(msgspec.msgpack.encode(items))


def until_closed(peer):
    received = b""
    peer.settimeout(60)
    with suppress(ConnectionError):
        while chunk := peer.recv(1 << 16):
            received += chunk
    return received


@pytest.fixture
def bystander(cluster, ctx):
    """A client whose session must outlive the test, on a worker that must still take new ones."""
    kept = ctx.tensor(7, cluster.device(0))
    yield
    assert (kept + 1).numpy() == 8
    with rr.Context(gpus=0, cluster=cluster) as later:
        assert later.tensor(3, cluster.device(0)).numpy() == 3


@pytest.fixture
def connect(cluster, bystander):
    with ExitStack() as opened:
        address = split_address(cluster.address(0))
        yield lambda: opened.enter_context(socket.create_connection(address, 60))


@pytest.fixture
def member(cluster, connect):
    """The socket of a peer that has proved the secret and opened a session, and its channel."""
    peer = connect()
    channel = wire.Channel(peer, time.monotonic() + 60)
    channel.authenticate(cluster.spec().secret, accepting=False)
    channel.send([messages.Request(0, messages.Open(TASK, True, 60.0))])
    assert isinstance(channel.receive()[0].answer, messages.Opened)
    return peer, channel


def test_a_wrong_secret_is_refused_and_neither_secret_is_shown(cluster, bystander):
    with pytest.raises(rr.UnauthenticatedError, match=TASK) as refusal:
        rr.Context(gpus=0, cluster=rr.ClusterSpec([cluster.address(0)], secret=SECRET))
    shown = f"{refusal.value} {cluster!r} {cluster.spec()!r}"
    assert SECRET not in shown
    assert cluster.spec().secret not in shown


@pytest.mark.parametrize(
    "opening",
    [
        pytest.param(packed(["Request", 0, ["Status"], 0]), id="a valid question"),
        pytest.param(b"GET / HTTP/1.1\r\n\r\n", id="another protocol"),
        pytest.param(struct.pack("!i", 257), id="a long frame"),
        pytest.param(struct.pack("!iQ", -1, 1 << 62), id="a huge frame"),
        pytest.param(struct.pack("!i", -7), id="a negative length"),
        pytest.param(framed(b""), id="an empty answer"),
    ],
)
@pytest.mark.parametrize("hello", [b"", HELLO], ids=["at once", "after the version"])
def test_a_stranger_gets_a_challenge_and_nothing_else(connect, hello, opening):
    peer = connect()
    peer.sendall(hello + opening)
    received = until_closed(peer)
    assert b"Report" not in received
    assert b"WELCOME" not in received
    assert len(received) < 150


def test_a_challenge_sent_back_is_not_answered(connect):
    first, second = connect(), connect()
    first.sendall(HELLO)
    assert first.recv(len(HELLO), socket.MSG_WAITALL) == HELLO
    second.sendall(HELLO + first.recv(256))
    assert b"WELCOME" not in until_closed(second)


def test_silent_peers_lock_nobody_out_and_the_oldest_makes_room(cluster, connect):
    oldest, *_ = [connect() for _ in range(server.MAX_UNAUTHENTICATED + 1)]
    assert cluster.status(0).sessions == 1
    assert len(until_closed(oldest)) < 100


def test_more_right_peers_than_may_be_trying_wait_their_turn(monkeypatch):
    monkeypatch.setattr(server, "MAX_UNAUTHENTICATED", 2)
    monkeypatch.setattr(server, "MIN_GREETING_TIME", 60)
    with server.listen("127.0.0.1", 0) as listener, ExitStack() as opened:
        worker, full = server.Worker(listener, SECRET, server.WorkerOptions(), 60), threading.Event()
        wait = worker._lock.wait
        monkeypatch.setattr(worker._lock, "wait", lambda timeout: full.set() or wait(timeout))
        peers = [opened.enter_context(socket.create_connection(listener.getsockname())) for _ in range(4)]
        accepting = threading.Thread(target=lambda: [worker._accept(*listener.accept()) for _ in peers])
        accepting.start()
        opened.callback(accepting.join, 60)
        assert full.wait(60)
        for peer in peers:
            channel = wire.Channel(peer, time.monotonic() + 60)
            channel.authenticate(SECRET, accepting=False)
            channel.send([messages.Request(0, messages.Status())])
            assert channel.receive()[0].answer.pid == os.getpid()


@pytest.mark.parametrize("dribble", [b"", struct.pack("!i", 200) + bytes(199)], ids=["silent", "slow"])
def test_the_whole_handshake_has_one_deadline(dribble):
    with server.listen("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()) as peer:
        over = threading.Event()

        def drip():
            for byte in dribble:
                if not over.wait(0.1):
                    peer.send(bytes([byte]))

        dripping = threading.Thread(target=drip)
        dripping.start()
        with closing(wire.Channel(listener.accept()[0], time.monotonic() + 0.3)) as channel:
            with pytest.raises(TimeoutError):
                channel.authenticate(SECRET, accepting=True)
            assert not dribble or dripping.is_alive()
            over.set()
            dripping.join(60)


def put(dtype, shape, data):
    return packed(["Put", 1, 0, [dtype, shape, data]])


FAULTS = {
    "an oversized frame": struct.pack("!i", wire.MAX_FRAME + 1),
    "a negative length": struct.pack("!i", -2),
    "no MessagePack": framed(b"\xc1"),
    "deep nesting": framed(b"\x91\x94\xa3Put\x01\x00" + b"\x91" * 200_000),
    "an unknown message": packed(["Exec", "anything"]),
    "a field of the wrong type": packed(["Run", "one", [], []]),
    "a second greeting": packed(["Request", 1, ["Open", TASK, False, 1.0], 0]),
    "an unknown device": packed(["Put", 1, 99, ["int8", [], b"x"]]),
    "an array of objects": put("object", [1], bytes(8)),
    "too few bytes for the shape": put("float32", [4], bytes(15)),
    "a negative size": put("float32", [-1], bytes(16)),
    "an array beyond any memory": put("float64", [1 << 30, 1 << 30], None),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_malformed_frame_ends_that_session_only(cluster, member, fault):
    peer, _ = member
    assert cluster.status(0).sessions == 2
    peer.sendall(FAULTS[fault])
    until_closed(peer)
    eventually(lambda: cluster.status(0).sessions == 1)


@pytest.mark.parametrize(
    "beginning",
    [b"\0\0", struct.pack("!i", 100) + bytes(50), put("uint8", [1 << 20], None) + bytes(1000)],
    ids=["length", "frame", "buffer"],
)
def test_a_truncated_message_holds_up_nobody_and_ends_its_session(cluster, ctx, member, beginning):
    peer, _ = member
    peer.sendall(beginning)
    assert ctx.tensor(1, cluster.device(0)).numpy() == 1
    peer.shutdown(socket.SHUT_WR)
    until_closed(peer)
    eventually(lambda: cluster.status(0).sessions == 1)


def test_a_peer_that_never_reads_holds_up_nobody(cluster, ctx, member):
    _, channel = member
    fetches = [messages.Request(n, messages.Fetch(1)) for n in range(1, 100)]
    channel.send([messages.Put(1, 0, np.zeros(1 << 20, "uint8")), *fetches])
    assert ctx.tensor(1, cluster.device(0)).numpy() == 1


def test_a_pickle_is_never_loaded(member, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "loaded"),)

    peer, _ = member
    peer.sendall(framed(pickle.dumps(MakesAFolder())))
    until_closed(peer)
    assert not (tmp_path / "loaded").exists()


def test_a_session_cannot_name_another_sessions_tensors(member):
    _, channel = member
    channel.send([messages.Request(1, messages.Fetch(1))])
    (reply,) = next(items for items in iter(channel.receive, None) if items != [messages.Heartbeat()])
    assert "has no tensor" in reply.answer.message


def test_damaged_frames_never_harm_the_worker(cluster, connect):
    sound = [
        ["Put", 1, 0, ["int32", [2], bytes(8)]],
        ["Run", 2, [1], [3]],
        ["Request", 1, ["Fetch", 3], 0],
        1,
    ]
    chance, secret = random.Random(0), cluster.spec().secret
    for _ in range(60):
        damaged = bytearray(msgspec.msgpack.encode(sound))
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        with connect() as peer:
            channel = wire.Channel(peer, time.monotonic() + 60)
            channel.authenticate(secret, accepting=False)
            peer.sendall(packed(["Request", 0, ["Open", TASK, True, 60.0], 0]) + framed(bytes(damaged)))
            peer.shutdown(socket.SHUT_WR)
            assert b"Opened" in until_closed(peer)


def test_another_version_is_refused_by_name(cluster, bystander, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(wire, "_PROTOCOL", b"reference_runtime wire 0")
        with pytest.raises(rr.FailedPreconditionError, match=rf"wire {messages.VERSION}.*wire 0"):
            rr.Context(gpus=0, cluster=cluster)


@pytest.mark.parametrize(
    ("says", "error"),
    [
        (b"", rr.DeadlineExceededError),
        (b"SSH-2.0-something\r\n", rr.UnavailableError),
        (framed(b"hello"), rr.UnauthenticatedError),
        (framed(b"#CHALLENGE#" + bytes(20)), rr.FailedPreconditionError),
        (
            HELLO + framed(b"#CHALLENGE#" + bytes(20)) + framed(b"#WELCOME#") + framed(bytes(16)),
            rr.UnauthenticatedError,
        ),
    ],
    ids=["silent", "another protocol", "no version", "wire 4", "welcomes anyone"],
)
def test_a_client_tells_nothing_to_a_server_without_the_secret(says, error):
    with server.listen("127.0.0.1", 0) as listener:
        heard = []

        def pretend():
            with listener.accept()[0] as client:
                client.sendall(says)
                heard.append(until_closed(client))

        pretender = threading.Thread(target=pretend)
        pretender.start()
        spec = rr.ClusterSpec([f"127.0.0.1:{listener.getsockname()[1]}"], secret=SECRET)
        with pytest.raises(error, match=TASK):
            rr.Context(gpus=0, cluster=spec, timeout=60 if says else 0.2)
        pretender.join(60)
    assert SECRET.encode() not in heard[0]
    assert b"Open" not in heard[0]
