"""An open checkpoint."""

import difflib
import errno
import hashlib
import itertools
import os
from collections.abc import ItemsView, Iterable, Iterator, Mapping, ValuesView
from typing import Any, NoReturn, Self

from reference_runtime._core.dtypes import DType, Shape
from reference_runtime._core.errors import (
    AbortedError,
    DataLossError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    UnimplementedError,
    detached,
)
from reference_runtime.checkpoint._format import datatypes, naming, other_formats, table
from reference_runtime.checkpoint._format.encoding import NDArray
from reference_runtime.checkpoint._format.index import Entry, Index
from reference_runtime.checkpoint._format.primitives import Damaged
from reference_runtime.checkpoint._reading.data import NO_PREFETCH, DataFiles, Prefetched, Progress, Source
from reference_runtime.checkpoint._reading.locating import Found, locate, typing_hint
from reference_runtime.checkpoint._stores.connect import connect
from reference_runtime.checkpoint._stores.storage import (
    DEFAULT_TIMEOUT,
    File,
    Location,
    Options,
    Storage,
    absolute,
    raising_status,
    read,
    retry_if_replaced,
)

_LARGE_INDEX = 4 * 2**20
_MAX_COMPARED_NAMES = 2_000


class MissingTensorError(NotFoundError, KeyError):
    """A NOT_FOUND that is also the KeyError of a mapping."""

    __str__ = NotFoundError.__str__  # KeyError's would quote the message.


def open(url: Location, storage_options: Options = None, *, timeout: float = DEFAULT_TIMEOUT) -> "Checkpoint":
    """Opens a checkpoint, reading only its index.

    - `url`: a path or fsspec URL of the prefix, of one of its files, of a folder of checkpoints (for the
      latest) or of a SavedModel.
    - `storage_options`: for the URL's filesystem.
    - `timeout`: the longest wait, in seconds, for any one step on a remote store.
    """
    given, url = url, absolute(url)
    storage, path = connect(url, storage_options, timeout)

    def attempt() -> Checkpoint:
        try:
            found = locate(storage, path, folder_first=url.endswith("/"))
        except NotFoundError as error:
            raise detached(error, typing_hint(os.fspath(given))) from None
        return Checkpoint(url, storage, found, timeout)

    with raising_status(f"cannot open {storage.describe(path)}"):
        return retry_if_replaced(attempt)


class Checkpoint(Mapping[str, NDArray]):
    """A read-only mapping from names, sorted by their UTF-8 bytes, to arrays. Threads may share it.

    Each lookup reads and checks the tensor anew, and returns an array that belongs to the caller. `prefix` is
    the path or URL of the checkpoint that `open` found.
    """

    # Mapping's equality would read every tensor.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, url: str, storage: Storage, found: Found, timeout: float = DEFAULT_TIMEOUT) -> None:
        self._url = url
        self._timeout = timeout
        self._storage = storage
        self._path = found.prefix
        self._closed = False
        self.prefix = storage.describe(found.prefix)
        self._index_name = storage.describe(found.prefix + naming.INDEX)
        try:
            data = _read_index(found.index_file)
            self._index = Index(data)
        except Damaged as damage:
            hint = other_formats.lfs_hint(found.index_file)
            raise DataLossError(f"{self._index_name} is damaged: {damage}{hint}") from None
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"cannot read {self._index_name}: {error}") from None
        self._version = _version_of(found.index_file, data)
        self._data = DataFiles(storage, found.prefix, self._index.header)

    @property
    def shards(self) -> int:
        """The number of data files."""
        return self._index.header.shards

    def shape(self, name: str) -> Shape:
        """From the index alone, as are the dtype and the size."""
        return self._entry(name).shape

    def dtype(self, name: str) -> DType:
        """NumPy's: plain integers for a quantized tensor, and `object` for strings and variants."""
        return datatypes.FIXED_WIDTH.get(self._entry(name).dtype, datatypes.OBJECT)

    def dtype_name(self, name: str) -> str:
        """TensorFlow's, such as "float32", "qint8", "string" or "variant"."""
        return datatypes.name_of(self._entry(name).dtype)

    def nbytes(self, name: str) -> int:
        """What the tensor takes in the data files."""
        return sum(part.size for part in self._entry(name).stored())

    def __getitem__(self, name: str) -> NDArray:
        return self._read(name, self._entry(name), NO_PREFETCH)

    def get(self, name: str, default: Any = None, /) -> Any:
        """The tensor, or `default` if there is none of that name. A damaged one still raises."""
        return self[name] if name in self else default  # noqa: SIM401  This is get.

    def read_many(self, names: Iterable[str]) -> Iterator[tuple[str, NDArray]]:
        """Names and arrays, in the order given. From a remote store, small tensors share requests."""
        for name, prefetched in self._prefetching(names):
            yield name, self._read(name, self._entry(name), prefetched)

    def verify(
        self, names: Iterable[str] | None = None, progress: Progress | None = None
    ) -> dict[str, Error]:
        """Checks these tensors or all, variants too, and returns what is wrong with each that fails.

        `progress` is called with the number of bytes checked since its last call.
        """
        problems: dict[str, Error] = {}
        for name, prefetched in self._prefetching(self if names is None else names):
            try:
                self._verify(name, prefetched, progress or (lambda count: None))
            except MissingTensorError:
                raise
            except (DataLossError, NotFoundError, UnimplementedError) as error:
                problems[name] = type(error)(*error.args)  # Without the traceback, which holds buffers.
        if problems:
            self._check_not_replaced()
        return problems

    def items(self) -> ItemsView[str, NDArray]:
        """Names and arrays, read as `read_many` reads them."""
        return _Items(self)

    def values(self) -> ValuesView[NDArray]:
        """The arrays, read as `read_many` reads them."""
        return _Values(self)

    def __iter__(self) -> Iterator[str]:
        return iter(self._index.records)

    def __len__(self) -> int:
        return len(self._index.records)

    def __contains__(self, name: object) -> bool:
        return name in self._index.records

    def close(self) -> None:
        """Closes the data files. Names, shapes and dtypes stay available."""
        self._closed = True
        self._data.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Checkpoint {self.prefix} with {len(self)} tensors>"

    def __reduce__(self) -> NoReturn:
        # A copy would close this one's files.
        raise TypeError("an open checkpoint cannot be pickled or copied: open its prefix again")

    def _source(self, names: Iterable[str]) -> Source:
        """What `read_source` needs in order to read these tensors in any process, without the index."""
        entries = {name: self._entry(name) for name in names}
        return Source(self._url, self._path, self._index.header, entries, self._timeout)

    def _check_not_replaced(self) -> None:
        """Data that does not match the index is not damaged if the index has gone out of date."""
        try:
            index = self._storage.open_if_any(self._path + naming.INDEX)
            replaced = index is None or _version_of(index, _read_index(index)) != self._version
        except (OSError, Damaged) as error:
            replaced = isinstance(error, OSError) and error.errno == errno.ESTALE
        if replaced:
            raise AbortedError(f"{self.prefix} was replaced or deleted after it was opened: open it again")

    def _entry(self, name: str) -> Entry:
        try:
            return self._index.entry(name)
        except KeyError:
            self._raise_missing(name)
        except Damaged as damage:
            raise DataLossError(f"tensor {name!r} in {self._index_name} is damaged: {damage}") from None

    def _raise_missing(self, name: object) -> NoReturn:
        similar: list[str] = []
        if isinstance(name, str) and 0 < len(name) < 200:
            similar = list(itertools.islice((known for known in self if name.lower() in known.lower()), 3))
            if not similar and len(self) <= _MAX_COMPARED_NAMES:
                similar = difflib.get_close_matches(name, self)
        hint = f". Did you mean {' or '.join(map(repr, similar))}?" if similar else ""
        raise MissingTensorError(f"no tensor {name!r} in {self.prefix}{hint}") from None

    def _read(self, name: str, entry: Entry, prefetched: Prefetched) -> NDArray:
        self._check_open()
        try:
            return self._data.read(name, entry, prefetched)
        except (DataLossError, NotFoundError):
            self._check_not_replaced()
            raise

    def _verify(self, name: str, prefetched: Prefetched, progress: Progress) -> None:
        self._check_open()
        left = self.nbytes(name)

        def advance(count: int) -> None:
            nonlocal left
            count = min(count, left)  # A tensor that is fetched again counts once.
            left -= count
            progress(count)

        try:
            self._data.verify(name, self._entry(name), prefetched, advance)
        finally:
            advance(left)

    def _prefetching(self, names: Iterable[str]) -> Iterator[tuple[str, Prefetched]]:
        if isinstance(names, str):
            raise InvalidArgumentError(f"expected several names, not the one string {names!r}")
        self._check_open()
        return self._data.prefetching(names, self._index.entry)

    def _check_open(self) -> None:
        if self._closed:
            raise FailedPreconditionError(f"the checkpoint {self.prefix} is closed")


def _read_index(file: File) -> bytes:
    if file.size > _LARGE_INDEX:
        table.check_magic(read(file, file.size - table.FOOTER_SIZE, table.FOOTER_SIZE))
    return read(file, 0, file.size)


def _version_of(index: File, data: bytes) -> object:
    """The bytes alone would not do: a checkpoint can be replaced by another, and then by an equal one."""
    return index.version, hashlib.sha256(data).digest()


class _Items(ItemsView[str, NDArray]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[tuple[str, NDArray]]:
        return self._mapping.read_many(self._mapping)


class _Values(ValuesView[NDArray]):
    _mapping: Checkpoint

    def __iter__(self) -> Iterator[NDArray]:
        return (array for _, array in self._mapping.read_many(self._mapping))
