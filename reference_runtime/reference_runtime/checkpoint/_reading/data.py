"""Reading tensors from a checkpoint's data files.

Nothing is allocated for a tensor before its shape has been checked against its size, and its size against
its file. No byte is fetched that does not belong to a tensor that was asked for.
"""

import contextlib
import itertools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TypeAlias, TypeVar

import msgspec
import numpy as np

from reference_runtime._core.errors import DataLossError, Error, UnimplementedError
from reference_runtime.checkpoint._format import datatypes, encoding, naming, other_formats, slices
from reference_runtime.checkpoint._format.encoding import ByteOrder, NDArray
from reference_runtime.checkpoint._format.index import Entry, Header
from reference_runtime.checkpoint._format.primitives import Damaged, extend_crc
from reference_runtime.checkpoint._stores.connect import connect
from reference_runtime.checkpoint._stores.storage import (
    Bytes,
    File,
    Options,
    Storage,
    as_status,
    raising_status,
)

T = TypeVar("T")
Prefetched: TypeAlias = Mapping[tuple[int, int, int], Bytes]
"""Bytes that were fetched ahead, by shard, offset and size."""
Progress: TypeAlias = Callable[[int], object]

NO_PREFETCH: Prefetched = {}
MAX_SHARED_REQUEST = 4 * 2**20
"""Neighbouring tensors share a request up to this size."""

_BATCH_SIZE = 8 * MAX_SHARED_REQUEST
_MAX_OPEN_FILES = 64


class DataFiles:
    def __init__(self, storage: Storage, prefix: str, header: Header) -> None:
        self._storage = storage
        self._prefix = prefix
        self._shards = header.shards
        self._order: ByteOrder = "big" if header.big_endian else "little"
        self._files: dict[int, File] = {}
        self._lock = threading.Lock()  # Guards changes to _files.

    def close(self) -> None:
        with self._lock:
            self._files.clear()

    def read(self, name: str, entry: Entry, prefetched: Prefetched = NO_PREFETCH) -> NDArray:
        if entry.dtype not in datatypes.FIXED_WIDTH and entry.dtype != datatypes.STRING:
            raise UnimplementedError(
                f"tensor {name!r} of {self._storage.describe(self._prefix)} has the dtype "
                f"{datatypes.name_of(entry.dtype)}, whose values only TensorFlow can decode"
            )
        if not entry.parts:
            return self._with_one_retry(self._read_stored, name, entry, prefetched)
        regions = self._regions(name, entry)
        try:
            whole = encoding.empty(entry.shape, datatypes.FIXED_WIDTH.get(entry.dtype, datatypes.OBJECT))
        except (Damaged, MemoryError) as error:
            raise self._status_of(error, name, None) from None
        for region, part in zip(regions, entry.stored(), strict=True):
            whole[region or ...] = self._with_one_retry(self._read_stored, name, part, prefetched)
        return whole

    def verify(self, name: str, entry: Entry, prefetched: Prefetched, progress: Progress) -> None:
        """Numbers are checked a chunk at a time, however large the tensor is."""
        if entry.parts:
            self._regions(name, entry)
        for part in entry.stored():
            self._with_one_retry(partial(self._verify_stored, progress), name, part, prefetched)

    def prefetching(
        self, names: Iterable[str], entry_of: Callable[[str], Entry]
    ) -> Iterator[tuple[str, Prefetched]]:
        """Each name, with the bytes of a batch of small remote tensors that it may be among."""
        if not self._storage.remote:
            yield from zip(names, itertools.repeat(NO_PREFETCH))
            return
        remaining = iter(names)
        while True:
            batch, entries, size = [], [], 0
            for name in remaining:
                batch.append(name)
                with contextlib.suppress(KeyError, Damaged):  # Reported when it is read.
                    parts = [part for part in entry_of(name).stored() if part.size <= MAX_SHARED_REQUEST]
                    if (more := sum(part.size for part in parts)) <= _BATCH_SIZE:
                        entries += parts
                        size += more
                if size >= _BATCH_SIZE:
                    break
            if not batch:
                return
            yield from zip(batch, itertools.repeat(self._fetch(entries)))

    def _fetch(self, entries: Iterable[Entry]) -> Prefetched:
        """In few requests. What is damaged or missing is left to `read`."""
        spans = {(entry.shard, entry.offset, entry.size) for entry in entries if entry.size}
        requests: list[list[tuple[int, int, int]]] = []
        start, next_offset = 0, None
        for shard, offset, size in sorted(spans):
            if next_offset != (shard, offset) or offset + size - start > MAX_SHARED_REQUEST:
                requests.append([])
                start = offset
            requests[-1].append((shard, offset, size))
            next_offset = shard, offset + size
        with raising_status(f"cannot read the data of {self._storage.describe(self._prefix)}"):
            replies = self._storage.map(self._fetch_adjacent, requests)
        return {span: data for reply in replies for span, data in reply.items()}

    def _fetch_adjacent(self, request: list[tuple[int, int, int]]) -> Prefetched:
        (shard, start, _), end = request[0], sum(request[-1][1:])
        with contextlib.suppress(FileNotFoundError):
            if end <= (file := self._file(shard)).size:
                buffer = np.empty(end - start, np.uint8)
                file.read_into(buffer, start)
                return {span: buffer[span[1] - start :][: span[2]] for span in request}
        return NO_PREFETCH

    def _with_one_retry(
        self, step: Callable[[Entry, Prefetched], T], name: str, entry: Entry, prefetched: Prefetched
    ) -> T:
        try:
            if self._storage.remote:
                # The bytes may have been damaged on the way rather than at rest.
                with contextlib.suppress(Damaged):
                    return step(entry, prefetched)
            return step(entry, NO_PREFETCH)
        except (Damaged, UnimplementedError) as error:
            raise self._status_of(error, name, entry.shard) from None
        except (OSError, MemoryError) as error:
            raise self._status_of(error, name, entry.shard) from error

    def _status_of(self, error: Exception, name: str, shard: int | None) -> Error:
        path = self._prefix + naming.INDEX if shard is None else self._path(shard)
        what = f"tensor {name!r} in {self._storage.describe(path)}"
        if isinstance(error, OSError | MemoryError):
            return as_status(error, f"cannot read {what}")
        if isinstance(error, UnimplementedError):
            return UnimplementedError(f"cannot read {what}: {error}")
        hint = ""
        if shard is not None and (file := self._files.get(shard)):
            with contextlib.suppress(OSError):
                hint = other_formats.lfs_hint(file)
        return DataLossError(f"{what} is damaged: {error}{hint}")

    def _regions(self, name: str, entry: Entry) -> list[slices.Region]:
        total: Counter[int] = Counter()

        def add_size(part: Entry, _: Prefetched) -> None:
            self._check_fits(part)
            total[part.shard] += part.size
            if total[part.shard] > self._file(part.shard).size:
                raise Damaged("its slices come to more bytes than the file has")

        for part in entry.stored():
            self._with_one_retry(add_size, name, part, NO_PREFETCH)
        try:
            encoding.check_rank(entry.shape)
            regions = [slices.region(extents, entry.shape) for extents, _ in entry.parts]
            slices.check_tiling(regions, entry.shape)
        except (Damaged, UnimplementedError) as error:
            raise self._status_of(error, name, None) from None
        return regions

    def _read_stored(self, entry: Entry, prefetched: Prefetched) -> NDArray:
        self._check_fits(entry)
        if entry.dtype == datatypes.STRING:
            return encoding.decode_strings(entry, self._bytes(entry, prefetched), self._order)
        array = encoding.empty(entry.shape, datatypes.FIXED_WIDTH[entry.dtype])
        encoding.check_crc(entry, self._fill(encoding.bytes_of(array), entry, prefetched, None))
        if self._order != sys.byteorder:
            encoding.swap_bytes(array)
        return array

    def _verify_stored(self, progress: Progress, entry: Entry, prefetched: Prefetched) -> None:
        self._check_fits(entry)
        is_fixed = entry.dtype in datatypes.FIXED_WIDTH
        if entry.dtype == datatypes.STRING or (is_fixed and entry.size <= MAX_SHARED_REQUEST):
            self._read_stored(entry, prefetched)
        elif entry.dtype == datatypes.VARIANT:
            encoding.check_variants(entry, self._bytes(entry, prefetched), self._order)
        elif not is_fixed:
            raise UnimplementedError(f"the layout of the dtype {datatypes.name_of(entry.dtype)} is not known")
        else:
            buffer = np.empty(min(entry.size, self._storage.chunk_size), np.uint8)
            encoding.check_crc(entry, self._fill(buffer, entry, prefetched, progress))

    def _bytes(self, entry: Entry, prefetched: Prefetched) -> bytes:
        buffer = np.empty(entry.size, np.uint8)
        self._fill(buffer, entry, prefetched, None)
        return buffer.tobytes()

    def _fill(self, buffer: Bytes, entry: Entry, prefetched: Prefetched, progress: Progress | None) -> int:
        """Returns the CRC of the bytes. A buffer of one chunk is used over and over."""
        if prefetched and (data := prefetched.get((entry.shard, entry.offset, entry.size))) is not None:
            buffer[:] = data
            return extend_crc(0, buffer)
        crc, file, step = 0, self._file(entry.shard), self._storage.chunk_size
        for start in range(0, entry.size, step):
            chunk = buffer[start : start + step] if len(buffer) > step else buffer[: entry.size - start]
            file.read_into(chunk, entry.offset + start)
            crc = extend_crc(crc, chunk)
            if progress:
                progress(len(chunk))
        return crc

    def _check_fits(self, entry: Entry) -> None:
        encoding.check_size(entry)
        file = self._file(entry.shard)
        if entry.offset + entry.size > file.size:
            raise Damaged(
                f"the file is truncated: it has {file.size} bytes, "
                f"and the tensor ends at byte {entry.offset + entry.size}"
            )

    def _file(self, shard: int) -> File:
        if file := self._files.get(shard):
            return file
        file = self._storage.open(self._path(shard))
        with self._lock:
            if len(self._files) >= _MAX_OPEN_FILES:
                del self._files[next(iter(self._files))]
            return self._files.setdefault(shard, file)

    def _path(self, shard: int) -> str:
        return naming.data_file(self._prefix, shard, self._shards)


class Source(msgspec.Struct, frozen=True):
    """Where some tensors are, as plain data for a process that has not read the index. No storage options."""

    url: str
    prefix: str
    header: Header
    entries: dict[str, Entry]
    timeout: float


def read_source(source: Source, names: Iterable[str], storage_options: Options = None) -> Iterator[NDArray]:
    storage, _ = connect(source.url, storage_options, source.timeout)
    with contextlib.closing(DataFiles(storage, source.prefix, source.header)) as data:
        for name, prefetched in data.prefetching(names, source.entries.__getitem__):
            yield data.read(name, source.entries[name], prefetched)
