"""The one place that uses gcsfs's private calls for requests.

gcsfs retries every request six times with no deadline, and offers no way to change that. So blockfs makes a
client of its own and replaces its `_request`. Credentials, URLs, paging and the rest remain gcsfs's, while
retries and errors become ours.
"""

from __future__ import annotations

import contextlib
import errno
import inspect
import math
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
from fsspec import AbstractFileSystem
from google.auth.exceptions import GoogleAuthError, TransportError

from blockfs._drivers import replies
from blockfs._drivers.terms import outcome_unknown

T = TypeVar("T")

OBJECT = "b/{}/o/{}"
_UNAUTHORIZED = 401
_PRECONDITION_FAILED = 412
_RENEWALS = 2  # Credentials that are refused more often than this are really refused.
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


@dataclass
class Tries:
    """What the caller of a change needs to know about its retries."""

    repeatable: bool = True  # Whether it may be sent again when it may have been carried out already.
    unanswered: int = 0  # Tries that may have been carried out, though nothing said so.


class GcsClient:
    def __init__(self, fs: AbstractFileSystem, timeout: Any, retries: int) -> None:
        self._fs = weakref.proxy(fs)
        self._timeout = timeout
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
        tries: Tries | None = None,
        **params: Any,
    ) -> T:
        """A request, with `read` inside the retries so that a bad body is tried again too."""
        record, refusals = tries or Tries(), 0

        async def attempt() -> T:
            nonlocal refusals
            if record.unanswered and not record.repeatable:
                raise outcome_unknown(f"{method} {what}")
            try:
                return await exchange(self._authorized(headers, what, renew=refusals > 0))
            except _CredentialsRefused as error:
                refusals += 1
                if refusals > min(_RENEWALS, self._retries):
                    raise PermissionError(errno.EACCES, str(error), what) from error.__cause__
                raise
            except aiohttp.ClientConnectorError:
                record.unanswered -= 1
                raise

        async def exchange(authorized: Any) -> T:
            session = await self._fs._set_session()
            if hasattr(data, "seek"):
                data.seek(0)
            record.unanswered += 1
            async with session.request(
                method,
                url,
                params=self.parameters(params),
                headers=authorized,
                json=json,
                data=data,
                timeout=self._timeout,
                auto_decompress=decompress,
            ) as reply:
                # What a delete no longer finds, its own earlier try has presumably deleted.
                gone = (_CANCELLED, 404) if record.unanswered > 1 else (_CANCELLED,)
                if reply.status < 400 or (method == "DELETE" and reply.status in gone):
                    result = await read(reply)
                    record.unanswered -= 1
                    return result
                error = _error_for(reply, await replies.read_start(reply), what)
                record.unanswered -= reply.status == 429 or reply.status not in replies.TRANSIENT_STATUSES
                raise error

        return await replies.with_retries(attempt, f"{method} {what}", self._retries)

    def parameters(self, given: dict[str, Any]) -> dict[str, Any]:
        """Those that are not None, and the project to bill if the requester pays."""
        return dict(self._fs._get_params(given))

    def _authorized(self, headers: dict[str, str] | None, what: str, *, renew: bool) -> Any:
        from gcsfs.retry import HttpError, NonRetryableError

        try:
            if renew:  # A token can be revoked before it expires.
                with contextlib.suppress(NonRetryableError):
                    self._fs.credentials.maybe_refresh(refresh_buffer=math.inf)
            return self._fs._get_headers(headers)
        except NonRetryableError as error:
            raise PermissionError(errno.EACCES, f"The credentials were refused: {error}", what) from error
        except (GoogleAuthError, HttpError) as error:
            # gcsfs reports any failed refresh as a 401, and on GCE google-auth wraps a TransportError.
            cause: BaseException = error
            while not (isinstance(cause, TransportError) or getattr(cause, "retryable", False)):
                if cause.__cause__ is None:
                    raise _CredentialsRefused(f"The credentials were refused: {cause}") from error
                cause = cause.__cause__
            raise replies.Transient(f"could not refresh the credentials: {cause}") from error


class _CredentialsRefused(replies.Transient):
    """Worth a try or two with a new token."""


def _error_for(reply: aiohttp.ClientResponse, body: bytes, what: str) -> OSError:
    """As in gcsfs, FileExistsError stands for a failed condition. A policy's refusal has the same status."""
    error = replies.error_for(reply, body, what)
    if reply.status == _UNAUTHORIZED:
        return _CredentialsRefused(error.strerror)
    conditional = any(name.endswith("Match") for name in reply.url.query) or "upload_id" in reply.url.query
    reason = replies.error_field(body, "errors", 0, "reason")
    if reply.status == _PRECONDITION_FAILED and conditional and reason in (None, "conditionNotMet"):
        return FileExistsError(errno.EEXIST, error.strerror, what)
    return error
