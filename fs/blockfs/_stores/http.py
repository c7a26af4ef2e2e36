"""The store for fsspec's HTTP filesystem."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import aiohttp

from blockfs._base.deadline import Deadline
from blockfs._base.errors import BadReply, changed
from blockfs._base.spool import Spool
from blockfs._stores import inspection, replies
from blockfs._stores.ranges import RangeStore
from blockfs._stores.retries import Tries, with_retries
from blockfs._stores.types import Info, Reply, Stat

T = TypeVar("T")
_PRECONDITION_FAILED = 412
_RANGE_NOT_SATISFIABLE = 416
_CONDITIONS = {"ETag": "If-Match", "Last-Modified": "If-Unmodified-Since"}


class HttpStore(RangeStore):
    names_are_urls = private_client = True

    async def location(self) -> str | None:
        """With the options, since a header can choose what a URL gives, and two ETags may be alike."""
        return inspection.as_text(["http", self.inner.kwargs, self.inner.client_kwargs.get("headers")])

    async def credentials(self) -> str | None:
        from_environment = self.inner.client_kwargs.get("trust_env")
        return None if from_environment else inspection.as_text(self.recipe.options)

    def describe(self, path: object) -> str:
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", str(path))

    async def info(self, path: str, **options: Any) -> Info:
        # fsspec's own reports every failure as a missing file.
        return dict((await self.stat(path)).info or {})

    async def stat(self, path: str, **options: Any) -> Stat:
        """Asks for one byte. Unlike HEAD, that works on a signed URL, and shows whether ranges do."""

        async def attempt() -> Stat:
            async with await self._get(path, range(1), allowed=[_RANGE_NOT_SATISFIABLE]) as reply:
                stat, span = _described(path, reply)
                if stat.token and (span != range(1) or len(await reply.read()) != 1):
                    raise BadReply("asked for the first byte, got other bytes")
                return stat

        return await self._retried(path, attempt)

    async def _get_latest(self, path: str, span: range, whole: bool, tries: Tries, **options: Any) -> Reply:
        reply = await self._get(path, span, allowed=[400, _RANGE_NOT_SATISFIABLE])
        stat, got = _described(path, reply)
        return replies.as_reply(reply, stat if stat.token else None, got)

    async def _get_pinned(self, stat: Stat, span: range, tries: Tries) -> Reply:
        name, _, value = str(stat.token).partition(" ")
        gone = [404, 410, _PRECONDITION_FAILED, _RANGE_NOT_SATISFIABLE]
        reply = await self._get(stat.path, span, {_CONDITIONS[name]: value}, allowed=gone)
        try:
            # Servers are free to ignore the condition.
            if reply.status in gone or reply.headers.get(name) != value or _is_encoded(reply):
                raise changed(self.describe(stat.path))
            got, size = replies.span_and_size(reply.headers.get("Content-Range"), reply.content_length)
            replies.check_size(size, stat)
        except OSError:
            reply.close()
            raise
        return replies.as_reply(reply, stat, got)

    async def download(self, stat: Stat, spool: Spool) -> Stat:
        async def attempt() -> Stat:
            async with await self._get(stat.path) as reply:
                gzipped = reply.headers.get("Content-Encoding") == "gzip"
                if _is_encoded(reply) and not gzipped:
                    raise OSError(f"{self.describe(stat.path)} has an encoding that blockfs cannot decode")
                await replies.read_whole(reply, spool)
            return replace(stat, encoded=gzipped)

        return await self._retried(stat.path, attempt)

    async def _retried(self, path: str, attempt: Callable[[], Awaitable[T]]) -> T:
        what = f"GET {self.describe(path)}"
        with Deadline(self.timeout, what):
            return await with_retries(attempt, what, self.retries)

    async def _get(
        self,
        path: str,
        span: range | None = None,
        condition: dict[str, str] | None = None,
        allowed: list[int] | None = None,
    ) -> aiohttp.ClientResponse:
        inner = self.inner
        headers = {**inner.kwargs.get("headers", {}), "Accept-Encoding": "identity", **(condition or {})}
        if span:
            headers["Range"] = replies.range_header(span)
        options = {
            "timeout": inner.client_kwargs.get("timeout") or replies.request_timeout(self.timeout),
            "read_bufsize": replies.READ_BUFFER,
            **inner.kwargs,
            "headers": headers,
            "auto_decompress": False,
            "raise_for_status": False,
        }
        reply: aiohttp.ClientResponse = await (await inner.set_session()).get(
            inner.encode_url(path), **options
        )
        if reply.status >= 400 and reply.status not in (allowed or ()):
            raise replies.error_for(reply, await replies.read_start(reply), self.describe(path))
        return reply


def _described(path: str, reply: aiohttp.ClientResponse) -> tuple[Stat, range]:
    """The file that a reply to a range shows, and the bytes that the reply holds."""
    info: Info = {"name": path, "size": 0, "type": "file"}
    if reply.status >= 400:
        return Stat(path, 0, None, info), range(0)
    info |= {name: reply.headers[name] for name in _CONDITIONS if name in reply.headers}
    span, size = replies.span_and_size(reply.headers.get("Content-Range"), reply.content_length)
    in_part = reply.status == 206 and "Content-Range" in reply.headers
    info["size"] = size if (in_part or reply.status == 200) and not _is_encoded(reply) else None
    token = _validator(reply.headers) if in_part and info["size"] else None
    return Stat(path, info["size"] or 0, token, info), span


def _is_encoded(reply: aiohttp.ClientResponse) -> bool:
    return reply.headers.get("Content-Encoding", "identity") != "identity"


def _validator(headers: Mapping[str, str]) -> str | None:
    """The header that is sure to change with the bytes, if there is one, with its value."""
    if headers.get("ETag", "W/")[:2] != "W/":
        return f"ETag {headers['ETag']}"
    try:
        age = parsedate_to_datetime(headers["Date"]) - parsedate_to_datetime(headers["Last-Modified"])
    except (KeyError, TypeError, ValueError):
        return None
    # Dates count whole seconds, so a file that has just been written can change again and keep its date.
    return f"Last-Modified {headers['Last-Modified']}" if age.total_seconds() >= 2 else None
