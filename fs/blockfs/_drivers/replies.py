"""What the drivers that speak HTTP share: judging replies, and retrying."""

from __future__ import annotations

import asyncio
import errno
import functools
import json
import logging
import operator
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import aiohttp
import google_crc32c

from blockfs import _deadline
from blockfs._drivers.body import receive
from blockfs._errors import BadReply
from blockfs._options import KIB, MIB
from blockfs._spool import Spool

T = TypeVar("T")
logger = logging.getLogger("blockfs")

FIRST_DELAY = 0.1
_LONGEST_DELAY = 8.0
_BAD_REPLY_RETRIES = 2  # A server that keeps sending the wrong bytes will not be cured by waiting.
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_ERRNOS = {
    401: errno.EACCES,
    403: errno.EACCES,
    404: errno.ENOENT,
    410: errno.ENOENT,
}
_jitter = random.SystemRandom()  # Forked workers must not retry in step, nor draw on the user's seed.


class Transient(OSError):
    """A failure that another try may not meet."""

    retry_after = 0.0


async def with_retries(attempt: Callable[[], Awaitable[T]], what: str, retries: int) -> T:
    """Tries again while the deadline leaves time for it. Success renews the deadline."""
    deadline = _deadline.current.get()
    failures = bad_replies = 0
    while True:
        try:
            result = await attempt()
        except (aiohttp.ClientSSLError, aiohttp.InvalidURL, aiohttp.TooManyRedirects) as error:
            raise OSError(errno.EIO, f"{what} failed: {_summary(error)}") from error
        except (Transient, BadReply, aiohttp.ClientError, TimeoutError) as error:
            delay = min(FIRST_DELAY * 2 ** min(failures, 16), _LONGEST_DELAY) * _jitter.uniform(0.5, 1)
            delay = max(delay, getattr(error, "retry_after", 0))
            failures += 1
            bad_replies += isinstance(error, BadReply)
            # Half of the time left stays for the next try, so that the caller gets this error and no timeout.
            if failures > retries or bad_replies > _BAD_REPLY_RETRIES or delay > deadline.left() / 2:
                tries = "1 try" if failures == 1 else f"{failures} tries"
                raise OSError(errno.EIO, f"{what} failed after {tries}: {_summary(error)}") from error
            logger.info("Retrying %s in %.2f s after: %s", what, delay, _summary(error))
            await asyncio.sleep(delay)
        else:
            deadline.renew()
            return result


def _summary(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError | aiohttp.InvalidURL):
        return type(error).__name__  # Their text has the URL, which may be signed.
    return str(error) or type(error).__name__


def request_timeout(timeout: float) -> aiohttp.ClientTimeout:
    """Gives up on a silent connection early enough to try another, unless `timeout` is short already."""
    silence = max(timeout / 3, 10)
    return aiohttp.ClientTimeout(total=None, sock_connect=silence, sock_read=silence)


async def raise_for_status(reply: aiohttp.ClientResponse, what: str) -> None:
    if reply.status >= 400:
        raise error_for(reply, await read_start(reply), what)


async def read_start(reply: aiohttp.ClientResponse) -> bytes:
    body = b""
    while len(body) < 16 * KIB and (piece := await reply.content.readany()):
        body += piece
    return body


def error_field(body: bytes, *keys: str | int) -> str | None:
    """A field of an error in Google's JSON form."""
    try:
        return str(functools.reduce(operator.getitem, ("error", *keys), json.loads(body)))[:500]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


def error_for(reply: aiohttp.ClientResponse, body: bytes, what: str) -> OSError:
    message = f"HTTP {reply.status} {error_field(body, 'message') or reply.reason or ''}"
    if reply.status not in TRANSIENT_STATUSES:
        return OSError(_ERRNOS.get(reply.status, errno.EIO), message, what)
    error = Transient(message)
    if (wait := reply.headers.get("Retry-After", "")).isdecimal():
        error.retry_after = float(wait)
    return error


def byte_range(offset: int, size: int) -> str:
    return f"bytes={offset}-{offset + size - 1}"


def check_range(content_range: str | None, offset: int, size: int, total: int) -> None:
    """A reply with no Content-Range is the whole object, which will do only if that was the range."""
    wanted = f"bytes {offset}-{offset + size - 1}/{total}"
    if content_range != wanted and (content_range is not None or size != total):
        raise BadReply(f"asked for {wanted}, got {content_range or 'the whole object'}")


def check_length(length: int, size: int) -> None:
    if length != size:
        raise BadReply(f"asked for {size} bytes, got {length if length < size else 'more'}")


async def read_range(reply: aiohttp.ClientResponse, offset: int, size: int, total: int) -> bytes:
    if reply.status not in (200, 206):
        raise BadReply(f"asked for a range, got HTTP {reply.status}")
    check_range(reply.headers.get("Content-Range"), offset, size, total)
    data = await receive(reply, size)
    check_length(len(data), size)
    return data


async def read_whole(reply: aiohttp.ClientResponse, spool: Spool) -> int:
    """Spools a body, with a new deadline for each MiB. Returns its CRC-32C."""
    if reply.status != 200:
        raise BadReply(f"asked for a whole object, got HTTP {reply.status}")
    spool.close()  # Of what an earlier try left.
    crc = 0
    while piece := await reply.content.readany():
        if (spool.size + len(piece)) // MIB > spool.size // MIB:
            _deadline.current.get().renew()
        crc = google_crc32c.extend(crc, piece)
        spool.write(piece)
    return crc
