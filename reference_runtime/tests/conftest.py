import sys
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
