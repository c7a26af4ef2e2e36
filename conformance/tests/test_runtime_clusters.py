"""What the cluster clauses stand on: the care of workers, the second chance, and the relay."""

import socket
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from tensorproof import Code, ContextOptions, StatusError, Unsupported, load_backend
from tensorproof.checks import Mismatch, expect_status
from tensorproof_suite.runtime._support.optional.cluster import DEADLINES, W0, W1, W2, run_case
from tensorproof_suite.runtime._support.optional.pool import WorkerPool
from tensorproof_suite.runtime._support.optional.relay import FROM_WORKER, TO_WORKER, Relay, address_of
from tensorproof_suite.runtime._support.runtime import Runtime
from tensorproof_suite.runtime.clusters._client_process import ClientProcess
from tensorproof_suite.runtime.clusters._remote import expect_working

PATIENCE = 30


@pytest.fixture(scope="module")
def backend():
    backend = load_backend("reference")
    backend.start_workers(1).close()  # whatever starts its workers may stay
    return backend


@pytest.fixture
def run(backend):
    with closing(WorkerPool(backend)) as pool, closing(Runtime(backend, ContextOptions())) as runtime:
        yield lambda test: run_case(runtime, pool, test)


def descendants():
    return set(psutil.Process().children(recursive=True))


def test_backend_without_workers_is_unsupported():
    with pytest.raises(Unsupported, match="start_workers"):
        WorkerPool(SimpleNamespace()).get()


@pytest.mark.parametrize("error", [Mismatch(expected="this", got="that"), KeyboardInterrupt()])
def test_failed_case_leaves_no_process(run, error):
    before, during = descendants(), set()

    def case(cluster):
        cluster.join()
        cluster.add()
        if isinstance(error, Mismatch):
            ClientProcess(cluster)
        cluster.freeze(1)
        during.update(descendants() - before)
        raise error

    with pytest.raises(type(error)):
        run(case)
    assert len(during) >= 4
    assert not any(process.is_running() for process in during)


@pytest.mark.parametrize("declined", [False, True])
def test_next_case_finds_three_sound_workers(run, declined):
    before, sets = descendants(), []

    def break_workers(cluster):
        sets.append(cluster.workers)
        cluster.freeze(0)
        cluster.kill(1)
        cluster.add()
        if declined:
            raise Unsupported("the rest")

    def use(cluster):
        sets.append(cluster.workers)
        expect_working(cluster.join(), W0, W1, W2)

    if declined:
        with pytest.raises(Unsupported):
            run(break_workers)
    else:
        run(break_workers)
    assert len(descendants() - before) == 3
    run(use)
    assert sets[0] is sets[1]


def time_out():
    raise StatusError(Code.DEADLINE_EXCEEDED, "a healthy worker was slow")


def test_missed_deadline_gets_a_longer_one(run):
    given = []

    def case(cluster):
        given.append(cluster.deadline)
        if len(given) == 1:
            with expect_status(Code.INVALID_ARGUMENT):
                time_out()

    run(case)
    assert given == list(DEADLINES[:2])


def test_longest_deadline_is_final(run):
    given = []
    with pytest.raises(StatusError):
        run(lambda cluster: (given.append(cluster.deadline), time_out()))
    assert given == list(DEADLINES)


@pytest.mark.parametrize(("asked", "code"), [(True, Code.UNAVAILABLE), (False, Code.DEADLINE_EXCEEDED)])
def test_other_failures_get_no_second_chance(run, asked, code):
    attempts = []

    def case(cluster):
        attempts.append(asked and cluster.deadline)
        raise StatusError(code, "on purpose")

    with pytest.raises(StatusError):
        run(case)
    assert len(attempts) == 1


@pytest.fixture
def relayed():
    """A relay, and the two ends of a connection through it."""
    with socket.create_server(("127.0.0.1", 0)) as server, closing(Relay(address_of(server))) as relay:
        server.settimeout(PATIENCE)
        host, port = relay.address.split(":")
        with socket.create_connection((host, int(port)), PATIENCE) as client, server.accept()[0] as worker:
            worker.settimeout(PATIENCE)
            yield relay, client, worker


def test_relay_holds_one_direction(relayed):
    relay, client, worker = relayed
    relay.hold(FROM_WORKER)
    worker.sendall(b"a")
    client.sendall(b"q")
    assert worker.recv(1) == b"q"
    assert relay.carried(TO_WORKER) == 1
    assert not relay.await_total(FROM_WORKER, 1, 0.05)
    relay.resume()
    assert client.recv(1) == b"a"


def test_cut_loses_what_was_held(relayed):
    relay, client, worker = relayed
    client.sendall(b"q")
    assert worker.recv(1) == b"q"
    relay.hold(FROM_WORKER)
    worker.sendall(b"a")
    relay.cut()
    assert client.recv(1) == b""
