"""A relay on a host of its own stands between the client and its workers, and between the workers."""

import hashlib
import socket
import ssl
import struct
import threading
from contextlib import ExitStack, closing, suppress

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import Encoding

import reference_runtime as rr
from reference_runtime._cluster.spec import split_address
from reference_runtime._cluster.wire import channel as wire
from reference_runtime._cluster.wire import messages, tls
from reference_runtime._cluster.worker import server
from test_support.hosts.cluster import HostCluster
from test_support.waiting import DEADLINE, eventually

MARK = b"plain to see, 16"
SECRET = "a secret for the tests that is long enough for TLS"


def marked(count):
    return np.frombuffer(MARK * count, "uint8")


def framed(payload):
    return struct.pack("!I", len(payload)) + payload


class Relay:
    """It keeps all that it carries, and passes on what `to_worker` and `from_worker` make of each piece."""

    def __init__(self, host, target):
        self.seen, self.workers = [], []
        self.to_worker = self.from_worker = lambda data: data
        self._target, self._threads, self._sockets = split_address(target), [], []
        self._listener = socket.create_server((host, 0))
        self.address = f"{host}:{self._listener.getsockname()[1]}"
        self._start(self._accept)

    def close(self):
        for each in self._listener, *self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join(DEADLINE)
        for each in self._listener, *self._sockets:
            each.close()

    def _start(self, *call):
        self._threads.append(threading.Thread(target=call[0], args=call[1:], daemon=True))
        self._threads[-1].start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += near, far
                self.workers.append(far)
                self._start(self._pump, near, far, "to_worker")
                self._start(self._pump, far, near, "from_worker")

    def _pump(self, source, sink, way):
        self.seen.append(seen := bytearray())
        with suppress(OSError):
            while data := source.recv(1 << 16):
                seen += data
                sink.sendall(getattr(self, way)(data))
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def cluster(network, tmp_path):
    with HostCluster(network, 2, ["--checkpoint-place", tmp_path / "allowed"]) as workers:
        yield workers


@pytest.fixture
def relays(network, cluster):
    with ExitStack() as running:
        with network.add_host().entered() as middle:
            started = [Relay(middle.address, cluster.address(number)) for number in cluster.numbers()]
        yield [running.enter_context(closing(relay)) for relay in started]


def through(relays, cluster):
    return rr.ClusterSpec([relay.address for relay in relays], secret=cluster.spec().secret)


def use_every_kind_of_connection(spec, folder):
    with rr.Context(gpus=0, cluster=spec) as ctx:
        for count in 1, 100_000:
            copy = ctx.tensor(marked(count), spec.device(0)).to(spec.device(1))
            assert copy.numpy().tobytes() == MARK * count
        both = ctx.parallel_device([spec.device(0), spec.device(1)])
        assert both.unpack(both.all_reduce(both.replicate(copy), "Max"))[0].numpy().tobytes() == MARK * count
        options = {"secret": "a storage option"}
        rr.checkpoint.save(folder / "ckpt", {"w": ctx.variable(copy)}, worker_storage_options=options)


def seen_by(relays, *texts):
    return [any(text in stream for relay in relays for stream in relay.seen) for text in texts]


def test_a_relay_learns_no_tensor_and_no_storage_option(cluster, relays, tmp_path):
    use_every_kind_of_connection(through(relays, cluster), tmp_path / "allowed")
    assert len(relays[0].workers) == len(relays[1].workers) == 2  # from the client, and from the other worker
    assert sum(len(stream) for stream in relays[0].seen) > 2 * len(MARK) * 100_000
    texts = MARK, b"a storage option", b"job:worker", cluster.spec().secret.encode()
    assert seen_by(relays, *texts) == [False] * 4


@pytest.mark.parametrize("encrypted", [False, True])
def test_on_loopback_it_sees_them_unless_one_side_needs_tls(fork_server, tmp_path, monkeypatch, encrypted):
    monkeypatch.setattr(wire, "is_loopback", lambda host: not encrypted)
    with rr.LocalCluster(2, fork_server=fork_server) as cluster, ExitStack() as running:
        relays = [running.enter_context(closing(Relay("127.0.0.1", cluster.address(n)))) for n in (0, 1)]
        use_every_kind_of_connection(through(relays, cluster), tmp_path)
        assert seen_by(relays, b"a storage option", b"job:worker") == [not encrypted] * 2
        assert seen_by(relays, MARK) == [True]  # the two workers still need none between them


def flipped(data):
    return data[:-20] + bytes([data[-20] ^ 1]) + data[-19:] if len(data) > 1000 else data


def repeated(data):
    return data * 2


def test_a_relay_cannot_alter_or_repeat_a_message(cluster, relays):
    spec, ones = through(relays[:1], cluster), np.ones(1000, "int8")
    with rr.Context(gpus=0, cluster=cluster) as direct:
        watched = direct.variable(ones, "v", cluster.device(0))
        for way, change, least, most in [
            ("to_worker", flipped, 1, 1),
            ("to_worker", repeated, 1, 2),
            ("from_worker", flipped, 2, 2),
        ]:
            watched.assign(ones)
            with pytest.MonkeyPatch.context() as patch, rr.Context(gpus=0, cluster=spec) as ctx:
                variable = ctx.variable_handle("v", "int8", ones.shape, spec.device(0))
                ctx.sync()
                patch.setattr(relays[0], way, change)
                with pytest.raises(rr.UnavailableError, match="task:0"):
                    variable.assign_add(ones), variable.numpy()
            assert watched.numpy().tolist() in ([least] * 1000, [most] * 1000)


def test_a_relay_cannot_take_a_connection_over_or_replay_one(cluster, relays):
    (relay, _), spec = relays, through(relays[:1], cluster)
    with rr.Context(gpus=0, cluster=spec) as ctx:
        ctx.variable(0, "n", spec.device(0)).assign_add(1)
        ctx.sync()
        relay.to_worker = relay.from_worker = lambda data: b""
        wire.Channel(relay.workers[0], None).send([messages.Request(1, messages.Fetch(1))])
        eventually(lambda: cluster.status(0).sessions == 0)
    with rr.Context(gpus=0, cluster=cluster) as direct:
        direct.variable(5, "n", cluster.device(0))
        for recording in relay.seen:
            with socket.create_connection(split_address(cluster.address(0)), DEADLINE) as again:
                again.sendall(recording)
                with suppress(ConnectionError):
                    again.makefile("rb").read()  # until the worker hangs up, which it does not on a session
            assert cluster.status(0).sessions == 1
        assert int(direct.variable_handle("n", "int64", device=cluster.device(0))) == 5


def test_a_relay_cannot_talk_the_two_sides_out_of_tls(cluster, relays):
    plain, asking = framed(wire._PROTOCOL), framed(wire._PROTOCOL + wire._NEEDS_TLS)
    for relay in relays:
        relay.to_worker = relay.from_worker = lambda data: data.replace(asking, plain)
    with rr.Context(gpus=0, cluster=through(relays, cluster)) as ctx:
        assert ctx.tensor(marked(1), cluster.device(0)).numpy().tobytes() == MARK
    assert seen_by(relays, asking, b"CHALLENGE", MARK) == [True, False, False]


def test_each_side_refuses_one_without_the_secret(cluster):
    with pytest.raises(rr.UnauthenticatedError, match=r"task:0.*another secret"):
        rr.Context(gpus=0, cluster=rr.ClusterSpec([cluster.address(0)], secret=SECRET))

    anonymous, impostor = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), tls._contexts.__wrapped__(SECRET)[False]
    hello = framed(wire._PROTOCOL + wire._NEEDS_TLS)
    for trusting in anonymous, impostor:
        trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
        with socket.create_connection(split_address(cluster.address(0)), DEADLINE) as peer:
            peer.sendall(hello)
            assert peer.recv(len(hello), socket.MSG_WAITALL) == hello
            with trusting.wrap_socket(peer) as secured, pytest.raises(ssl.SSLError, match="alert"):
                secured.recv(1)


def test_another_version_is_refused_by_name_across_hosts(cluster, monkeypatch):
    monkeypatch.setattr(wire, "_PROTOCOL", b"reference_runtime wire 99")
    with pytest.raises(rr.FailedPreconditionError, match=rf"task:0.*wire {messages.VERSION}.*wire 99"):
        rr.Context(gpus=0, cluster=cluster)


def test_beyond_loopback_a_worker_has_no_place_for_checkpoints_unless_it_is_given_one(network, tmp_path):
    with HostCluster(network, 1) as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:
        variables = {"w": ctx.variable(1, device=cluster.device(0))}
        with pytest.raises(rr.PermissionDeniedError, match=r"no place for checkpoints.*--checkpoint-place"):
            rr.checkpoint.save(tmp_path / "ckpt", variables)
    assert not list(tmp_path.iterdir())


def test_every_installation_makes_the_same_certificate_of_a_secret():
    certificate = tls.identity_of(SECRET)[1].public_bytes(Encoding.DER)
    assert hashlib.sha256(certificate).hexdigest()[:16] == "6b8f0fda8bc22ba7"


@pytest.mark.parametrize("weak", ["short, though all its own", "a" * 40 + "b", "my password 123!" * 3])
def test_a_weak_secret_serves_only_without_tls(fork_server, monkeypatch, weak):
    with rr.LocalCluster(secret=weak, fork_server=fork_server) as cluster:
        assert cluster.status(0).sessions == 0
        monkeypatch.setattr(wire, "is_loopback", lambda host: False)
        with pytest.raises(rr.InvalidArgumentError, match="too easy to guess") as refusal:
            cluster.status(0)
    assert weak not in str(refusal.value)
    monkeypatch.setattr(server, "is_loopback", lambda host: False)
    with server.listen("127.0.0.1", 0) as listener:
        assert "too easy to guess" in str(server.Worker(listener, weak, server.WorkerOptions()).failure)
