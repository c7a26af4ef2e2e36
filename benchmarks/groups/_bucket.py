"""A bucket on the bundled GCS server, in a process of its own so that it shares no GIL with its readers."""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPResponse
from typing import IO, Any, Protocol
from urllib.parse import urlsplit

import numpy as np

from tensorproof._gcs.clients import plain_gcsfs
from tensorproof._gcs.control import PREFIX
from tensorproof.gcs import GcsServer

MIB = 2**20
LATENCY = 0.02

_WAIT_SECONDS = 60


def noise(size: int, seed: int = 0) -> bytes:
    """Random bytes, the same in every run."""
    return np.random.default_rng(seed).bytes(size)


@dataclass(frozen=True)
class Traffic:
    """What the server was asked for, by its own log."""

    requests: int
    bytes_fetched: int
    bytes_stored: int


class Counted(Protocol):
    """A server that counts what it is asked for."""

    def traffic(self) -> Traffic:
        """The traffic since the last call."""


@dataclass(frozen=True)
class Bucket:
    """The bucket on the server at `url`."""

    url: str

    @property
    def storage_options(self) -> dict[str, str]:
        """What keeps a gcsfs on this server."""
        return {"token": "anon", "endpoint_url": self.url}

    def gcsfs(self, **options: Any) -> Any:
        """A new gcsfs, which has no connection yet and has listed nothing."""
        return plain_gcsfs({**self.storage_options, **options})

    def put(self, name: str, data: bytes) -> str:
        """Store an object, and return its path."""
        self._ask("POST", f"/upload/storage/v1/b/bucket/o?uploadType=media&name={name}", data)
        return f"bucket/{name}"

    def drain(self, path: str) -> int:
        """Download an object on a bare socket, keep none of it, and return its length."""
        buffer, length = bytearray(MIB), 0
        with self._reply("GET", f"/download/storage/v1/b/{path.replace('/', '/o/')}?alt=media") as reply:
            while count := reply.readinto(buffer):
                length += count
        return length

    def traffic(self) -> Traffic:
        """The traffic since the last call."""
        log = json.loads(self._ask("GET", f"{PREFIX}requests"))["requests"]
        self._ask("DELETE", f"{PREFIX}requests")
        fetched = sum(entry["bytes_sent"] for entry in log if entry["operation"] == "read")
        return Traffic(len(log), fetched, sum(entry["bytes_received"] for entry in log))

    def delay(self, seconds: float) -> None:
        """Make every later request wait so long."""
        self._ask("POST", f"{PREFIX}rules", json.dumps({"fault": "latency", "seconds": seconds}).encode())

    def _ask(self, method: str, target: str, body: bytes | None = None) -> bytes:
        with self._reply(method, target, body) as reply:
            return reply.read()

    @contextmanager
    def _reply(self, method: str, target: str, body: bytes | None = None) -> Iterator[HTTPResponse]:
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=_WAIT_SECONDS)) as connection:
            connection.request(method, target, body)
            reply = connection.getresponse()
            if reply.status >= 400:
                raise OSError(f"{method} {target} got HTTP {reply.status}: {reply.read()!r}")
            yield reply


@contextmanager
def served_by(module: str) -> Iterator[tuple[str, IO[str], IO[str]]]:
    """Run a module that prints the URL of its server, and give the URL and the module's input and output."""
    command = [sys.executable, "-m", module]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdin
            assert server.stdout
            url = server.stdout.readline().strip()
            if not url:
                raise RuntimeError(f"the server of {module} did not start")
            yield url, server.stdin, server.stdout
        finally:
            server.kill()


@contextmanager
def slow_bucket() -> Iterator[Bucket]:
    """An empty bucket that answers after LATENCY."""
    with served_by(__name__) as (url, _, _):
        bucket = Bucket(url)
        bucket.delay(LATENCY)
        yield bucket


if __name__ == "__main__":
    with GcsServer(buckets=["bucket"]) as running:
        print(running.url, flush=True)
        sys.stdin.read()  # It ends when the parent does, however that happens.
