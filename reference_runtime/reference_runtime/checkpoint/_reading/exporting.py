"""A checkpoint's tensors as an .npz or safetensors file, written one tensor at a time."""

import contextlib
import json
import math
import os
import secrets
import sys
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np

from reference_runtime._core.dtypes import DType
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime.checkpoint._format import encoding
from reference_runtime.checkpoint._format.encoding import NDArray
from reference_runtime.checkpoint._reading.data import Progress
from reference_runtime.checkpoint._reading.reader import Checkpoint
from reference_runtime.checkpoint._stores.local import LocalStorage
from reference_runtime.checkpoint._stores.storage import Location, absolute, is_url, raising_status

_SAFETENSORS_DTYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
_NPZ_DTYPES = {*_SAFETENSORS_DTYPES, "complex128"} - {"bfloat16", "float8_e4m3fn", "float8_e5m2"}
# Each holds every value of the narrow dtypes whose names start that way.
_WIDER = {"bfloat": "float32", "float": "float32", "int": "int8", "uint": "uint8"}
_MAX_PADDING = 64 * 2**20
_MAX_ZIP_NAME = 65_000


@dataclass
class Export:
    """The names that were `written`, and the tensors that the format could not hold as they were.

    `widened` has the dtype that each was given, which changes no value, and `skipped` the reason for each.
    """

    written: list[str] = field(default_factory=list)
    widened: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)


def export(
    checkpoint: Checkpoint,
    path: Location,
    names: Iterable[str] | None = None,
    progress: Progress | None = None,
) -> Export:
    """Writes these tensors, or all, to a local file, whole or not at all. Its suffix chooses the format.

    `progress` is called with the stored size of each tensor that is done.
    """
    path = absolute(path)
    is_npz = path.lower().endswith(".npz")
    if is_url(path) or not (is_npz or path.lower().endswith(".safetensors")):
        raise InvalidArgumentError(
            "the file to export to must be a local path that ends in .npz or .safetensors"
        )
    if os.path.isdir(path):
        raise InvalidArgumentError(f"cannot export to {path}: it is a folder")
    if isinstance(names, str):
        raise InvalidArgumentError(f"expected several names, not the one string {names!r}")
    result = Export()
    dtypes = {}
    for name in dict.fromkeys(checkpoint if names is None else names):
        if (dtype := _choose_dtype(checkpoint, name, is_npz, result)) is not None:
            dtypes[name] = dtype
    if is_npz:
        for name in [name for name in dtypes if name.endswith(".npy") and name[:-4] in dtypes]:
            del dtypes[name]
            result.widened.pop(name, None)
            result.skipped[name] = f"numpy.load would give {name[:-4]!r} for that name"
    else:  # Widest first, so that every tensor is aligned.
        dtypes = dict(sorted(dtypes.items(), key=lambda item: -item[1].itemsize))

    def arrays() -> Iterator[tuple[str, NDArray]]:
        for name, array in checkpoint.read_many(dtypes):
            yield name, array.astype(dtypes[name], copy=False)
            del array
            if progress:
                progress(checkpoint.nbytes(name))

    with raising_status(f"cannot write {path}"), _replacing(path) as file:
        if is_npz:
            _write_npz(file, arrays(), result)
        else:
            _write_safetensors(file, _safetensors_header(checkpoint, dtypes), arrays())
    result.written = [name for name in dtypes if name not in result.skipped]
    return result


def _choose_dtype(checkpoint: Checkpoint, name: str, is_npz: bool, result: Export) -> DType | None:
    dtype, kind = checkpoint.dtype(name), checkpoint.dtype_name(name)
    if not _is_valid_name(name, is_npz):
        result.skipped[name] = "the format does not allow its name"
    elif dtype.name in (_NPZ_DTYPES if is_npz else _SAFETENSORS_DTYPES) or (is_npz and kind == "string"):
        return dtype
    elif wider := next((wide for start, wide in _WIDER.items() if kind.startswith(start)), None):
        result.widened[name] = wider
        return np.dtype(wider)
    else:
        result.skipped[name] = f"the format has no {kind}"
    return None


def _is_valid_name(name: str, is_npz: bool) -> bool:
    try:
        size = len(name.encode())
    except UnicodeEncodeError:
        return False
    return "\0" not in name and size <= _MAX_ZIP_NAME if is_npz else name != "__metadata__"


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[BinaryIO]:
    storage, path = LocalStorage(), os.path.realpath(path)
    folder = os.path.dirname(path)
    storage.make_folder(folder)
    scratch = os.path.join(folder, f".export-{secrets.token_hex(8)}")
    try:
        with storage.create(scratch) as file:
            yield file
        storage.move(scratch, path)
    finally:
        storage.remove(scratch)


def _write_npz(file: BinaryIO, arrays: Iterator[tuple[str, NDArray]], result: Export) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            if array.dtype.hasobject:
                # Object arrays would need pickle, which numpy.load rightly refuses.
                if reason := _why_not_fixed_width(array):
                    result.skipped[name] = reason
                    continue
                array = array.astype(bytes)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
            del array


def _why_not_fixed_width(strings: NDArray) -> str | None:
    lengths = [len(string) for string in strings.flat]
    if any(string.endswith(b"\0") for string in strings.flat):
        return "NumPy's strings cannot end in NUL"
    if max(lengths, default=0) * len(lengths) > 4 * sum(lengths) + _MAX_PADDING:
        return "its strings differ too much in length to be padded to one"
    return None


def _safetensors_header(checkpoint: Checkpoint, dtypes: dict[str, DType]) -> bytes:
    # Not by the safetensors package, which needs every tensor in memory at once.
    header, offset = {}, 0
    for name, dtype in dtypes.items():
        shape = checkpoint.shape(name)
        start, offset = offset, offset + math.prod(shape) * dtype.itemsize
        header[name] = {
            "dtype": _SAFETENSORS_DTYPES[dtype.name],
            "shape": shape,
            "data_offsets": [start, offset],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _write_safetensors(file: BinaryIO, header: bytes, arrays: Iterator[tuple[str, NDArray]]) -> None:
    file.write(header)
    for _, array in arrays:
        if sys.byteorder == "big":
            encoding.swap_bytes(array)
        file.write(encoding.bytes_of(array).data)
        del array
