import logging
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import blockfs
from blockfs._stores import retries
from tensorproof.gcs import GcsServer

# These keep the clients on loopback. gcsfs reads one of them when it is imported.
os.environ.update(
    GCSFS_NO_TELEMETRY="1",
    NO_GCE_CHECK="true",
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    AWS_EC2_METADATA_DISABLED="true",
)

DEADLINE = 30


class Source:
    """Files for a BlockCache. It logs fetches, and can hold them until it is told to go on."""

    def __init__(self):
        self.files = {"a": bytes(range(256)), "b": bytes(reversed(range(256)))}
        self.fetches = []
        self.failures = []  # Raised by the next fetches, one each.
        self._lock = threading.Lock()  # Guards taking a failure.
        self._arrivals = threading.Semaphore(0)
        self._open = threading.Event()
        self._open.set()

    def __call__(self, key, offset, size):
        gate, data = self._open, self.files[key][offset : offset + size]
        with self._lock:
            failure = self.failures.pop(0) if self.failures else None
        self.fetches.append((key, offset, size))
        if not gate.is_set():
            self._arrivals.release()
            gate.wait(DEADLINE)
        if failure:
            raise failure
        return data

    def hold(self):
        """Holds later fetches, each with the bytes that it found, until the returned event is set."""
        self._open = threading.Event()
        return self._open

    def pass_later_fetches(self):
        self.hold().set()

    def wait_for_held(self, count=1):
        for _ in range(count):
            assert self._arrivals.acquire(timeout=DEADLINE)


@pytest.fixture
def source():
    files = Source()
    yield files
    files._open.set()


@pytest.fixture
def background():
    with ThreadPoolExecutor(16) as pool:
        yield pool


@pytest.fixture(scope="session")
def noise():
    return lambda size, seed=0: random.Random(seed).randbytes(size)


@pytest.fixture(autouse=True)
def _fresh_and_quick(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_DELAY", 0.001)
    yield
    blockfs.BlockFileSystem.clear_instance_cache()


@pytest.fixture
def server():
    with GcsServer(buckets=["bkt"]) as running:
        yield running


class Moto:
    """A WSGI application in front of moto, which logs requests and can answer them in its own way."""

    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._application = DomainDispatcherApplication(create_backend_app)
        self.requests = []
        self.interfere = None  # Gets a request and a call that carries it out. May return another answer.

    def __call__(self, environ, start_response):
        from werkzeug.wrappers import Request, Response

        request, answers = Request(environ), []
        self.requests.append(request)

        def carry_out():
            answers.append(Response.from_app(self._application, environ, buffered=True))

        other = self.interfere and self.interfere(request, carry_out)
        if not answers:
            request.get_data() if other else carry_out()
        answer = Response(other[1], other[0]) if other else answers[0]
        return answer(environ, start_response)


@pytest.fixture(scope="module")
def moto():
    return Moto()


@pytest.fixture(scope="module")
def s3_options(moto):
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    listener = make_server("127.0.0.1", 0, moto, threaded=True)
    thread = threading.Thread(target=listener.serve_forever)
    thread.start()
    yield {"key": "testing", "secret": "testing", "endpoint_url": f"http://127.0.0.1:{listener.port}"}
    listener.shutdown()
    thread.join(DEADLINE)


@pytest.fixture
def connect(server):
    """Makes a blockfs on the server, with a cache of its own."""
    return lambda **options: blockfs.BlockFileSystem(
        server.filesystem(), skip_instance_cache=True, **{"timeout": DEADLINE, **options}
    )


@pytest.fixture
def fs(connect):
    return connect(block_size=16, max_bytes=1024)


@pytest.fixture
def options(server):
    """The storage options for a blockfs::gs:// URL."""
    return {"gs": server.storage_options}


@pytest.fixture
def downloads(server):
    """The parts of objects that have been asked for, as (start, end) in order of their start."""

    def part(request):
        first, last = request.range.removeprefix("bytes=").split("-")
        whole = range(len(server.get(request.bucket, request.object)))
        span = whole[int(first) : int(last) + 1] if first else whole[-int(last) :]
        return span.start, span.stop

    return lambda: sorted(part(request) for request in server.requests if request.operation == "read")


@pytest.fixture
def operations(server):
    """The kinds of the requests since the last call."""

    def since():
        found = [request.operation for request in server.requests]
        server.requests.clear()
        return found

    return since
