"""The S3 server that the environment names, behind a proxy that delays each request."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from benchmarks.groups._bucket import LATENCY, Traffic, served_by
from tensorproof import FaultProxy
from tensorproof.gcs import Latency

BUCKET = "scratch"


def seaweedfs() -> str | None:
    """Needs the server that CI uses."""
    is_there = os.environ.get("AWS_ENDPOINT_URL", "").startswith("http://127.0.0.1:")
    return None if is_there else "it needs an S3 server: run it under .ci/with-seaweedfs"


@dataclass(frozen=True)
class SlowS3:
    """The proxy at `url`."""

    url: str
    _commands: IO[str]
    _answers: IO[str]

    def traffic(self) -> Traffic:
        """The traffic since the last call."""
        print(file=self._commands, flush=True)
        return Traffic(*map(int, self._answers.readline().split()))


@contextmanager
def slow_s3() -> Iterator[SlowS3]:
    """The proxy has a process of its own, so that it shares no GIL with the clients."""
    with served_by(__name__) as proxy:
        yield SlowS3(*proxy)


if __name__ == "__main__":
    with FaultProxy(os.environ["AWS_ENDPOINT_URL"]) as running, running.inject(Latency(LATENCY)):
        print(running.url, flush=True)
        for _ in sys.stdin:
            log = list(running.requests)
            running.requests.clear()
            fetched = sum(each.bytes_sent for each in log if each.operation == "read")
            print(len(log), fetched, sum(each.bytes_received for each in log), flush=True)
