"""GPUs, through CuPy.

Even counting GPUs starts CUDA, and no child that is forked after that can use it. So another process counts
them, and this one neither imports CuPy nor calls it until a GPU is used.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import logging
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ml_dtypes import bfloat16
from numpy.typing import NDArray

from reference_runtime._core import dlpack, dtypes
from reference_runtime._core.dtypes import Array

_log = logging.getLogger("reference_runtime")

_SECONDS_TO_COUNT = 120
_COUNT = """
import json, sys
sys.path[:] = sys.argv[1:]
try:
    import cupy
    runtime = cupy.cuda.runtime
    found = [runtime.getDeviceProperties(i)["totalGlobalMem"] for i in range(runtime.getDeviceCount())]
except Exception as error:  # no driver, no device, or a broken installation
    found = str(error)
print("\\n" + json.dumps(found))
"""


@functools.cache
def find_gpus() -> tuple[list[int], str]:
    """The bytes of memory of each, and why there are no more."""
    if importlib.util.find_spec("cupy") is None:
        return [], "CuPy is not installed; install the 'gpu' extra"
    found = _ask_cupy()
    if isinstance(found, str):
        _log.info("CuPy is installed, but finds no GPU: %s", found)
        return [], f"CuPy finds no GPU: {found}"
    return found, f"CuPy finds {len(found)}"


def _ask_cupy() -> list[int] | str:
    command = [sys.executable, "-P", "-c", _COUNT, *map(str, sys.path)]
    try:
        done = subprocess.run(command, input=b"", capture_output=True, timeout=_SECONDS_TO_COUNT)
        found: list[int] | str = json.loads(done.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        return f"it gave no answer in {_SECONDS_TO_COUNT} s"
    except OSError as error:
        return f"Python could not be started to ask it: {error}"
    except (IndexError, ValueError):
        return f"the process that asked it ended with status {done.returncode}"
    return found


class CudaDriver:
    """One GPU for one context, with a memory pool of its own.

    Every thread uses the GPU's null stream, so a value is ready for whichever thread's kernel reads it next.
    """

    # CuPy's bfloat16 is partial: `where`, for one, has no loop for it.
    lacks = dtypes.group(bfloat16)

    def __init__(self, index: int, memory: int | None) -> None:
        self.dlpack_device: tuple[int, int] | None = (dlpack.CUDA, index)
        self.capacity = memory or find_gpus()[0][index]
        self._index = index
        self._limit = memory
        self._lock = threading.Lock()  # there is one pool
        self._pool: Any = None  # until the GPU is used

    @functools.cached_property
    def xp(self) -> Any:
        return importlib.import_module("cupy")

    @contextmanager
    def active(self) -> Iterator[None]:
        cuda = self.xp.cuda
        with cuda.Device(self._index), cuda.Stream.null, cuda.using_allocator(self._own_pool().malloc):
            yield

    def _own_pool(self) -> Any:
        """With the GPU current, since a pool's limit is for that one."""
        with self._lock:
            if self._pool is None:
                pool = self.xp.cuda.MemoryPool()
                if self._limit is not None:
                    pool.set_limit(size=self._limit)
                self._pool = pool
            return self._pool

    def download(self, value: Array) -> NDArray[Any]:
        array: NDArray[Any] = self.xp.asnumpy(value)
        return array

    def synchronize(self) -> None:
        if self._pool is not None:
            with self.active():
                self.xp.cuda.Stream.null.synchronize()

    def release_unused(self) -> None:
        if self._pool is not None:
            with self.active():
                self._pool.free_all_blocks()
