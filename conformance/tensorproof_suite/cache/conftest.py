"""Each case makes its own cache, over a source of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pytest

from tensorproof_suite.cache._subject import CacheUnderTest


@pytest.fixture
def subject(proof_cache_factory: Any) -> Iterator[CacheUnderTest]:
    with closing(CacheUnderTest(proof_cache_factory)) as subject:
        yield subject
