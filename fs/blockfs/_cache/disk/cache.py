"""Blocks and versions of one store in a folder. Whatever goes wrong with the disk is a miss.

Files are named by hashes. One kind holds neighbouring blocks of one version of an object. The other is the
object's *record*: its last known version, and when each client was last told so by the store. A client goes
by a slow hash of its credentials, so the record shows who may read the blocks, and holds no secret.
"""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import json
import logging
import math
import time
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

from blockfs._base import fork
from blockfs._base.deadline import Deadline
from blockfs._base.errors import FetchTimeout
from blockfs._base.options import KIB, MIB
from blockfs._base.workers import Workers
from blockfs._cache.disk.folder import Folder, Lock
from blockfs._stores.store import Store
from blockfs._stores.types import Stat
from blockfs._versions.table import NEVER

T = TypeVar("T")
logger = logging.getLogger("blockfs")

_FILE_BYTES = 4 * MIB
_RECORD_BYTES = 16 * KIB
_CLIENTS_PER_RECORD = 32
_REST_SECONDS = 30.0  # How long a disk that did not answer is left alone.
_HASH_ROUNDS = 20_000
_workers = Workers("blockfs-disk", most=8)


class Record(NamedTuple):
    stat: Stat
    asked_at: float  # When the store last named it to this client, and let it read; by our monotonic clock.
    blocks: dict[int, bytes] | None = None  # Set if it is young enough to be trusted.


class DiskCache:
    """Its coroutines run on the loop."""

    def __init__(self, store: Store, folder: Folder, block_size: int) -> None:
        self._store, self._folder, self._block_size = store, folder, block_size
        self._blocks_per_file = min(max(_FILE_BYTES // block_size, 1), 64)
        self._patience = store.timeout / 4  # For the disk, and for another process's fetch.
        self._resting_until = self._read_only_until = 0.0
        self._after_fork()
        fork.watch(self)

    def _after_fork(self) -> None:
        self._place = ""
        self._client: str | None = None
        self._identifying = asyncio.Lock()

    async def recall(self, path: str, span: range, ttl: float) -> tuple[Record | None, Lock | None]:
        """The record, if it is younger than `ttl` or the span starts on disk, or else the span's lock."""

        def look() -> tuple[Record | None, bool]:
            record = self._read_record(path)
            if record and record.asked_at > time.monotonic() - ttl:
                wanted = range(span.start, min(span.stop, record.stat.size)) if span.stop else range(0)
                record = record._replace(blocks=self._read_blocks(record.stat, wanted))
            elif record and span.stop and not self._read_blocks(record.stat, span[:1]):
                record = None
            return record, bool(record) or not span.stop

        return await self._look_or_lock(path, span, look)

    async def load(self, stat: Stat, span: range) -> tuple[dict[int, bytes], Lock | None]:
        """The blocks that are there, by their offsets. If some are not, also the lock to fetch them."""

        def look() -> tuple[dict[int, bytes], bool]:
            blocks = self._read_blocks(stat, span)
            return blocks, len(blocks) == len(span[:: self._block_size])

        blocks, lock = await self._look_or_lock(stat.path, span, look)
        return blocks or {}, lock

    async def readable_at(self, stat: Stat) -> float:
        """When the store last let a client with our credentials read this version."""
        record = await self._attempt(lambda: self._read_record(stat.path))
        return record.asked_at if record and record.stat.identity == stat.identity else NEVER

    async def save(self, stat: Stat, blocks: dict[int, bytes], asked_at: float | None) -> None:
        """With `asked_at`, it also records that the store named this version then, and let us read it."""

        def write() -> None:
            for name, offsets in self._by_file(stat, sorted(blocks)):
                self._folder.write(
                    name, self._block_size, {self._slot(each): blocks[each] for each in offsets}
                )
            if asked_at is not None:
                self._write_record(stat, asked_at)

        if time.monotonic() >= self._read_only_until:
            await self._attempt(write)

    async def forget(self, paths: Iterable[str]) -> None:
        """It follows a change that has been made, and so never raises."""
        with contextlib.suppress(Exception):
            await self._attempt(lambda: self._folder.remove(map(self._name, paths)))

    async def drop(self, stat: Stat) -> None:
        """Removes the blocks of a version."""
        starts = range(0, stat.size, self._block_size * self._blocks_per_file)
        await self._attempt(lambda: self._folder.remove(name for name, _ in self._by_file(stat, starts)))

    async def _look_or_lock(
        self, path: str, span: range, look: Callable[[], tuple[T, bool]]
    ) -> tuple[T | None, Lock | None]:
        """Waits a while for another process that is fetching the span. `look` says if it has found enough."""

        def step() -> tuple[T, bool, Lock | None]:
            found, is_enough = look()
            if is_enough:
                return found, True, None
            first = int(self._name(path)[:15], 16) + span.start // self._block_size
            if lock := self._folder.try_lock(range(first, first + len(span[:: self._block_size]))):
                found, is_enough = look()  # Its last holder may have just finished.
            return found, bool(lock), None if is_enough else lock

        deadline, pause = time.monotonic() + self._patience, 0.001
        while outcome := await self._attempt(step):
            found, is_done, lock = outcome
            if is_done or time.monotonic() > deadline:
                return found, lock
            await asyncio.sleep(pause := min(2 * pause, 0.05))
        return None, None

    async def _attempt(self, work: Callable[[], T]) -> T | None:
        if time.monotonic() < self._resting_until:
            return None
        if not self._place:
            await self._identify()
        try:
            with Deadline(self._patience, "the disk cache"):
                return await _workers.run(work)
        except OSError as error:
            logger.info("Going on without the disk cache: %s", error)
            if isinstance(error, FetchTimeout):
                self._resting_until = time.monotonic() + _REST_SECONDS
            elif isinstance(error, BlockingIOError):  # Another process keeps its turn to write.
                self._read_only_until = time.monotonic() + _REST_SECONDS / 6
            return None

    async def _identify(self) -> None:
        store = self._store
        async with self._identifying:
            if self._place:
                return
            with Deadline(store.timeout, "the store's address and credentials"):
                location, credentials = await store.location(), await store.credentials()
            if location is None:
                raise ValueError(
                    f"cache_dir cannot be used with this {store.recipe.cls.__name__}: its options hold "
                    "objects, so another process could not tell whether it reaches the same files"
                )
            place = _slow_hash(location, "blockfs")
            self._client = credentials and _slow_hash(credentials, place)
            self._place = place

    # These block.

    def _name(self, *parts: object) -> str:
        return hashlib.sha256(ascii((self._place, *parts)).encode()).hexdigest()[:40]

    def _slot(self, offset: int) -> int:
        return offset // self._block_size % self._blocks_per_file

    def _by_file(self, stat: Stat, offsets: Iterable[int]) -> Iterable[tuple[str, list[int]]]:
        for number, group in groupby(offsets, lambda each: each // self._block_size // self._blocks_per_file):
            yield self._name(stat.path, stat.identity, self._block_size, number), list(group)

    def _read_blocks(self, stat: Stat, span: range) -> dict[int, bytes]:
        blocks: dict[int, bytes] = {}
        for name, offsets in self._by_file(stat, span[:: self._block_size]):
            slots = self._folder.read(name, self._block_size, map(self._slot, offsets))
            blocks |= {each: slots[self._slot(each)] for each in offsets if self._slot(each) in slots}
        return blocks

    def _stored_record(self, path: str) -> dict[str, Any]:
        with contextlib.suppress(KeyError):
            return dict(json.loads(self._folder.read(self._name(path), _RECORD_BYTES, [0])[0]))
        return {}

    def _read_record(self, path: str) -> Record | None:
        if not (stored := self._stored_record(path)):
            return None
        token, size, encoded = stored["version"]
        stat, told = (
            Stat(path, size, token, None, stored["crc32c"], encoded),
            stored["clients"].get(self._client),
        )
        age = math.inf if told is None else time.time() - told
        return Record(
            stat, time.monotonic() - age if age >= 0 else NEVER
        )  # The clock may have been set back.

    def _write_record(self, stat: Stat, asked_at: float) -> None:
        old = self._stored_record(stat.path)
        clients = old["clients"] if old.get("version") == list(stat.identity) else {}
        if self._client:
            told = max(time.time() - (time.monotonic() - asked_at), clients.pop(self._client, 0))
            clients = dict([*clients.items(), (self._client, told)][-_CLIENTS_PER_RECORD:])
        text = json.dumps({"version": stat.identity, "crc32c": stat.crc32c, "clients": clients})
        self._folder.write(self._name(stat.path), _RECORD_BYTES, {0: text.encode()})


def _slow_hash(secret: str, salt: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", ascii(secret).encode(), salt.encode(), _HASH_ROUNDS).hex()[:32]
