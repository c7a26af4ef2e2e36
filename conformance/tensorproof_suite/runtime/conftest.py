"""The fixture through which every runtime case reaches the backend."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from tensorproof import Backend, ContextOptions
from tensorproof_suite.runtime._support.modes import ACCELERATOR, ASYNC, Mode
from tensorproof_suite.runtime._support.runtime import Runtime


@pytest.fixture
def runtime(proof_runtime: Backend, mode: Mode) -> Iterator[Runtime]:
    """A context in the case's mode. It opens on first use, so a failure to open belongs to the case."""
    options = ContextOptions(asynchronous=mode is ASYNC, accelerators=int(mode is ACCELERATOR))
    with closing(Runtime(proof_runtime, options, accelerated=mode is ACCELERATOR)) as runtime:
        yield runtime
