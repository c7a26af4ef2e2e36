"""The store for s3fs. Requests are retried by s3fs and botocore, within our deadline; bodies by us."""

from __future__ import annotations

import errno
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlencode

from botocore.exceptions import BotoCoreError

from blockfs._base.errors import BadReply, changed, os_error
from blockfs._base.loop import side_by_side
from blockfs._base.options import MIB
from blockfs._stores import inspection, replies
from blockfs._stores.bucket import LEAST_TO_APPEND_ON_THE_SERVER, BucketStore
from blockfs._stores.ranges import RangeStore
from blockfs._stores.retries import Tries
from blockfs._stores.s3.changes import Changes, kept_from
from blockfs._stores.s3.once import Head, error_code
from blockfs._stores.s3.upload import S3Upload, check_options, first_part_size
from blockfs._stores.store import Store
from blockfs._stores.types import Info, Payload, Reply, Stat, Write

_CHANGED = {"PreconditionFailed", "412", "InvalidRange", "NoSuchKey", "NoSuchVersion"}
_NO_ETAG = "["  # How the token of a server without ETags starts.


class S3Store(BucketStore, RangeStore):
    appends = True
    selectors = ("version_id",)
    removes_at_once = 1000

    def _prepare(self) -> None:
        if not self.inner.version_aware:
            self.inner.split_path = partial(_split_literally, weakref.ref(self.inner))
        self._changes = Changes(self.inner, self.timeout)

    async def location(self) -> str:
        return f"s3 {(await self.inner.set_session()).meta.endpoint_url}"

    async def credentials(self) -> str | None:
        inner, options = self.inner, self.recipe.options
        if inner.anon or inner.key or "aws_access_key_id" in inner.client_kwargs:
            return inspection.as_text(options)
        found = await inner.session.get_credentials()
        return found and inspection.as_text([options, tuple(await found.get_frozen_credentials())])

    # Metadata

    async def ls(self, path: str, **options: Any) -> list[Info]:
        try:
            return await super().ls(path, **options)
        except FileNotFoundError:  # s3fs says that of a file, too, if listing its parent fails.
            info = await self.info(path)
            return [info] if info["type"] == "file" else []

    async def stat(self, path: str, **options: Any) -> Stat:
        head = await self._changes.head(path, self._selected(options))
        # Reading an object under a KMS key takes a right that describing it does not.
        return replace(
            self._stat_of_head(path, head, head["ContentLength"]), shows_access="SSEKMSKeyId" not in head
        )

    def listed_version(self, entry: Info) -> Stat | None:
        is_sure = entry.get("ETag") and not self.inner.version_aware
        return Stat(entry["name"], entry["size"], self._token(entry), entry) if is_sure else None

    def _selected(self, options: dict[str, Any]) -> dict[str, Any]:
        if options and not self.inner.version_aware:
            raise ValueError("version_id needs an s3fs that is version_aware")
        return {"VersionId": options["version_id"]} if options else {}

    def _stat_of_head(self, path: str, head: Head, size: int) -> Stat:
        info = {
            **{name: head.get(name) for name in ("VersionId", "ContentType")},
            **{name: head.get(name, "") for name in ("ETag", "LastModified")},
            "StorageClass": head.get("StorageClass", "STANDARD"),
            "name": "/".join(self.inner.split_path(path)[:2]),
            "size": size,
            "type": "file",
        }
        return Stat(path, size, self._token(head), info) if head.get("ETag") else self._stat_of(path, info)

    def _token(self, head: Head) -> str:
        version = head.get("VersionId") if self.inner.version_aware else None
        return f"{head['ETag']} {version or ''}"

    # Reading

    async def _get_latest(
        self, path: str, span: range, whole: bool, tries: Tries, **options: Any
    ) -> Reply | None:
        try:
            answer = await self._get(path, span, self._selected(options))
        except FileNotFoundError:
            raise os_error(errno.ENOENT, path) from None
        except OSError as error:
            if error_code(error) == "InvalidRange":
                return None
            raise
        got, size = replies.span_and_size(answer.get("ContentRange"), answer.get("ContentLength"))
        is_sure = size is not None and answer.get("ETag") and answer.get("ContentRange")
        return _as_reply(answer, self._stat_of_head(path, answer, size or 0) if is_sure else None, got)

    async def _get_pinned(self, stat: Stat, span: range, tries: Tries) -> Reply:
        etag, _, version = str(stat.token).partition(" ")
        # `local_expiry_check` is for servers that do not know the condition.
        pins = {"IfMatch": None if self.inner.local_expiry_check else etag, "VersionId": version}
        try:
            answer = await self._get(stat.path, span, {name: pin for name, pin in pins.items() if pin})
        except OSError as error:
            if error_code(error) in _CHANGED:
                raise changed(stat.path) from None
            raise
        got, size = replies.span_and_size(answer.get("ContentRange"), answer.get("ContentLength"))
        reply = _as_reply(answer, stat, got)
        try:
            if answer.get("ETag", etag) != etag:
                raise changed(stat.path)
            replies.check_size(size, stat)
        except OSError:
            reply.close()
            raise
        return reply

    async def _get(self, path: str, span: range, options: dict[str, Any]) -> Head:
        bucket, key, version = self.inner.split_path(path)
        if not key:
            raise os_error(errno.EISDIR, path)
        request = {"Bucket": bucket, "Key": key, "Range": replies.range_header(span), **options}
        if version:
            request["VersionId"] = version
        return dict(await self.inner._call_s3("get_object", self.inner.kwargs, **request))

    async def read(self, stat: Stat, span: range, block_size: int, begun: Reply | None = None) -> list[bytes]:
        if str(stat.token).startswith(_NO_ETAG):
            return await Store.read(self, stat, span, block_size)
        return await super().read(stat, span, block_size, begun)

    # Writing

    def check_write(self, write: Write) -> None:
        _, key, version = self.inner.split_path(write.path)
        if not key:
            raise os_error(errno.EISDIR, write.path)
        if version:
            raise ValueError(f"cannot write to one version of an object: {write.path}")
        check_options(self.inner, write.options)

    def part_size(self, write: Write) -> int:
        return first_part_size(self.inner, write.options)

    async def start_upload(self, write: Write) -> S3Upload | None:
        return None if write.mode == "append" else S3Upload(self.inner, self.timeout, write)

    async def publish(self, write: Write, payload: Payload) -> None:
        if write.mode == "append":
            await self._append(write, payload)
        else:
            await S3Upload(self.inner, self.timeout, write, payload.size).send(payload)

    async def _append(self, write: Write, payload: Payload) -> None:
        """Makes a new version, on condition that nobody else has in the meantime."""
        fs, path = self.inner, write.path
        given = {name: each for name, each in write.options.items() if each is not None}
        keys = {name: each for name, each in given.items() if name.startswith("SSECustomer")}
        try:
            old = await self._changes.head(path, keys)
        except FileNotFoundError:
            await S3Upload(fs, self.timeout, write, payload.size).send(payload)
            return
        if old.get("ContentEncoding", "identity") not in ("identity", "aws-chunked", ""):
            raise OSError(errno.EINVAL, "Cannot append to an object with a content encoding", path)
        kept = kept_from(old, {**fs.s3_additional_kwargs, **given}, with_class=True)
        if old.get("TagCount"):
            bucket, key, _ = fs.split_path(path)
            tags = await self.call("call_s3", "get_object_tagging", Bucket=bucket, Key=key)
            kept["Tagging"] = urlencode({tag["Key"]: tag["Value"] for tag in tags["TagSet"]})
        write, size = replace(write, options=kept | given), old["ContentLength"]
        if 0 < size < LEAST_TO_APPEND_ON_THE_SERVER:
            payload = payload.after(*await self.read(self._stat_of_head(path, old, size), range(size), size))
        upload = S3Upload(fs, self.timeout, write, payload.size, old)
        if size >= LEAST_TO_APPEND_ON_THE_SERVER:
            try:
                await upload.copy_old()
            except BaseException:
                await upload.abort()
                raise
        await upload.send(payload)

    # Other changes

    async def copy(self, source: str, target: str, **options: Any) -> None:
        await self._changes.copy(source, target, options, moving=False)

    async def move(self, source: str, target: str, **options: Any) -> None:
        copied = await self._changes.copy(source, target, options, moving=True)
        if not await self._changes.remove_version(source, copied):
            raise changed(source)

    async def remove(self, path: str) -> None:
        # S3 reports success for a key that it does not have.
        info = await self.info(path)
        if info["type"] == "directory":
            raise os_error(errno.EISDIR, path)
        await self._changes.delete(path, info)

    async def _remove_batch(self, files: list[Info]) -> None:
        buckets: dict[str, dict[str, Info]] = {}
        for file in files:
            bucket, _, key = file["name"].partition("/")
            buckets.setdefault(bucket, {})[key] = file
        for bucket, listed in buckets.items():
            left = [listed[key] for key in await self._changes.delete_together(bucket, list(listed))]
            await side_by_side(lambda file: self._changes.remove_version(file["name"], file), left)


def _as_reply(answer: Head, stat: Stat | None, span: range) -> Reply:
    async def read() -> bytes:
        try:
            return bytes(await answer["Body"].read(MIB))
        except BotoCoreError as error:
            raise BadReply(str(error)) from error

    return Reply(stat, span, read, answer["Body"].close)


def _split_literally(reference: Callable[[], Any], path: str) -> tuple[str, str, None]:
    """s3fs cuts a key at "?versionId=" even when it has no use for versions, and so names another object."""
    fs = reference()
    head, mark, rest = path.partition("?versionId=")
    bucket, key, _ = type(fs).split_path(fs, head)
    return bucket, key + mark + rest, None
