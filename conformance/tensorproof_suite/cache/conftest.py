"""Each case makes its own cache, over a source of its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import pytest

from tensorproof_suite.cache._rig import Rig


@pytest.fixture
def rig(proof_cache_factory: Any) -> Iterator[Rig]:
    with closing(Rig(proof_cache_factory)) as rig:
        yield rig
