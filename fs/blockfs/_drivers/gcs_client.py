"""The one place that uses gcsfs's private calls for requests.

gcsfs retries every request six times with no deadline, and offers no way to change that. So blockfs makes a
client of its own and replaces its `_request`. Credentials, URLs, paging and the rest remain gcsfs's, while
retries and errors become ours.
"""

from __future__ import annotations

import contextlib
import errno
import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import aiohttp
from fsspec import AbstractFileSystem
from google.auth.exceptions import GoogleAuthError, TransportError

from blockfs._drivers import replies

T = TypeVar("T")

_CANCELLED = 499  # The answer to cancelling an upload.
_PRIVATE_CALLS = {
    "_request": ["self", "method", "path", "args", "headers", "json", "data"],
    "_set_session": ["self"],
    "_format_path": ["self", "path", "args"],
    "_get_params": ["self", "kwargs"],
    "_get_headers": ["self", "headers"],
    "_process_object": ["self", "bucket", "object_metadata"],
    "_get_directory_info": ["self", "path", "bucket", "key", "generation"],
}


def fits(cls: Any) -> bool:
    """Whether this release of gcsfs still has the private calls, with the parameters that we know."""
    return hasattr(cls, "_location") and all(
        hasattr(cls, name) and list(inspect.signature(getattr(cls, name)).parameters)[: len(known)] == known
        for name, known in _PRIVATE_CALLS.items()
    )


class GcsClient:
    def __init__(self, fs: AbstractFileSystem, timeout: float, retries: int) -> None:
        self._fs = weakref.proxy(fs)
        self._timeout = replies.request_timeout(timeout)
        self._retries = retries
        fs._request = self.request

    async def request(
        self,
        method: str,
        path: str,
        *args: str,
        cache_type: Any = None,
        cache_source: Any = None,
        **kwargs: Any,
    ) -> tuple[int, Any, Any, bytes]:
        """What gcsfs's `_request` does, with its arguments and result."""

        async def read(reply: aiohttp.ClientResponse) -> tuple[int, Any, Any, bytes]:
            return reply.status, reply.headers, reply.request_info, await reply.read()

        what = kwargs.pop("what", None) or "/".join(args) or path.partition("?")[0]
        return await self.send(method, self._fs._format_path(path, args), what, read, **kwargs)

    async def send(
        self,
        method: str,
        url: str,
        what: str,
        read: Callable[[aiohttp.ClientResponse], Awaitable[T]],
        *,
        headers: dict[str, str] | None = None,
        json: Any = None,
        data: Any = None,
        decompress: bool = True,
        **params: Any,
    ) -> T:
        """A request, with `read` inside the retries so that a bad body is tried again too."""
        tries = 0

        async def attempt() -> T:
            nonlocal tries
            tries += 1
            session = await self._fs._set_session()
            if hasattr(data, "seek"):
                data.seek(0)
            async with session.request(
                method,
                url,
                params=self.parameters(params),
                headers=self._authorized(headers, what),
                json=json,
                data=data,
                timeout=self._timeout,
                auto_decompress=decompress,
            ) as reply:
                # What a delete no longer finds, its own earlier try has presumably deleted.
                gone = (FileNotFoundError,) if method == "DELETE" and tries > 1 else ()
                if reply.status != _CANCELLED or method != "DELETE":
                    with contextlib.suppress(*gone):
                        await replies.raise_for_status(reply, what)
                return await read(reply)

        return await replies.with_retries(attempt, f"{method} {what}", self._retries)

    def parameters(self, given: dict[str, Any]) -> dict[str, Any]:
        """Those that are not None, and the project to bill if the requester pays."""
        return dict(self._fs._get_params(given))

    def _authorized(self, headers: dict[str, str] | None, what: str) -> Any:
        from gcsfs.retry import HttpError, NonRetryableError

        try:
            return self._fs._get_headers(headers)
        except TransportError as error:
            raise replies.Transient(f"could not refresh the credentials: {error}") from error
        except (GoogleAuthError, HttpError, NonRetryableError) as error:
            raise PermissionError(errno.EACCES, f"The credentials were refused: {error}", what) from error
