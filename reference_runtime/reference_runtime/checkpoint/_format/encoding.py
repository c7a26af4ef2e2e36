"""A tensor's bytes in a data file, to and from arrays."""

import itertools
import math
import reprlib
import sys
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import InvalidArgumentError, UnimplementedError
from reference_runtime.checkpoint._format import datatypes
from reference_runtime.checkpoint._format.index import Entry
from reference_runtime.checkpoint._format.primitives import Damaged, extend_crc, mask, read_varint, varint
from reference_runtime.checkpoint._stores.storage import Bytes

NDArray: TypeAlias = npt.NDArray[Any]
ByteOrder: TypeAlias = Literal["little", "big"]

_MAX_NUMPY_RANK = 64
_CHECKSUM_SIZE = 4
_BYTE = np.dtype(np.uint8)


class Encoded(NamedTuple):
    dtype: int
    shape: Shape
    pieces: list[Bytes]
    crc: int

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))


def check_size(entry: Entry) -> None:
    """Checks the shape against the size, so that a tensor which fits in its file has few enough elements."""
    count = math.prod(entry.shape)
    dtype = datatypes.FIXED_WIDTH.get(entry.dtype)
    if entry.size < count if dtype is None else entry.size != count * dtype.itemsize:
        kind = datatypes.name_of(entry.dtype)
        raise Damaged(f"the index gives {entry.size} bytes for {kind} of shape {list(entry.shape)}")


def check_crc(entry: Entry, crc: int) -> None:
    if mask(crc) != entry.crc:
        raise Damaged(f"the checksum of its {entry.size} bytes at offset {entry.offset} does not match")


def empty(shape: Shape, dtype: DType) -> NDArray:
    try:
        return np.empty(shape, dtype)
    except ValueError:
        check_rank(shape)
        raise Damaged(f"its shape {list(shape)} is too large for any array") from None


def check_rank(shape: Shape) -> None:
    if len(shape) > _MAX_NUMPY_RANK:
        raise UnimplementedError(f"it has {len(shape)} dimensions, and NumPy allows {_MAX_NUMPY_RANK}")


def bytes_of(array: NDArray) -> Bytes:
    """A view, if the array is contiguous."""
    return array.ravel().view(_BYTE)


def swap_bytes(array: NDArray) -> None:
    """In place, on a contiguous array. Each half of a complex number is swapped by itself."""
    width = array.itemsize // 2 if array.dtype.kind == "c" else array.itemsize
    bytes_of(array).view(f"u{width}").byteswap(inplace=True)


def decode_strings(entry: Entry, data: bytes, order: ByteOrder) -> NDArray:
    count = math.prod(entry.shape)
    lengths, at = list(data[:count]), count
    if not data[:count].isascii():  # Some length takes more than a byte.
        at = 0
        for element in range(count):
            lengths[element], at = read_varint(data, at)
    start = at + _CHECKSUM_SIZE
    if start + sum(lengths) != len(data):
        raise Damaged(f"the lengths of its strings do not add up to its {len(data)} bytes")
    crc = _crc_of_lengths(lengths, order)
    if mask(crc).to_bytes(_CHECKSUM_SIZE, order) != data[at:start]:
        raise Damaged("the checksum of its string lengths does not match")
    check_crc(entry, extend_crc(crc, np.frombuffer(data, np.uint8, offset=at)))
    strings = empty(entry.shape, datatypes.OBJECT)
    edges = itertools.pairwise(itertools.accumulate(lengths, initial=start))
    strings.ravel()[:] = np.fromiter((data[begin:end] for begin, end in edges), object, count)
    return strings


def _crc_of_lengths(lengths: list[int], order: ByteOrder) -> int:
    if max(lengths, default=0) < 2**32:
        return extend_crc(0, np.array(lengths, "<u4" if order == "little" else ">u4").tobytes())
    return extend_crc(0, b"".join(n.to_bytes(4 if n < 2**32 else 8, order) for n in lengths))


def check_variants(entry: Entry, data: bytes, order: ByteOrder) -> None:
    """Their content means something only to TensorFlow, but their checksums can be followed."""
    if order == "big":
        raise UnimplementedError("the layout of big-endian variants is not defined")
    crc = at = 0
    for element in range(math.prod(entry.shape)):
        length, at = read_varint(data, at)
        end = at + length
        if end + _CHECKSUM_SIZE > len(data):
            raise Damaged(f"its element {element} does not fit")
        crc = extend_crc(extend_crc(crc, length.to_bytes(8, order)), data[at:end])
        at = end + _CHECKSUM_SIZE
        if data[end:at] != mask(crc).to_bytes(_CHECKSUM_SIZE, order):
            raise Damaged(f"the checksum of its element {element} does not match")
        crc = extend_crc(crc, data[end:at])
    if at != len(data):
        raise Damaged(f"its elements do not add up to its {len(data)} bytes")
    check_crc(entry, crc)


def encode(value: object) -> Encoded:
    """Little-endian. A contiguous array is not copied."""
    array = _as_array(value)
    if array.dtype.kind in "OSUT":
        return _encode_strings(array)
    number = datatypes.number_of(array.dtype)
    if number is None:
        raise InvalidArgumentError(f"TensorFlow has no dtype for {array.dtype}")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if sys.byteorder == "big":
        swap_bytes(array := array.copy())
    data = bytes_of(array)
    return Encoded(number, array.shape, [data], mask(extend_crc(0, data)))


def _as_array(value: object) -> NDArray:
    if np.ma.is_masked(value):
        raise InvalidArgumentError("a checkpoint cannot hold masked values: fill them first")
    try:
        array = np.asarray(value)
    except UnicodeDecodeError:  # Both text and bytes.
        return np.asarray(value, object)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"it cannot be made an array: {error}") from None
    # NumPy's fixed-width strings drop trailing NULs, and would take a number among strings for text.
    return np.asarray(value, object) if array.dtype.kind in "SU" else array


def _encode_strings(array: NDArray) -> Encoded:
    strings = [_as_bytes(element) for element in array.ravel().tolist()]
    lengths = [len(string) for string in strings]
    crc = _crc_of_lengths(lengths, "little")
    body = b"".join([mask(crc).to_bytes(_CHECKSUM_SIZE, "little"), *strings])
    pieces = [np.frombuffer(piece, np.uint8) for piece in (b"".join(map(varint, lengths)), body)]
    return Encoded(datatypes.STRING, array.shape, pieces, mask(extend_crc(crc, body)))


def _as_bytes(element: object) -> bytes:
    if isinstance(element, bytes):
        return element
    if not isinstance(element, str):
        raise InvalidArgumentError(
            f"expected numbers of one dtype, or strings, but found {reprlib.repr(element)}"
        )
    try:
        return element.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"{reprlib.repr(element)} has no UTF-8 form") from None
