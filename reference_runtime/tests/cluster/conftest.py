import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

import reference_runtime as rr
from test_support.hosts.network import Network, why_no_hosts
from test_support.waiting import DEADLINE

BRIEF = 0.3


@pytest.fixture(scope="session")
def fork_server():
    with rr.ForkServer() as server:
        yield server


@pytest.fixture
def cluster(fork_server):
    with rr.LocalCluster(workers=2, cpus=2, fork_server=fork_server) as workers:
        yield workers


@pytest.fixture
def network():
    """The test itself runs on its first host, `network.client`."""
    if reason := why_no_hosts():
        pytest.skip(reason)
    with Network() as hosts, hosts.add_host().entered() as hosts.client:
        yield hosts


@pytest.fixture
def join(cluster):
    """Opens contexts on the cluster, and closes them."""
    with ExitStack() as opened:
        yield lambda **options: opened.enter_context(rr.Context(gpus=0, **{"cluster": cluster, **options}))


@pytest.fixture
def ctx(join):
    return join()


@pytest.fixture
def impatient(cluster, join):
    """A context with a brief timeout, which has had all the time it needed to join."""

    def open_one(**options):
        ctx = join(cluster=None, timeout=BRIEF, **options)
        ctx.set_cluster(cluster, timeout=DEADLINE)
        return ctx

    return open_one


@pytest.fixture
def patiently():
    """On a loaded machine, a worker that is well can miss a brief deadline too."""

    def repeat(call):
        for _ in range(200):
            try:
                return call()
            except rr.DeadlineExceededError:
                continue
        raise AssertionError("the worker never answered")

    return repeat


@pytest.fixture
def hurried(monkeypatch):
    """Inside the block, the context gives that worker only a brief time. All else keeps its long timeout."""

    @contextmanager
    def block(ctx, task):
        with monkeypatch.context() as patch:
            patch.setattr(ctx._membership._tasks[task].connection.deadlines, "timeout", BRIEF)
            yield

    return block


@pytest.fixture
def python():
    """Starts interpreters, with pipes of text, and ends them."""
    with ExitStack() as running:

        def start(*arguments, **options):
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = subprocess.Popen([sys.executable, *arguments], text=True, **pipes, **options)
            running.enter_context(process)
            running.callback(process.kill)
            return process

        yield start


@pytest.fixture
def route():
    """The attributes of a Send; with a dtype, of its Recv."""

    def attrs(ctx, sender, receiver, dtype=None, name="x"):
        pair = {"send_device": sender, "recv_device": receiver, "tensor_name": name}
        pair["send_device_incarnation"] = ctx.incarnation(sender)
        return pair if dtype is None else {**pair, "tensor_type": dtype}

    return attrs
