"""DLPack capsules, made and read field by field, since NumPy can neither show nor change most fields."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorproof.checks import expect, note_call
from tensorproof_suite.runtime._support.data import aligned
from tensorproof_suite.runtime._support.dtypes import BFLOAT16, Array, DType

HOST, CUDA, ROCM = 1, 2, 10
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
_BFLOAT_CODE = 4
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"
# A capsule keeps a pointer to its name, not a copy.
_USED = {name: b"used_" + name for name in (_LEGACY, _VERSIONED)}
_Deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Fields(ctypes.Structure):
    """DLTensor, with its two inner structures spelled out."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Fields), ("owner", ctypes.c_void_p), ("deleter", _Deleter))


class _ManagedVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("owner", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", _Fields),
    )


def _python_api(name: str, result: Any, *arguments: Any) -> Any:
    """A prototype of our own: the attributes of `ctypes.pythonapi` are shared with the backend."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new_capsule = _python_api(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
_is_named = _python_api("PyCapsule_IsValid", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)
_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
_rename = _python_api("PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p)


def type_fields(dtype: DType) -> tuple[int, int, int]:
    """The code, bits and lanes."""
    return _BFLOAT_CODE if dtype == BFLOAT16 else _TYPE_CODES[dtype.kind], 8 * dtype.itemsize, 1


def compact_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))


# A backend may call a deleter at any later time, so what it would touch is never freed.
_EVERY_PRODUCER: list["Producer"] = []


class Producer:
    """Offers an aligned copy of `values` in an unversioned capsule. `fields` overrule those of the tensor.

    Its deleter counts its calls and overwrites the memory, as freeing it might.
    """

    def __init__(
        self,
        values: Array,
        *,
        shape: tuple[int, ...] | None = None,
        strides: tuple[int, ...] | None = None,
        has_deleter: bool = True,
        **fields: int,
    ) -> None:
        self.memory = aligned(values if values.size else np.zeros(1, values.dtype))
        self.deletions = 0
        self._capsules: list[object] = []
        shape = values.shape if shape is None else shape
        self._shown = f"<DLPack producer of {values.dtype}{list(shape)}, strides={strides}, {fields}>"
        sizes = ctypes.c_int64 * len(shape)
        tensor = _Fields(
            self.memory.ctypes.data, HOST, 0, len(shape), *type_fields(values.dtype), sizes(*shape)
        )
        if strides is not None:
            tensor.strides = sizes(*strides)
        for name, value in fields.items():
            setattr(tensor, name, value)
        self._managed = _Managed(tensor, None, _Deleter(self._delete) if has_deleter else _Deleter())
        _EVERY_PRODUCER.append(self)

    def __repr__(self) -> str:
        return self._shown

    def __dlpack__(self, **options: object) -> object:
        self._capsules.append(_new_capsule(ctypes.addressof(self._managed), _LEGACY, None))
        return self._capsules[-1]

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._managed.tensor.device_type, self._managed.tensor.device_id

    @property
    def taken(self) -> int:
        """How many capsules a consumer has claimed, each of which it must delete."""
        return sum(_is_named(capsule, _USED[_LEGACY]) for capsule in self._capsules)

    def _delete(self, managed: int) -> None:
        self.deletions += 1
        self.memory.reshape(-1).view(np.uint8)[:] = 0xEE


@dataclass(frozen=True)
class Export:
    """What a producer's capsule holds. It is the consumer's until `delete`."""

    versioned: bool
    device: tuple[int, int]
    type: tuple[int, int, int]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int
    _managed: Any

    def values(self, dtype: DType) -> Array:
        """A copy of what host memory holds now."""
        values = np.empty(self.shape, dtype)
        for index in np.ndindex(self.shape):
            offset = dtype.itemsize * sum(at * step for at, step in zip(index, self.strides, strict=True))
            values[index] = np.frombuffer(ctypes.string_at(self.address + offset, dtype.itemsize), dtype)[0]
        return values

    def delete(self) -> None:
        if self._managed.deleter:
            note_call("the exported tensor's deleter")
            self._managed.deleter(ctypes.addressof(self._managed))


def consume(producer: Any, **options: object) -> Export:
    note_call(f"producer.__dlpack__({options})")
    capsule = producer.__dlpack__(**options)
    name = _VERSIONED if _is_named(capsule, _VERSIONED) else _LEGACY
    expect(_is_named(capsule, name), expected="a capsule named dltensor or dltensor_versioned", got=capsule)
    managed = (_Managed if name == _LEGACY else _ManagedVersioned).from_address(_pointer(capsule, name))
    _rename(capsule, _USED[name])
    tensor = managed.tensor
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    return Export(
        name == _VERSIONED,
        (tensor.device_type, tensor.device_id),
        (tensor.code, tensor.bits, tensor.lanes),
        shape,
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else compact_strides(shape),
        (tensor.data or 0) + tensor.byte_offset,
        managed,
    )
