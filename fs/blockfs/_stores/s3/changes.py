"""Copies and deletes on S3, each of which takes effect once at most."""

from __future__ import annotations

import contextlib
import errno
from functools import partial
from typing import Any

from fsspec import AbstractFileSystem

from blockfs._base.deadline import Deadline
from blockfs._base.errors import os_error
from blockfs._stores.s3.once import (
    Head,
    Overtaken,
    change_once,
    confirm,
    error_code,
    head,
    same_version,
    watching_retries,
)
from blockfs._stores.s3.upload import request_options

_METADATA = {
    *("CacheControl", "Expires", "Metadata"),
    *("ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType"),
}
_CONDITION_FAILED = {"NoSuchKey", "NotImplemented", "PreconditionFailed"}
_ENCRYPTION = {"BucketKeyEnabled", "SSEKMSKeyId", "ServerSideEncryption"}


class Changes:
    def __init__(self, fs: AbstractFileSystem, timeout: float) -> None:
        self._fs, self._timeout = fs, timeout

    async def head(self, path: str, options: dict[str, Any]) -> Head:
        bucket, key, version = self._fs.split_path(path)
        if not key:
            raise os_error(errno.EISDIR, path)
        request = {**options, "Bucket": bucket, "Key": key, **({"VersionId": version} if version else {})}
        try:
            with Deadline(self._timeout, f"info of {path}"):
                return dict(await self._fs._call_s3("head_object", self._fs.kwargs, **request))
        except FileNotFoundError:
            raise os_error(errno.ENOENT, path) from None

    async def copy(self, source: str, target: str, options: dict[str, Any], *, moving: bool) -> Head:
        """Returns the description of what was copied."""
        fs, what = self._fs, f"the copy of {source}"
        given = request_options(fs, options, "CopyObject")
        theirs = {
            name.removeprefix("CopySource"): each for name, each in given.items() if "SourceSSE" in name
        }
        old = await self.head(source, theirs)
        request = kept_from(old, {**fs.s3_additional_kwargs, **given}, with_class=moving) | given
        if given.keys() & _METADATA:
            request.setdefault("MetadataDirective", "REPLACE")
        if "Tagging" in given:
            request.setdefault("TaggingDirective", "REPLACE")
        with Deadline(self._timeout, what):
            before = await head(fs, target, given)
            try:
                await change_once(fs, target, before, given, lambda: fs._cp_file(source, target, **request))
            except Overtaken:
                await confirm(fs, target, given, old["ETag"], what)
        return old

    async def remove_version(self, path: str, seen: Head) -> bool:
        """False if another version has taken its place, which then stays."""
        # Some servers do not know the condition, and some misjudge it. There, the look must do.
        for condition in [{}] if self._fs.local_expiry_check else [{"IfMatch": seen.get("ETag")}, {}]:
            try:
                now = await self.head(path, {})
            except FileNotFoundError:
                break
            except PermissionError:  # Some may list and delete, but not read.
                now, condition = seen, {}
            if not same_version(now, seen):
                return False
            try:
                await self.delete(path, now, **condition)
                break
            except OSError as error:
                if not condition or error_code(error) not in _CONDITION_FAILED:
                    raise
        return True

    async def delete(self, path: str, seen: Head, **condition: Any) -> None:
        fs = self._fs
        bucket, key, version = fs.split_path(path)
        if version:
            raise ValueError(f"blockfs cannot remove one version of an object: {path}")
        delete = partial(fs._call_s3, "delete_object", Bucket=bucket, Key=key, **condition)
        try:
            with Deadline(self._timeout, f"the removal of {path}"):
                await change_once(fs, path, seen, {}, delete)
        except Overtaken:
            # The version is gone, one way or another. This raises if it only seemed so, being hidden from us.
            with contextlib.suppress(FileNotFoundError):
                await self.head(path, {})

    async def delete_together(self, bucket: str, keys: list[str]) -> list[str]:
        """Returns the keys that may remain. Deleted singly, each gets its retries or its error."""

        async def give_up(request: Any) -> None:
            raise Overtaken

        # s3fs's own bulk delete passes over the keys that were refused.
        objects = {"Objects": [{"Key": key} for key in keys]}
        delete = partial(self._fs._call_s3, "delete_objects", Bucket=bucket, Delete=objects)
        try:
            with Deadline(self._timeout, f"a removal from {bucket}"):
                reply = await watching_retries(self._fs, bucket, give_up, delete)
        except Overtaken:
            return keys
        for refusal in (refusals := reply.get("Errors", [])):
            if refusal.get("Code") == "AccessDenied":
                raise OSError(
                    errno.EACCES, f"Not removed: {refusal.get('Message')}", f"{bucket}/{refusal['Key']}"
                )
        return [refusal["Key"] for refusal in refusals]


def kept_from(old: Head, chosen: dict[str, Any], *, with_class: bool) -> dict[str, Any]:
    """S3 keeps metadata only for a copy in one request, and never the key or the storage class."""
    kept = set() if chosen.get("MetadataDirective") == "REPLACE" else set(_METADATA)
    if "SSEKMSKeyId" in old and not any(name.startswith(("SSE", "ServerSide")) for name in chosen):
        kept |= _ENCRYPTION
    if with_class:
        kept.add("StorageClass")
    return {name: old[name] for name in kept if name in old and name not in chosen}
