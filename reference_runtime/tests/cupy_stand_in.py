"""As much of CuPy as the driver calls, over NumPy, with two GPUs."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np

made = []
"""For each new array, the GPU that was current and the limit of the pool in use."""
unfinished = []
"""The calls that a GPU could still be running, since nothing has waited for them."""
_gpus, _allocators = [None], [None]


class ndarray(np.ndarray):
    def __dlpack__(self, *, copy=None, **options):
        if copy is True:
            raise BufferError("CuPy copies only to the CPU")
        return super().__dlpack__(copy=copy, **options)

    def __dlpack_device__(self):
        return 2, 0


class _Stream(nullcontext):
    def synchronize(self):
        unfinished.clear()


class _Pool(dict):
    def set_limit(self, size):
        self[_gpus[-1]] = size

    def malloc(self):
        return self.get(_gpus[-1])

    free_all_blocks = dict.clear


@contextmanager
def _pushed(stack, value):
    stack.append(value)
    try:
        yield
    finally:
        stack.pop()


def _allocating(function):
    def allocate(*args, **kwargs):
        made.append((_gpus[-1], _allocators[-1]()))
        unfinished.append(function.__name__)
        return asarray(function(*args, **kwargs))

    return allocate


def asarray(value):
    return np.asarray(value).view(ndarray)


array, exp = _allocating(np.array), _allocating(np.exp)
from_dlpack, asnumpy, may_share_memory = asarray, np.array, np.may_share_memory
cuda = SimpleNamespace(
    runtime=SimpleNamespace(
        getDeviceCount=lambda: 2, getDeviceProperties=lambda index: {"totalGlobalMem": 1000 * (index + 1)}
    ),
    MemoryPool=_Pool,
    Device=lambda index: _pushed(_gpus, index),
    using_allocator=lambda allocator: _pushed(_allocators, allocator),
    Stream=SimpleNamespace(null=_Stream()),
)
