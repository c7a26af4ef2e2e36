"""The fixture through which every runtime case reaches the backend."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from tensorproof import Backend, ContextOptions
from tensorproof_suite.runtime._support.runtime import Runtime


@pytest.fixture
def runtime(proof_runtime: Backend) -> Iterator[Runtime]:
    """A context with default options. It opens on first use, so a failure to open belongs to the case."""
    with closing(Runtime(proof_runtime, ContextOptions())) as runtime:
        yield runtime
