"""The driver for s3fs. Requests are retried by s3fs and botocore, within our deadline; bodies by us."""

from __future__ import annotations

import contextlib
from typing import Any

from botocore.exceptions import BotoCoreError

from blockfs._drivers import replies
from blockfs._drivers.generic import BucketDriver, Stat, Upload
from blockfs._errors import BadReply

_CHANGED = {"PreconditionFailed", "412", "InvalidRange", "NoSuchKey", "NoSuchVersion"}


class S3Driver(BucketDriver):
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
