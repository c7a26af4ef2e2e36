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
from blockfs._drivers.terms import Info, Stat, Upload
from blockfs._errors import BadReply

_CHANGED = {"PreconditionFailed", "412", "InvalidRange", "NoSuchKey", "NoSuchVersion"}


class S3Driver(BucketDriver):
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

    def stat(self, path: str, **options: Any) -> Stat:
        wanted = {"version_id": options["version_id"]} if options.get("version_id") else {}
        return super().stat(path, **wanted)

    def read(self, stat: Stat, offset: int, size: int) -> bytes:
        inner, etag = self.inner, stat.info.get("ETag")
        if not etag:
            return super().read(stat, offset, size)
        bucket, key, _ = inner.split_path(stat.path)
        request = {"Bucket": bucket, "Key": key, "IfMatch": etag, "Range": replies.byte_range(offset, size)}
        if inner.version_aware and stat.info.get("VersionId"):
            request["VersionId"] = stat.info["VersionId"]

        async def attempt() -> bytes:
            try:
                reply = await inner._call_s3("get_object", inner.kwargs, **request)
            except OSError as error:
                if getattr(error.__cause__, "response", {}).get("Error", {}).get("Code") in _CHANGED:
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

    def publish(self, path: str, upload: Upload) -> None:
        try:
            super().publish(path, upload)
        except OSError as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            if upload.mode == "create" and code == "PreconditionFailed":
                raise FileExistsError(path) from error
            raise

    def remove(self, path: str) -> None:
        self.stat(path)  # S3 reports success for a key that it does not have.
        super().remove(path)

    def _remove_batch(self, paths: list[str]) -> None:
        inner = self.inner
        objects: dict[str, list[dict[str, str]]] = {}
        for bucket, key, _ in map(inner.split_path, paths):
            objects.setdefault(bucket, []).append({"Key": key})
        for bucket, keys in objects.items():
            # s3fs's own bulk delete passes over the keys that were refused.
            delete = partial(inner._call_s3, "delete_objects", Bucket=bucket, Delete={"Objects": keys})
            for refusal in self.on_loop(f"a removal from {bucket}", delete).get("Errors", ()):
                code = errno.EACCES if refusal.get("Code") == "AccessDenied" else errno.EIO
                raise OSError(code, f"Not removed: {refusal.get('Message')}", f"{bucket}/{refusal['Key']}")


def _split_literally(reference: Callable[[], Any], path: str) -> tuple[str, str, None]:
    """s3fs cuts a key at "?versionId=" even when it has no use for versions, and so names another object."""
    fs = reference()
    head, mark, rest = path.partition("?versionId=")
    bucket, key, _ = type(fs).split_path(fs, head)
    return bucket, key + mark + rest, None
