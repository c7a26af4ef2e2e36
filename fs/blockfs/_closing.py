"""Tells a `close` that was meant from one that merely passes while an exception leaves a `with` block.

Wrappers close the file under them in the same way in both cases, so only the call stack shows which it is.
A close counts as part of a failure only if nothing but wrappers that we know lie between it and the failing
`with` statement. Any other code might be closing on purpose, and is obeyed.
"""

from __future__ import annotations

import contextlib
import opcode
import sys
from types import FrameType

from fsspec.core import OpenFile

_WRAPPERS = (
    *("blockfs.", "fsspec.core.", "pandas.io.common.", "pyarrow.parquet.core."),
    *("codecs.", "gzip.", "bz2.", "lzma.", "zipfile."),
)
# These stand in for a `with` statement, and keep the failure that they pass on in the named variable.
_STAND_INS = {
    contextlib.ExitStack.__exit__.__code__: "exc_details",
    contextlib.AsyncExitStack.__aexit__.__code__: "exc_details",
    contextlib.closing.__exit__.__code__: "exc_info",
}
_CALLS_EXIT_ON_FAILURE = opcode.opmap["WITH_EXCEPT_START"]


def is_failing() -> bool:
    error = sys.exception()
    if error is None:
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and f"{frame.f_globals.get('__name__')}.".startswith(_WRAPPERS):
        # Whoever called this __exit__, an ExitStack perhaps, has told it of the failure.
        if frame.f_code.co_name == "__exit__" and any(
            _holds(value, error) for value in frame.f_locals.values()
        ):
            return True
        frame = frame.f_back
    if frame is not None and frame.f_code in _STAND_INS:
        return frame.f_locals.get(_STAND_INS[frame.f_code], (None,))[0] is not None
    return frame is not None and frame.f_code.co_code[frame.f_lasti] == _CALLS_EXIT_ON_FAILURE


def _holds(value: object, error: BaseException) -> bool:
    return value is error or (type(value) is tuple and any(item is error for item in value))


def will_never_be_closed() -> bool:
    """Whether the file being opened is for `fsspec.open(..., compression=...).open()`.

    That returns a compressor which does not close the file under it, and leaves that to its finaliser.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__", "").startswith("blockfs."):
        frame = frame.f_back
    if frame is None or frame.f_code is not OpenFile.__enter__.__code__ or frame.f_back is None:
        return False
    return frame.f_back.f_code is OpenFile.open.__code__ and frame.f_locals["self"].compression is not None
