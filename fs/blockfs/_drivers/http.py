"""The driver for fsspec's HTTP filesystem."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import aiohttp

from blockfs._drivers import replies
from blockfs._drivers.generic import Driver
from blockfs._drivers.terms import Info, Stat
from blockfs._spool import Spool

T = TypeVar("T")
_PRECONDITION_FAILED = 412
_RANGE_NOT_SATISFIABLE = 416
_CONDITIONS = {"ETag": "If-Match", "Last-Modified": "If-Unmodified-Since"}


class HttpDriver(Driver):
    names_are_urls = private_client = True

    def describe(self, path: object) -> str:
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", str(path))

    def info(self, path: str, **options: Any) -> Info:
        # fsspec's own reports every failure as a missing file.
        return self.stat(path).info

    def stat(self, path: str, **options: Any) -> Stat:
        """Asks for one byte. Unlike HEAD, that works on a signed URL, and shows whether ranges do."""

        async def read(reply: aiohttp.ClientResponse) -> Stat:
            info: Info = {"name": path, "size": None, "type": "file"}
            if reply.status == _RANGE_NOT_SATISFIABLE:
                return Stat(path, 0, None, {**info, "size": 0})
            await replies.raise_for_status(reply, self.describe(path))
            info |= {name: reply.headers[name] for name in _CONDITIONS if name in reply.headers}
            if _is_encoded(reply):
                return Stat(path, 0, None, info)
            ranged = re.fullmatch(r"bytes 0-0/([0-9]{1,20})", reply.headers.get("Content-Range", ""))
            if reply.status != 206 or not ranged:
                return Stat(
                    path, 0, None, {**info, "size": reply.content_length if reply.status == 200 else None}
                )
            await replies.read_range(reply, 0, 1, size := int(ranged[1]))
            return Stat(path, size, _validator(reply.headers), {**info, "size": size})

        return self._get(path, {"Range": replies.byte_range(0, 1)}, read)

    def read(self, stat: Stat, offset: int, size: int) -> bytes:
        assert isinstance(stat.token, tuple)
        name, value = stat.token

        async def read(reply: aiohttp.ClientResponse) -> bytes:
            if reply.status in (404, 410, _PRECONDITION_FAILED, _RANGE_NOT_SATISFIABLE):
                raise self.changed(stat.path)
            await replies.raise_for_status(reply, self.describe(stat.path))
            # Servers are free to ignore the condition.
            if reply.headers.get(name) != value or _is_encoded(reply):
                raise self.changed(stat.path)
            return await replies.read_range(reply, offset, size, stat.size)

        return self._get(
            stat.path, {"Range": replies.byte_range(offset, size), _CONDITIONS[name]: value}, read
        )

    def download(self, stat: Stat, spool: Spool) -> Stat:
        async def read(reply: aiohttp.ClientResponse) -> Stat:
            await replies.raise_for_status(reply, self.describe(stat.path))
            gzipped = reply.headers.get("Content-Encoding") == "gzip"
            if _is_encoded(reply) and not gzipped:
                raise OSError(f"{self.describe(stat.path)} has an encoding that blockfs cannot decode")
            await replies.read_whole(reply, spool)
            return replace(stat, encoded=gzipped)

        return self._get(stat.path, {}, read)

    def _get(
        self, path: str, headers: dict[str, str], read: Callable[[aiohttp.ClientResponse], Awaitable[T]]
    ) -> T:
        inner = self.inner
        options = {
            "timeout": inner.client_kwargs.get("timeout") or replies.request_timeout(self.timeout),
            **inner.kwargs,
            "headers": {**inner.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers},
            "auto_decompress": False,
            "raise_for_status": False,
        }

        async def attempt() -> T:
            session = await inner.set_session()
            async with session.get(inner.encode_url(path), **options) as reply:
                return await read(reply)

        what = f"GET {self.describe(path)}"
        return self.on_loop(what, lambda: replies.with_retries(attempt, what, self.retries))


def _is_encoded(reply: aiohttp.ClientResponse) -> bool:
    return reply.headers.get("Content-Encoding", "identity") != "identity"


def _validator(headers: Mapping[str, str]) -> tuple[str, str] | None:
    """The header that is sure to change with the bytes, if there is one."""
    if headers.get("ETag", "W/")[:2] != "W/":
        return "ETag", headers["ETag"]
    try:
        age = parsedate_to_datetime(headers["Date"]) - parsedate_to_datetime(headers["Last-Modified"])
    except (KeyError, TypeError, ValueError):
        return None
    # Dates count whole seconds, so a file that has just been written can change again and keep its date.
    return ("Last-Modified", headers["Last-Modified"]) if age.total_seconds() >= 2 else None
