"""A file that is open for writing. Nothing is visible in the store until it is closed.

Wrappers close the file under them in the same way whether their work ended well or not. So there is one rule:
a close during an exception that began after the open publishes nothing, and raises that exception again.
"""

from __future__ import annotations

import asyncio
import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from fsspec import AbstractFileSystem

from blockfs._base.loop import CLEANUP_SECONDS
from blockfs._files.draft import Draft
from blockfs._stores.types import WriteMode

logger = logging.getLogger("blockfs")

WRITE_MODES: dict[str, WriteMode] = {"wb": "overwrite", "xb": "create", "ab": "append"}


class Writer(io.BufferedIOBase):
    """Publishes what is written in one step: at `close`, or else at `commit`."""

    def __init__(
        self, fs: AbstractFileSystem, draft: Draft, mode: str, *, autocommit: bool, start: int = 0
    ) -> None:
        self.fs = fs
        self.path = draft.write.path
        self.mode = mode
        self.autocommit = autocommit
        # Once it is "discarded", wrappers may still write their last bytes.
        self.state: Literal["pending", "published", "discarded"] = "pending"
        self._position = start
        self._draft = draft
        self._pid = os.getpid()
        self._failure: BaseException | None = None
        self._excused = _being_handled()  # A close during one of these is no sign of a failed write.

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        """True, though only `tell` works: on no other file does a text wrapper get byte-order marks right."""
        return True

    @property
    def full_name(self) -> str:
        return str(self.fs.unstrip_protocol(self.path))

    def write(self, data: Any) -> int:
        with self._writing(data) as rest:
            while rest := self._draft.take(rest):
                self._draft.cached.run(self._draft.make_room)
        return memoryview(data).nbytes

    async def write_async(self, data: Any) -> int:
        with self._writing(data) as rest:
            while rest := self._draft.take(rest):
                await self._draft.cached.on_loop(self._draft.make_room)
        return memoryview(data).nbytes

    @contextmanager
    def _writing(self, data: Any) -> Iterator[memoryview]:
        """Gives the bytes that are to go to the draft."""
        self._check_open()
        self._check_process()
        view = memoryview(data)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        if self.state == "pending":
            self._check_no_failure()
        try:
            yield view if self.state == "pending" else view[:0]
        except BaseException as error:
            self._failure = self._failure or error
            raise
        self._position += len(view)

    def tell(self) -> int:
        self._check_open()
        return self._position

    def close(self) -> None:
        if self._close_to_publish():
            self.commit()

    async def close_async(self) -> None:
        if self._close_to_publish(wait=False):
            await self.commit_async()

    def commit(self) -> None:
        """Closes the file and publishes it, whatever exception is being handled."""
        if self.state != "published":
            with self._publishing(wait=True):
                self._draft.cached.run(self._draft.publish)

    async def commit_async(self) -> None:
        if self.state != "published":
            with self._publishing(wait=False):
                await self._draft.cached.on_loop(self._draft.publish)

    async def discard_async(self, error: BaseException | None) -> None:
        try:
            if self._pid == os.getpid():
                await self._draft.cached.on_loop(self._draft.abort)
        finally:
            self._abandon(error, wait=False)
            super().close()

    def discard(self) -> None:
        """Closes the file, and publishes nothing."""
        self._abandon()
        super().close()

    def _close_to_publish(self, *, wait: bool = True) -> bool:
        if self.closed:
            return False
        super().close()
        error, excused, self._excused = sys.exception(), self._excused, []
        if self.state != "pending":
            return False
        if error is not None and not any(error is each and error.__traceback__ is at for each, at in excused):
            # Whoever raised it may also swallow it, and the note with it.
            self._abandon(error, log=True, wait=wait)
            raise error
        return self.autocommit

    @contextmanager
    def _publishing(self, *, wait: bool) -> Iterator[None]:
        if self.state == "discarded":
            raise ValueError(f"{self!r} has been discarded; nothing was written")
        try:
            super().close()
            self._check_process()
            self._check_no_failure()
            yield
            self.state = "published"
        finally:
            self._abandon(wait=wait)

    def _abandon(self, error: BaseException | None = None, *, log: bool = False, wait: bool = True) -> None:
        """Makes sure that nothing will be published, but leaves the closing to the wrappers above.

        With `wait`, it waits for the store to drop any parts.
        """
        if self.state == "pending":
            self.state = "discarded"
            if error is not None:
                note = f"{self!r} was closed during this exception, so nothing was written."
                error.add_note(f"{note} To publish it regardless, call commit().")
                if log or not isinstance(error, Exception | KeyboardInterrupt | asyncio.CancelledError):
                    logger.warning("%r was closed during %r; nothing was written", self, error)
        self._excused, self._failure = [], None
        if self._pid == os.getpid():
            is_interrupted = not isinstance(sys.exception(), Exception | None)
            self._draft.discard(
                wait * (CLEANUP_SECONDS if is_interrupted else self._draft.cached.settings.timeout)
            )

    def _excuse_close(self) -> None:
        self._excused = _being_handled()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if error_type is not None and not self.closed:
            self._abandon(error)
        self.close()

    def _dealloc_warn(self, wrapper: object) -> None:
        """The wrappers of the io module call this when they are dropped unclosed, and then close us."""
        if not self.closed:
            self._drop("closed")

    def __del__(self) -> None:
        self._drop("committed" if self.closed else "closed")
        super().close()

    def _drop(self, missing_step: str) -> None:
        if self.state == "pending" and self._pid == os.getpid():
            logger.warning("%r was dropped without being %s; nothing was written", self, missing_step)
        self._abandon(wait=False)

    def _check_no_failure(self) -> None:
        if self._failure:
            raise OSError(f"{self!r} had a write fail; nothing was written") from self._failure

    def _check_open(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise OSError(f"{self!r} belongs to the process that opened it, and cannot be used after a fork")

    def __reduce__(self) -> tuple[Any, ...]:
        raise RuntimeError(f"{self!r} cannot be pickled")

    def __repr__(self) -> str:
        return f"<blockfs writer of {self._draft.cached.store.describe(self.path)}>"


def _being_handled() -> list[tuple[BaseException, object]]:
    """The exception that this thread is handling, and those that it was handling when that one came.

    Each is with its traceback, which grows if it is raised anew.
    """
    errors: list[tuple[BaseException, object]] = []
    error = sys.exception()
    while error is not None and all(error is not each for each, _ in errors):
        errors.append((error, error.__traceback__))
        error = error.__context__
    return errors
