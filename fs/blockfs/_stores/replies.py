"""What the stores that speak HTTP share: judging a reply."""

from __future__ import annotations

import errno
import functools
import json
import operator
import re

import aiohttp

from blockfs._base import deadline
from blockfs._base.errors import BadReply
from blockfs._base.options import KIB, MIB
from blockfs._base.spool import Spool
from blockfs._stores.retries import Transient
from blockfs._stores.types import Reply, Stat

READ_BUFFER = 256 * KIB  # With less, aiohttp pauses and resumes the socket for every piece.
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_ERRNOS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_CONTENT_RANGE = re.compile(r"bytes ([0-9]{1,20})-([0-9]{1,20})/([0-9]{1,20})")


def request_timeout(timeout: float) -> aiohttp.ClientTimeout:
    """Gives up on a silent connection early enough to try another, unless `timeout` is short already."""
    silence = max(timeout / 3, 10)
    return aiohttp.ClientTimeout(total=None, sock_connect=silence, sock_read=silence)


async def read_start(reply: aiohttp.ClientResponse) -> bytes:
    """Enough of the body to explain an error. It ends the reply."""
    body = b""
    async with reply:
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


def range_header(span: range) -> str:
    return f"bytes={span.start}-{span.stop - 1}" if span.stop else f"bytes={span.start}"


def span_and_size(content_range: str | None, length: int | None) -> tuple[range, int | None]:
    """Which bytes a reply holds, and of how many. One with no Content-Range is the whole object."""
    if content_range is None:
        return range(length or 0), length
    if parsed := _CONTENT_RANGE.fullmatch(content_range):
        return range(int(parsed[1]), int(parsed[2]) + 1), int(parsed[3])
    return range(0), None


def as_reply(reply: aiohttp.ClientResponse, stat: Stat | None, span: range) -> Reply:
    async def read() -> bytes:
        while True:  # Unlike `readany`, this does not join the pieces that have come.
            piece, _ = await reply.content.readchunk()
            if piece or reply.content.at_eof():
                return piece

    return Reply(stat, span, read, reply.release)


def check_size(size: int | None, pinned: Stat) -> None:
    if size not in (None, pinned.size):
        raise BadReply(f"asked for a part of {pinned.size} bytes, got one of {size}")


async def read_whole(reply: aiohttp.ClientResponse, spool: Spool) -> None:
    """Spools a body, with a new deadline for each MiB."""
    if reply.status != 200:
        raise BadReply(f"asked for a whole object, got HTTP {reply.status}")
    spool.close()  # Of what an earlier try left.
    while piece := await reply.content.readany():
        if (spool.size + len(piece)) // MIB > spool.size // MIB:
            deadline.current.get().renew()
        spool.write(piece)
