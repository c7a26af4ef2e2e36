import sys
import threading
from collections.abc import Iterator

import pytest

# pytest names this module after its path, and so registers the source root, which has the package's name, as
# an empty package, unless the real one was imported first.
if getattr(sys.modules.get("reference_runtime"), "__file__", None) is None:
    sys.modules.pop("reference_runtime", None)

import reference_runtime as rr


@pytest.fixture
def ctx() -> Iterator[rr.Context]:
    with rr.Context(cpus=2, gpus=0) as context:
        yield context


@pytest.fixture
def queued() -> Iterator[rr.Context]:
    with rr.Context(cpus=2, gpus=0, asynchronous=True) as context:
        yield context


class Channel:
    """A Recv holds an executor or a replica still until its Send."""

    def __init__(self, ctx, name="gate"):
        cpu = ctx.devices()[0]
        self.ctx = ctx
        self.attrs = {
            "tensor_name": name,
            "send_device": cpu,
            "recv_device": cpu,
            "send_device_incarnation": 1,
        }

    def receive(self, device=None):
        return self.ctx.execute("Recv", [], {**self.attrs, "tensor_type": "float64"}, device)[0]

    def send(self, value=1.0):
        before = self.ctx.executor
        self.ctx.set_thread_executor(self.ctx.new_executor(asynchronous=False))
        self.ctx.execute("Send", [value], self.attrs)
        self.ctx.set_thread_executor(before)


@pytest.fixture
def channel():
    return Channel


@pytest.fixture
def new_threads():
    """Lists the runtime's threads that were started during the test, and are still alive."""
    before = set(threading.enumerate())
    return lambda: [t for t in threading.enumerate() if t not in before and t.name.startswith("rr-")]
