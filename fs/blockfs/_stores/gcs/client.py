"""Requests to Google Cloud Storage, and the one place that uses private names of gcsfs to make them.

gcsfs retries every request six times with no deadline, and offers no way to change that. So blockfs makes a
client of its own and replaces its `_request`. Finding credentials, paging and the rest remain gcsfs's, while
retries and errors become ours.
"""

from __future__ import annotations

import contextlib
import errno
import inspect
import json
import math
import weakref
from typing import Any
from urllib.parse import quote

import aiohttp
from fsspec import AbstractFileSystem
from google.auth.exceptions import GoogleAuthError, TransportError

from blockfs._base.deadline import Deadline
from blockfs._base.errors import os_error, outcome_unknown
from blockfs._base.workers import in_thread
from blockfs._stores import replies
from blockfs._stores.retries import Transient, Tries, with_retries
from blockfs._stores.types import Info

Answer = tuple[int, Any, Any, bytes]

OBJECT = "b/{}/o/{}"
_UNAUTHORIZED = 401
_PRECONDITION_FAILED = 412
_RENEWALS = 2  # Credentials that are refused more often than this are really refused.
_CANCELLED = 499  # The answer to cancelling an upload.
_PRIVATE_CALLS = {
    "_request": ["self", "method", "path", "args", "headers", "json", "data"],
    "_set_session": ["self"],
    "_process_object": ["self", "bucket", "object_metadata"],
    "_get_directory_info": ["self", "path", "bucket", "key", "generation"],
}


def fits(cls: Any) -> bool:
    """Whether this release of gcsfs still has the private calls, with the parameters that we know."""
    return all(
        hasattr(cls, name) and list(inspect.signature(getattr(cls, name)).parameters)[: len(known)] == known
        for name, known in _PRIVATE_CALLS.items()
    )


class GcsClient:
    def __init__(self, fs: AbstractFileSystem, timeout: float, request_timeout: Any, retries: int) -> None:
        self.fs = weakref.proxy(fs)
        self.origin: str = fs.base.removesuffix("/storage/v1/")
        self.timeout = timeout
        self._request_timeout = request_timeout
        self._retries = retries
        fs._request = self._retried

    def split_path(self, path: str) -> tuple[str, str, str | None]:
        """The bucket, the key and any generation."""
        bucket, key, generation = self.fs.split_path(path)
        return bucket, key, generation

    async def request(self, purpose: str, method: str, *url: str, **options: Any) -> Answer:
        with Deadline(self.timeout, purpose):
            return await self._retried(method, *url, **options)

    async def get_json(self, path: str, *url: str, **parameters: Any) -> Info:
        return dict(json.loads((await self.request(f"info of {path}", "GET", *url, **parameters))[-1]))

    async def describe(self, path: str, wanted: object = None) -> Info:
        """One request, where gcsfs's `info` sends two and may answer from an old listing."""
        bucket, key, generation = self.split_path(path)
        if not key:
            raise os_error(errno.EISDIR, path)
        resource = await self.get_json(path, OBJECT, bucket, key, generation=wanted or generation)
        return dict(self.fs._process_object(bucket, resource))

    async def describe_directory(self, path: str) -> Info:
        bucket, key, _ = self.split_path(path)
        with Deadline(self.timeout, f"info of {path}"):
            return dict(await self.fs._get_directory_info(path, bucket, key, None))

    async def _retried(
        self,
        method: str,
        path: str,
        *args: str,
        what: str | None = None,
        tries: Tries | None = None,
        cache_type: Any = None,
        cache_source: Any = None,
        **options: Any,
    ) -> Answer:
        """What gcsfs's `_request` does, with its arguments and result."""
        name = what or "/".join(args) or path.partition("?")[0]
        url = path if path.startswith("http") else f"{self.origin}/storage/v1/{path}"
        url = url.format(*(quote(each, safe="") for each in args)) if args else url
        record = tries or Tries(repeatable=not path.endswith("/compose"))  # It may add an object to itself.

        async def attempt() -> Answer:
            async with await self.send(method, url, name, record, **options) as reply:
                body = await reply.read()
            record.unanswered -= 1
            return reply.status, reply.headers, reply.request_info, body

        return await with_retries(attempt, f"{method} {name}", self._retries)

    async def send(
        self,
        method: str,
        url: str,
        what: str,
        tries: Tries,
        *,
        headers: dict[str, str] | None = None,
        json: Any = None,
        data: Any = None,
        decompress: bool = True,
        allowed: tuple[int, ...] = (),
        **parameters: Any,
    ) -> aiohttp.ClientResponse:
        """One try, up to the headers. It counts as unanswered until the caller has read the body."""
        if tries.unanswered and not tries.repeatable:
            raise outcome_unknown(f"{method} {what}")
        try:
            headers = {"User-Agent": "blockfs", **(headers or {})}
            await self._authorize(headers, what, renew=tries.refused > 0)
            session = await self.fs._set_session()
            if hasattr(data, "seek"):
                data.seek(0)
            tries.unanswered += 1
            reply: aiohttp.ClientResponse = await session.request(
                method,
                url,
                params=self.parameters(parameters),
                headers=headers,
                json=json,
                data=data,
                timeout=self._request_timeout,
                auto_decompress=decompress,
                read_bufsize=replies.READ_BUFFER,
            )
            if method == "DELETE":  # What it no longer finds, its own earlier try has presumably deleted.
                allowed = (_CANCELLED, 404) if tries.unanswered > 1 else (_CANCELLED,)
            if reply.status < 400 or reply.status in allowed:
                return reply
            error = _error_for(reply, await replies.read_start(reply), what)
            tries.unanswered -= reply.status == 429 or reply.status not in replies.TRANSIENT_STATUSES
            raise error
        except _CredentialsRefused as error:
            tries.refused += 1
            if tries.refused > min(_RENEWALS, self._retries):
                raise PermissionError(errno.EACCES, str(error), what) from error.__cause__
            raise
        except aiohttp.ClientConnectorError:
            tries.unanswered -= 1
            raise

    def parameters(self, given: dict[str, Any]) -> dict[str, Any]:
        """Those that are not None, and the project to bill if the requester pays."""
        if payer := self.fs.requester_pays:
            given = {**given, "userProject": payer if isinstance(payer, str) else self.fs.project}
        return {name: value for name, value in given.items() if value is not None}

    async def _authorize(self, headers: dict[str, str], what: str, *, renew: bool) -> None:
        holder = self.fs.credentials
        if holder.credentials is not None:
            if renew or not holder.credentials.valid:
                await in_thread(lambda: _refresh(holder, what, renew))  # It blocks on the network.
            holder.credentials.apply(headers)


def _refresh(holder: Any, what: str, renew: bool) -> None:
    from gcsfs.retry import HttpError, NonRetryableError

    try:
        if renew:  # A token can be revoked before it expires.
            with contextlib.suppress(NonRetryableError):
                holder.maybe_refresh(refresh_buffer=math.inf)
        holder.maybe_refresh()
    except NonRetryableError as error:
        raise PermissionError(errno.EACCES, f"The credentials were refused: {error}", what) from error
    except (GoogleAuthError, HttpError) as error:
        # gcsfs reports any failed refresh as a 401, and on GCE google-auth wraps a TransportError.
        cause: BaseException = error
        while not (isinstance(cause, TransportError) or getattr(cause, "retryable", False)):
            if cause.__cause__ is None:
                raise _CredentialsRefused(f"The credentials were refused: {cause}") from error
            cause = cause.__cause__
        raise Transient(f"could not refresh the credentials: {cause}") from error


class _CredentialsRefused(Transient):
    """Worth a try or two with a new token."""


def _error_for(reply: aiohttp.ClientResponse, body: bytes, what: str) -> OSError:
    """As in gcsfs, FileExistsError stands for a failed condition. A policy's refusal has the same status."""
    error = replies.error_for(reply, body, what)
    if reply.status == _UNAUTHORIZED:
        return _CredentialsRefused(error.strerror)
    conditional = any(name.endswith("nMatch") for name in reply.url.query) or "upload_id" in reply.url.query
    reason = replies.error_field(body, "errors", 0, "reason")
    if reply.status == _PRECONDITION_FAILED and conditional and reason in (None, "conditionNotMet"):
        return FileExistsError(errno.EEXIST, error.strerror, what)
    return error
