"""DLPack for host memory.

NumPy makes and consumes the capsules, and so owns their deleters. It knows no bfloat16, which therefore
passes as uint16 with the type code changed in the capsule.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from ml_dtypes import bfloat16
from numpy.typing import NDArray

from reference_runtime._core import dtypes
from reference_runtime._core.errors import InvalidArgumentError

_T = TypeVar("_T")

HOST = (1, 0)
CUDA = 2
_HOST_KINDS = (1, 3, 11)  # plain, and pinned by CUDA or ROCm
_UINT, _BFLOAT = 1, 4
_READ_ONLY, _IS_COPIED = 1, 2
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"

_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class NotExportableError(InvalidArgumentError, BufferError):
    """Consumers expect a `BufferError`."""


class _Header(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Header),
    )


def _header(capsule: object) -> _Header:
    if _is_capsule(capsule, _LEGACY):
        return _Header.from_address(_pointer(capsule, _LEGACY))
    if not _is_capsule(capsule, _VERSIONED):
        raise InvalidArgumentError("the producer gave no DLPack capsule, or one that was used already")
    managed = _Versioned.from_address(_pointer(capsule, _VERSIONED))
    if managed.version[0] != 1:
        raise InvalidArgumentError(f"the capsule is of DLPack {managed.version[0]}, and only 1 is known")
    header: _Header = managed.tensor
    return header


def import_from(producer: Any, importers: Mapping[tuple[int, int] | None, Callable[[Any], _T]]) -> _T:
    """Give the producer to the importer for its DLPack device."""
    if not (hasattr(producer, "__dlpack__") and hasattr(producer, "__dlpack_device__")):
        raise InvalidArgumentError(f"{type(producer).__name__} lacks __dlpack__ or __dlpack_device__")
    try:
        if hasattr(producer, "resolve_neg"):  # PyTorch would export a lazily negated view without its sign
            producer = producer.resolve_neg()
        kind, index = map(int, producer.__dlpack_device__())
        if importer := importers.get(HOST if kind in _HOST_KINDS else (kind, index)):
            return importer(producer)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"cannot import the {type(producer).__name__}: {error}") from error
    raise InvalidArgumentError(f"the context has no device with DLPack type {kind} and index {index}")


def must_copy(borrowed: bool, max_version: tuple[int, int] | None, copy: bool | None) -> bool | None:
    """Variables and other tensors may share a tensor's own memory, and PyTorch writes to what is marked
    read-only. So that memory is shared only on request, and only with the mark.
    """
    if borrowed:
        return copy
    if copy is False and not _is_versioned(max_version):
        raise NotExportableError("a consumer from before DLPack 1.0 cannot be told that memory is read-only")
    return copy is not False


def flagged(capsule: object, copied: bool) -> object:
    """The capsule, marked as a copy or else as read-only if it has room for that."""
    if _is_capsule(capsule, _VERSIONED):
        _Versioned.from_address(_pointer(capsule, _VERSIONED)).flags |= _IS_COPIED if copied else _READ_ONLY
    return capsule


def _is_versioned(max_version: tuple[int, int] | None) -> bool:
    return max_version is not None and max_version[0] >= 1


def export_array(array: NDArray[Any], **options: Any) -> object:
    versioned = _is_versioned(options.get("max_version"))
    # PyTorch cannot take negative strides, and the old capsule cannot say that memory is read-only.
    shareable = min(array.strides, default=0) >= 0 and (versioned or array.flags.writeable)
    if not shareable and options.get("copy") is False:
        raise NotExportableError("the tensor's memory cannot be shared with this consumer without a copy")
    view = (array if shareable else array.copy()).view(np.uint16 if array.dtype == bfloat16 else array.dtype)
    if versioned and not options.get("copy"):
        view.flags.writeable = False
    capsule = view.__dlpack__(**options)
    if array.dtype == bfloat16:
        _header(capsule).code = _BFLOAT
    return capsule


def import_array(producer: Any) -> NDArray[Any]:
    try:
        capsule = producer.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = producer.__dlpack__()
    header, legacy = _header(capsule), _is_capsule(capsule, _LEGACY)
    is_bfloat = (header.code, header.bits) == (_BFLOAT, 16)
    if is_bfloat:
        header.code = _UINT
    array = np.from_dlpack(_Opened(capsule))
    if is_bfloat:
        header.code = _BFLOAT  # the structure is the producer's, and `array` keeps it alive
    if not array.flags.aligned:
        array = array.copy()
    elif legacy and array.size:
        array = np.asarray(_Writable(array))
    return array.view(bfloat16 if is_bfloat else dtypes.as_dtype(array.dtype))


class _Opened:
    """A producer of a capsule that exists already."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return HOST


class _Writable:
    """NumPy marks all that comes in an old capsule as read-only, which would bar passing it on in one."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array
        self.__array_interface__ = {**array.__array_interface__, "data": (array.ctypes.data, False)}
