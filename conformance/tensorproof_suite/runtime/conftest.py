"""The fixtures through which runtime cases reach the backend."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from tensorproof import Backend
from tensorproof_suite.runtime._support.cases import Mode
from tensorproof_suite.runtime._support.optional.pool import WorkerPool
from tensorproof_suite.runtime._support.runtime import Runtime


@pytest.fixture
def runtime(proof_runtime: Backend, mode: Mode) -> Iterator[Runtime]:
    """A context in the case's mode. It opens on first use, so a failure to open belongs to the case."""
    with closing(Runtime.in_mode(proof_runtime, mode)) as runtime:
        yield runtime


@pytest.fixture(scope="session")
def worker_pool(proof_runtime: Backend) -> Iterator[WorkerPool]:
    """The workers start when a case first needs them."""
    with closing(WorkerPool(proof_runtime)) as pool:
        yield pool
