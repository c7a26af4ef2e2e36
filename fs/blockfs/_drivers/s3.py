"""The driver for s3fs. Requests are retried by s3fs and botocore, within our deadline; bodies by us."""

from __future__ import annotations

import contextlib
import errno
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from botocore.exceptions import BotoCoreError
from fsspec import AbstractFileSystem

from blockfs._drivers import replies
from blockfs._drivers.generic import BucketDriver
from blockfs._drivers.s3_once import (
    Head,
    Overtaken,
    change_once,
    confirm,
    error_code,
    head,
    same_version,
    watching_retries,
)
from blockfs._drivers.s3_upload import S3Upload, check_options, request_options
from blockfs._drivers.terms import Info, Stat, Upload, os_error
from blockfs._errors import BadReply
from blockfs._parallel import side_by_side

_CHANGED = {"PreconditionFailed", "412", "InvalidRange", "NoSuchKey", "NoSuchVersion"}
_METADATA = {
    *("CacheControl", "Expires", "Metadata"),
    *("ContentDisposition", "ContentEncoding", "ContentLanguage", "ContentType"),
}
_CONDITION_FAILED = {"NoSuchKey", "NotImplemented", "PreconditionFailed"}
_ENCRYPTION = {"BucketKeyEnabled", "SSEKMSKeyId", "ServerSideEncryption"}


class S3Driver(BucketDriver):
    selectors = ("version_id",)
    removes_at_once = 1000

    def _connect(self, given: AbstractFileSystem | None) -> AbstractFileSystem:
        inner = super()._connect(given)
        if not inner.version_aware:
            inner.split_path = partial(_split_literally, weakref.ref(inner))
        return inner

    def ls(self, path: str, **options: Any) -> list[Info]:
        try:
            return super().ls(path, **options)
        except FileNotFoundError:  # s3fs says that of a file, too, if listing its parent fails.
            info = self.info(path)
            return [info] if info["type"] == "file" else []

    def read(self, stat: Stat, offset: int, size: int) -> bytes:
        inner, etag = self.inner, stat.info.get("ETag")
        if not etag:
            return super().read(stat, offset, size)
        bucket, key, _ = inner.split_path(stat.path)
        request = {"Bucket": bucket, "Key": key, "Range": replies.byte_range(offset, size)}
        if not inner.local_expiry_check:  # That is for servers that do not know the condition.
            request["IfMatch"] = etag
        if inner.version_aware and stat.info.get("VersionId"):
            request["VersionId"] = stat.info["VersionId"]

        async def attempt() -> bytes:
            try:
                reply = await inner._call_s3("get_object", inner.kwargs, **request)
            except OSError as error:
                if error_code(error) in _CHANGED:
                    raise self.changed(stat.path) from None
                raise
            with contextlib.closing(reply["Body"]) as body:
                if reply.get("ETag", etag) != etag:
                    raise self.changed(stat.path)
                replies.check_range(reply.get("ContentRange"), offset, size, stat.size)
                replies.check_length(reply["ContentLength"], size)
                try:
                    return bytes(await body.read())
                except BotoCoreError as error:
                    raise BadReply(str(error)) from error

        what = f"the bytes of {stat.path}"
        return self.on_loop(what, lambda: replies.with_retries(attempt, what, self.retries))

    def check_upload(self, path: str, options: dict[str, Any]) -> None:
        _, key, version = self.inner.split_path(path)
        if not key:
            raise os_error(errno.EISDIR, path)
        if version:
            raise ValueError(f"cannot write to one version of an object: {path}")
        check_options(self, options)

    def publish(self, path: str, upload: Upload) -> None:
        S3Upload(self, path, upload).send()

    def copy(self, source: str, target: str, **options: Any) -> None:
        self._copy(source, target, options, moving=False)

    def move(self, source: str, target: str, **options: Any) -> None:
        if not self._remove_version(source, self._copy(source, target, options, moving=True)):
            raise self.changed(source)

    def _copy(self, source: str, target: str, options: dict[str, Any], *, moving: bool) -> Head:
        """Returns the description of what was copied."""
        fs, what = self.inner, f"the copy of {source}"
        given = request_options(self, options, "CopyObject", set())
        theirs = {
            name.removeprefix("CopySource"): value for name, value in given.items() if "SourceSSE" in name
        }
        old = self._head(source, theirs)
        request = _kept_by_a_copy(old, {**fs.s3_additional_kwargs, **given}, moving) | given
        if given.keys() & _METADATA:
            request.setdefault("MetadataDirective", "REPLACE")
        if "Tagging" in given:
            request.setdefault("TaggingDirective", "REPLACE")

        async def copy() -> None:
            before = await head(fs, target, given)
            try:
                await change_once(fs, target, before, given, lambda: fs._cp_file(source, target, **request))
            except Overtaken:
                await confirm(fs, target, given, old["ETag"], what)

        self.on_loop(what, copy)
        return old

    def _head(self, path: str, options: dict[str, Any]) -> Head:
        bucket, key, version = self.inner.split_path(path)
        if not key:
            raise os_error(errno.EISDIR, path)
        request = {**options, "Bucket": bucket, "Key": key, **({"VersionId": version} if version else {})}
        try:
            return dict(
                self.on_loop(f"info of {path}", lambda: self.inner._call_s3("head_object", **request))
            )
        except FileNotFoundError:
            raise os_error(errno.ENOENT, path) from None

    def remove(self, path: str) -> None:
        self._delete(path, self.stat(path).info)  # S3 reports success for a key that it does not have.

    def _remove_version(self, path: str, seen: Head) -> bool:
        """False if another version has taken its place, which then stays."""
        # Some servers do not know the condition, and some misjudge it. There, the look must do.
        for condition in [{}] if self.inner.local_expiry_check else [{"IfMatch": seen.get("ETag")}, {}]:
            try:
                now = self._head(path, {})
            except FileNotFoundError:
                break
            except PermissionError:  # Some may list and delete, but not read.
                now, condition = seen, {}
            if not same_version(now, seen):
                return False
            try:
                self._delete(path, now, **condition)
                break
            except OSError as error:
                if not condition or error_code(error) not in _CONDITION_FAILED:
                    raise
        return True

    def _delete(self, path: str, seen: Head, **condition: Any) -> None:
        fs = self.inner
        bucket, key, version = fs.split_path(path)
        if version:
            raise ValueError(f"blockfs cannot remove one version of an object: {path}")
        delete = partial(fs._call_s3, "delete_object", Bucket=bucket, Key=key, **condition)
        try:
            self.on_loop(f"the removal of {path}", lambda: change_once(fs, path, seen, {}, delete))
        except Overtaken:
            # The version is gone, one way or another. This raises if it only seemed so, being hidden from us.
            with contextlib.suppress(FileNotFoundError):
                self._head(path, {})

    def _remove_batch(self, files: list[Info]) -> None:
        buckets: dict[str, dict[str, Info]] = {}
        for file in files:
            bucket, _, key = file["name"].partition("/")
            buckets.setdefault(bucket, {})[key] = file
        for bucket, listed in buckets.items():
            left = [listed[key] for key in self._delete_together(bucket, list(listed))]
            side_by_side(lambda file: self._remove_version(file["name"], file), left)

    def _delete_together(self, bucket: str, keys: list[str]) -> list[str]:
        """Returns the keys that may remain. Deleted singly, each gets its retries or its error."""

        async def give_up(request: Any) -> None:
            raise Overtaken

        # s3fs's own bulk delete passes over the keys that were refused.
        objects = {"Objects": [{"Key": key} for key in keys]}
        delete = partial(self.inner._call_s3, "delete_objects", Bucket=bucket, Delete=objects)
        try:
            reply = self.on_loop(
                f"a removal from {bucket}", lambda: watching_retries(self.inner, bucket, give_up, delete)
            )
        except Overtaken:
            return keys
        for refusal in (refusals := reply.get("Errors", [])):
            if refusal.get("Code") == "AccessDenied":
                raise OSError(
                    errno.EACCES, f"Not removed: {refusal.get('Message')}", f"{bucket}/{refusal['Key']}"
                )
        return [refusal["Key"] for refusal in refusals]


def _kept_by_a_copy(old: Head, chosen: dict[str, Any], moving: bool) -> dict[str, Any]:
    """S3 keeps metadata only for a copy in one request, and never the key or the storage class."""
    kept = set() if chosen.get("MetadataDirective") == "REPLACE" else set(_METADATA)
    if "SSEKMSKeyId" in old and not any(name.startswith(("SSE", "ServerSide")) for name in chosen):
        kept |= _ENCRYPTION
    if moving:
        kept.add("StorageClass")
    return {name: old[name] for name in kept if name in old and name not in chosen}


def _split_literally(reference: Callable[[], Any], path: str) -> tuple[str, str, None]:
    """s3fs cuts a key at "?versionId=" even when it has no use for versions, and so names another object."""
    fs = reference()
    head, mark, rest = path.partition("?versionId=")
    bucket, key, _ = type(fs).split_path(fs, head)
    return bucket, key + mark + rest, None
