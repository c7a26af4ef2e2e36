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
from typing import TypeAlias, TypeVar

import numpy as np

from reference_runtime._base.errors import DataLossError, Error, UnimplementedError
from reference_runtime.checkpoint._format import datatypes, encoding, foreign, naming, slices
from reference_runtime.checkpoint._format.encoding import ByteOrder, NDArray
from reference_runtime.checkpoint._format.index import Entry, Header
from reference_runtime.checkpoint._format.primitives import Damaged, extend_crc
from reference_runtime.checkpoint._stores.storage import Bytes, File, Storage, as_status

T = TypeVar("T")
Fetched: TypeAlias = Mapping[tuple[int, int, int], Bytes]
"""Bytes that were fetched ahead, by shard, offset and size."""
Progress: TypeAlias = Callable[[int], object]

NOTHING_FETCHED: Fetched = {}
MAX_RUN = 4 * 2**20
"""Neighbouring tensors share a request up to this size."""

_BATCH_SIZE = 8 * MAX_RUN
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

    def read(self, name: str, entry: Entry, fetched: Fetched = NOTHING_FETCHED) -> NDArray:
        if entry.dtype not in datatypes.FIXED_WIDTH and entry.dtype != datatypes.STRING:
            raise UnimplementedError(
                f"tensor {name!r} of {self._storage.describe(self._prefix)} has the dtype "
                f"{datatypes.name_of(entry.dtype)}, whose values only TensorFlow can decode"
            )
        if not entry.parts:
            return self._attempt(self._read_stored, name, entry, fetched)
        regions = self._regions(name, entry)
        try:
            whole = encoding.empty(entry.shape, datatypes.FIXED_WIDTH.get(entry.dtype, datatypes.OBJECT))
        except (Damaged, MemoryError) as error:
            raise self._failure(error, name, None) from None
        for region, part in zip(regions, entry.stored(), strict=True):
            whole[region or ...] = self._attempt(self._read_stored, name, part, fetched)
        return whole

    def verify(self, name: str, entry: Entry, fetched: Fetched, progress: Progress) -> None:
        """Numbers are checked a chunk at a time, however large the tensor is."""
        if entry.parts:
            self._regions(name, entry)
        for part in entry.stored():
            self._attempt(lambda part, ahead: self._verify_stored(part, ahead, progress), name, part, fetched)

    def fetching_ahead(
        self, names: Iterable[str], entry_of: Callable[[str], Entry]
    ) -> Iterator[tuple[str, Fetched]]:
        """Each name, with the bytes of a batch of small remote tensors that it may be among."""
        if not self._storage.remote:
            yield from zip(names, itertools.repeat(NOTHING_FETCHED))
            return
        remaining = iter(names)
        while True:
            batch, entries, size = [], [], 0
            for name in remaining:
                batch.append(name)
                with contextlib.suppress(KeyError, Damaged):  # Reported when its turn comes.
                    parts = [part for part in entry_of(name).stored() if part.size <= MAX_RUN]
                    if (more := sum(part.size for part in parts)) <= _BATCH_SIZE:
                        entries += parts
                        size += more
                if size >= _BATCH_SIZE:
                    break
            if not batch:
                return
            yield from zip(batch, itertools.repeat(self._fetch(entries)))

    def _fetch(self, entries: Iterable[Entry]) -> Fetched:
        """In few requests. What is damaged or missing is left to `read`."""
        spans = {(entry.shard, entry.offset, entry.size) for entry in entries if entry.size}
        runs: list[list[tuple[int, int, int]]] = []
        start, follows = 0, None
        for shard, offset, size in sorted(spans):
            if follows != (shard, offset) or offset + size - start > MAX_RUN:
                runs.append([])
                start = offset
            runs[-1].append((shard, offset, size))
            follows = shard, offset + size
        try:
            return {
                span: data for run in self._storage.map(self._fetch_run, runs) for span, data in run.items()
            }
        except (OSError, MemoryError) as error:
            raise as_status(
                error, f"cannot read the data of {self._storage.describe(self._prefix)}"
            ) from error

    def _fetch_run(self, run: list[tuple[int, int, int]]) -> Fetched:
        (shard, start, _), end = run[0], sum(run[-1][1:])
        with contextlib.suppress(FileNotFoundError):
            if end <= (file := self._file(shard)).size:
                buffer = np.empty(end - start, np.uint8)
                file.read_into(buffer, start)
                return {span: buffer[span[1] - start :][: span[2]] for span in run}
        return NOTHING_FETCHED

    def _attempt(self, step: Callable[[Entry, Fetched], T], name: str, entry: Entry, fetched: Fetched) -> T:
        try:
            if self._storage.remote:
                # The bytes may have been damaged on the way rather than at rest.
                with contextlib.suppress(Damaged):
                    return step(entry, fetched)
            return step(entry, NOTHING_FETCHED)
        except (Damaged, UnimplementedError) as error:
            raise self._failure(error, name, entry.shard) from None
        except (OSError, MemoryError) as error:
            raise self._failure(error, name, entry.shard) from error

    def _failure(self, error: Exception, name: str, shard: int | None) -> Error:
        path = self._prefix + naming.INDEX if shard is None else self._path(shard)
        what = f"tensor {name!r} in {self._storage.describe(path)}"
        if isinstance(error, OSError | MemoryError):
            return as_status(error, f"cannot read {what}")
        if isinstance(error, UnimplementedError):
            return UnimplementedError(f"cannot read {what}: {error}")
        hint = ""
        if shard is not None and (file := self._files.get(shard)):
            with contextlib.suppress(OSError):
                hint = foreign.lfs_hint(file)
        return DataLossError(f"{what} is damaged: {error}{hint}")

    def _regions(self, name: str, entry: Entry) -> list[slices.Region]:
        claimed: Counter[int] = Counter()

        def claim(part: Entry, _: Fetched) -> None:
            claimed[part.shard] += part.size
            if claimed[part.shard] > self._file_with(part).size:
                raise Damaged("its slices come to more bytes than the file has")

        for part in entry.stored():
            self._attempt(claim, name, part, NOTHING_FETCHED)
        try:
            encoding.check_rank(entry.shape)
            regions = [slices.region(extents, entry.shape) for extents, _ in entry.parts]
            slices.check_tiling(regions, entry.shape)
        except (Damaged, UnimplementedError) as error:
            raise self._failure(error, name, None) from None
        return regions

    def _read_stored(self, entry: Entry, fetched: Fetched) -> NDArray:
        file = self._file_with(entry)
        if entry.dtype == datatypes.STRING:
            return encoding.decode_strings(entry, self._bytes(file, entry, fetched), self._order)
        array = encoding.empty(entry.shape, datatypes.FIXED_WIDTH[entry.dtype])
        encoding.check_crc(entry, self._fill(encoding.bytes_of(array), file, entry, fetched))
        if self._order != sys.byteorder:
            encoding.swap_bytes(array)
        return array

    def _verify_stored(self, entry: Entry, fetched: Fetched, progress: Progress) -> None:
        file, is_fixed = self._file_with(entry), entry.dtype in datatypes.FIXED_WIDTH
        if entry.dtype == datatypes.STRING or (is_fixed and entry.size <= MAX_RUN):
            self._read_stored(entry, fetched)
        elif entry.dtype == datatypes.VARIANT:
            encoding.check_variants(entry, self._bytes(file, entry, fetched), self._order)
        elif not is_fixed:
            raise UnimplementedError(f"the layout of the dtype {datatypes.name_of(entry.dtype)} is not known")
        else:
            buffer = np.empty(min(entry.size, self._storage.chunk_size), np.uint8)
            encoding.check_crc(entry, self._fill(buffer, file, entry, fetched, progress))

    def _bytes(self, file: File, entry: Entry, fetched: Fetched) -> bytes:
        buffer = np.empty(entry.size, np.uint8)
        self._fill(buffer, file, entry, fetched)
        return buffer.tobytes()

    def _fill(
        self, buffer: Bytes, file: File, entry: Entry, fetched: Fetched, progress: Progress | None = None
    ) -> int:
        """Returns the CRC of the bytes. A buffer of one chunk is used over and over."""
        if fetched and (ahead := fetched.get((entry.shard, entry.offset, entry.size))) is not None:
            buffer[:] = ahead
            return extend_crc(0, buffer)
        crc, step = 0, self._storage.chunk_size
        for start in range(0, entry.size, step):
            at = start % len(buffer)
            chunk = buffer[at : at + min(step, entry.size - start)]
            file.read_into(chunk, entry.offset + start)
            crc = extend_crc(crc, chunk)
            if progress:
                progress(len(chunk))
        return crc

    def _file_with(self, entry: Entry) -> File:
        encoding.check_size(entry)
        file = self._file(entry.shard)
        if entry.offset + entry.size > file.size:
            raise Damaged(
                f"the file is truncated: it has {file.size} bytes, "
                f"and the tensor ends at byte {entry.offset + entry.size}"
            )
        return file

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
