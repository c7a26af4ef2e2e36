"""A file that is open for writing. Nothing reaches the store until it is closed.

Wrappers close the file under them in the same way whether their work ended well or not. So there is one rule:
a close during an exception that began after the open publishes nothing, and raises that exception again.
"""

from __future__ import annotations

import io
import logging
import os
import sys
from typing import TYPE_CHECKING, Any, Literal

from blockfs._drivers.terms import Upload, WriteMode
from blockfs._spool import Spool

if TYPE_CHECKING:
    from blockfs._filesystem import BlockFileSystem

logger = logging.getLogger("blockfs")

WRITE_MODES: dict[str, WriteMode] = {"wb": "overwrite", "xb": "create", "ab": "append"}


class Writer(io.BufferedIOBase):
    """Collects what is written, and publishes it in one step: at `close`, or else at `commit`."""

    def __init__(
        self,
        fs: BlockFileSystem,
        path: str,
        mode: str,
        *,
        autocommit: bool,
        options: dict[str, Any],
        start: int = 0,
    ) -> None:
        self.fs = fs
        self.path = path
        self.mode = mode
        self.autocommit = autocommit
        # Once it is "discarded", wrappers may still write their last bytes.
        self.state: Literal["pending", "published", "discarded"] = "pending"
        self._options = options
        self._position = start
        self._spool = Spool()
        self._pid = os.getpid()
        self._failure: BaseException | None = None
        self._excused = _being_handled()  # A close during one of these is no sign of a failed write.

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        """True, though only `tell` works: on no other file does a text wrapper get byte-order marks right."""
        return True

    def write(self, data: Any) -> int:
        self._check_open()
        self._check_process()
        view = memoryview(data)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        if self.state == "pending":
            try:
                self._spool.write(view)
            except BaseException as error:
                self._failure = error
                raise
        self._position += len(view)
        return len(view)

    def tell(self) -> int:
        self._check_open()
        return self._position

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        error, excused, self._excused = sys.exception(), self._excused, []
        if self.state != "pending":
            return
        if error is not None and not any(error is each and error.__traceback__ is at for each, at in excused):
            self._abandon(error, log=True)  # Whoever raised it may also swallow it, and the note with it.
            raise error
        if self.autocommit:
            self.commit()

    def commit(self) -> None:
        """Closes the file and publishes it, whatever exception is being handled."""
        if self.state == "discarded":
            raise ValueError(f"{self!r} has been discarded; nothing was written")
        if self.state == "published":
            return
        try:
            super().close()
            self._check_process()
            if self._failure:
                raise OSError(f"{self!r} had a write fail; nothing was written") from self._failure
            upload = Upload(self._spool.rewound(), self._spool.size, WRITE_MODES[self.mode], self._options)
            self.fs._publish(self.path, upload)
            self.state = "published"
        finally:
            self.discard()

    def discard(self) -> None:
        """Closes the file, and publishes nothing."""
        self._abandon()
        super().close()

    def _abandon(self, error: BaseException | None = None, *, log: bool = False) -> None:
        """Makes sure that nothing will be published, but leaves the closing to the wrappers above."""
        if self.state == "pending":
            self.state = "discarded"
            if error is not None:
                note = f"{self!r} was closed during this exception, so nothing was written."
                error.add_note(f"{note} To publish it regardless, call commit().")
                if log or not isinstance(error, Exception | KeyboardInterrupt):  # Nobody prints a SystemExit.
                    logger.warning("%r was closed during %r; nothing was written", self, error)
        self._spool.close()
        self._excused = []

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
        self.discard()

    def _drop(self, missing_step: str) -> None:
        if self.state == "pending" and self._pid == os.getpid():
            logger.warning("%r was dropped without being %s; nothing was written", self, missing_step)
        self._abandon()

    def _check_open(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise OSError(f"{self!r} belongs to the process that opened it, and cannot be used after a fork")

    def __reduce__(self) -> tuple[Any, ...]:
        raise RuntimeError(f"{self!r} cannot be pickled")

    def __repr__(self) -> str:
        return f"<blockfs writer of {self.fs._driver.describe(self.path)}>"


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
