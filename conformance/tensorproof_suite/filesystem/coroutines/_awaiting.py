"""Running a subject's coroutines on its own event loop, from the thread of a case."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Awaitable, Coroutine
from typing import Any

from tensorproof import Severity, Unsupported
from tensorproof.checks import Action, Mismatch
from tensorproof.waits import patience
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.filesystem._support.client import Client, File

SECONDS = 20.0


def awaited(fs: Client, coroutine: Coroutine[Any, Any, Any], seconds: float = SECONDS) -> Any:
    """Its result. The case fails if there is none in time."""
    finished = threading.Event()
    future = asyncio.run_coroutine_threadsafe(coroutine, fs.raw.loop)
    future.add_done_callback(lambda _: finished.set())
    if not wait_until(future.done, seconds, wake=finished):
        future.cancel()
        got = f"no answer in {patience(seconds):g} s"
        raise Mismatch(expected="an answer", got=got, severity=Severity.CRITICAL)
    if future.cancelled():
        raise Mismatch(expected="an answer", got="CancelledError, in a call that was not cancelled")
    try:
        return future.result()
    except NotImplementedError as error:
        if "within a running loop" not in str(error):
            raise
        # That is how fsspec refuses to deadlock, and not the subject declining.
        raise Mismatch(expected="an answer", got=f"NotImplementedError: {error}") from error


async def together(*calls: Awaitable[Any]) -> list[Any]:
    """The result or the error of each, once all have ended."""
    return await asyncio.gather(*calls, return_exceptions=True)


def open_async(fs: Client, name: str, mode: str) -> File:
    """A file whose methods give coroutines. To refuse the mode with ValueError is to decline it."""
    shown = f"open_async({name!r}, {mode!r})"
    opened = Action("open_async", shown, changes=mode != "rb", files=(name,))
    try:
        return File(awaited(fs, fs.open_async(name, mode)), "file", opened)
    except ValueError as error:
        raise Unsupported(f"open_async in mode {mode!r}: {error!r}") from error
