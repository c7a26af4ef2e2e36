"""Makes a change to an S3 object take effect once at most.

botocore and s3fs send a request again after a failure, though it may have been carried out, and another
client may have written since. A hook of botocore's runs before each try. It lets a later one go only if the
object is still as it was before the first, and makes that a condition too. The first try has no condition,
since not every server knows them.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from fsspec import AbstractFileSystem

from blockfs._base.errors import outcome_unknown

Head = dict[str, Any]

_CHANGES = {"CopyObject", "DeleteObject", "DeleteObjects", "PutObject"}
_before_try: ContextVar[Callable[[Any], Awaitable[None]] | None] = ContextVar("blockfs S3 try", default=None)


class Overtaken(Exception):
    """An answer was lost, and the object has changed since: by the lost try, or by another client."""


def error_code(error: BaseException) -> str | None:
    code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code


async def head(fs: AbstractFileSystem, path: str, options: dict[str, Any]) -> Head | None:
    """None if it is missing or hidden, which S3 does not tell apart for those who may not list."""
    bucket, key, _ = fs.split_path(path)
    keys = {
        name: value for name, value in options.items() if name.startswith(("SSECustomer", "RequestPayer"))
    }
    try:
        return dict(await fs._call_s3("head_object", keys, Bucket=bucket, Key=key))
    except (FileNotFoundError, PermissionError):
        return None
    except OSError as error:
        if error_code(error) == "400":  # It is under a customer's key that we were not given.
            return None
        raise


def same_version(one: Head | None, other: Head | None) -> bool:
    # A listing has no ID, so one is compared only with another.
    ids = {each["VersionId"] for each in (one, other) if each and each.get("VersionId")}
    return len(ids) < 2 and _version(one) == _version(other)


def _version(head: Head | None) -> object:
    if head is None:
        return None
    time = head.get("LastModified")
    return head.get("ETag"), time and int(time.timestamp())  # A listing's has a fraction, and a HEAD's none.


async def change_once(
    fs: AbstractFileSystem,
    path: str,
    before: Head | None,
    options: dict[str, Any],
    change: Callable[[], Awaitable[object]],
) -> None:
    async def check(request: Any) -> None:
        if not same_version(await head(fs, path, options), before):
            raise Overtaken
        if not fs.local_expiry_check and not {"If-Match", "If-None-Match"} & set(request.headers):
            name, value = ("If-Match", before["ETag"]) if before else ("If-None-Match", "*")
            request.headers[name] = value

    await watching_retries(fs, path, check, change)


async def confirm(fs: AbstractFileSystem, path: str, options: dict[str, Any], etag: str, what: str) -> None:
    """After a lost answer, equal bytes will do. But not under a condition, which another may have met."""
    conditional = {"IfMatch", "IfNoneMatch"} & options.keys()
    found = None if conditional else await head(fs, path, options)
    if not found or found.get("ETag", "").strip('"') != etag.strip('"'):
        raise outcome_unknown(what) from None


async def watching_retries(
    fs: AbstractFileSystem,
    path: str,
    before_retry: Callable[[Any], Awaitable[None]],
    change: Callable[[], Awaitable[Any]],
) -> Any:
    tries = 0

    async def before_try(request: Any) -> None:
        nonlocal tries
        tries += 1
        if tries > 1:
            await before_retry(request)

    await fs.set_session()
    client = await fs.get_s3(fs.split_path(path)[0])
    client.meta.events.register("before-sign.s3", _on_try, unique_id="blockfs")
    token = _before_try.set(before_try)
    try:
        return await change()
    except OSError as error:
        if tries > 1 and error_code(error) == "PreconditionFailed":
            raise Overtaken from error
        raise
    finally:
        _before_try.reset(token)


async def _on_try(request: Any, operation_name: str, **_: Any) -> None:
    if operation_name in _CHANGES and (before_try := _before_try.get()):
        await before_try(request)
