"""Uploads to S3. s3fs's ways to write each take other options, and pass over the rest."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import botocore.session
from fsspec import AbstractFileSystem

from blockfs._base.deadline import Deadline
from blockfs._base.errors import ObjectChanged, changed, os_error
from blockfs._base.loop import side_by_side
from blockfs._base.options import MIB, count, refuse_unknown
from blockfs._base.spool import CHUNK
from blockfs._stores.s3.once import Head, Overtaken, change_once, confirm, error_code, head, same_version
from blockfs._stores.types import Write
from blockfs._stores.upload import Upload

_MOST_PARTS = 10_000
_PART_SIZES = range(5 * MIB, 5 * 2**30 + 1)
_PARTS_PER_DOUBLING = 900  # Where the size is not known, parts grow so that the largest object fits.
_PARTS_AT_ONCE = 4  # They share the link, and each must arrive within `timeout`.
_COPIED_PART = 128 * MIB
_OWN_OPTIONS = {"block_size", "chunksize", "max_concurrency"}


@functools.cache
def _parameters(operation: str) -> set[str]:
    model = botocore.session.get_session().get_service_model("s3").operation_model(operation)
    return set(model.input_shape.members) - {"Body", "Bucket", "CopySource", "Key"}


def request_options(fs: AbstractFileSystem, options: dict[str, Any], operation: str) -> dict[str, Any]:
    """The options as botocore's parameters. Any that it does not have is refused."""
    own = _OWN_OPTIONS if operation == "PutObject" else set()
    given = {name: value for name, value in options.items() if name not in own and value is not None}
    if acl := given.pop("acl", None) or fs.s3_additional_kwargs.get("acl"):
        given.setdefault("ACL", acl)
    if "requester_pays" in given:
        given["RequestPayer"] = "requester" if given.pop("requester_pays") else None
    if given:
        refuse_unknown(given, _parameters(operation), "a write, a copy or a move")
    return given


def check_options(fs: AbstractFileSystem, options: dict[str, Any]) -> None:
    request_options(fs, options, "PutObject")
    if (size := _chosen_part_size(options)) and size not in _PART_SIZES:
        raise ValueError(f"on S3, block_size or chunksize must be from 5 MiB to 5 GiB, not {size} bytes")


def first_part_size(fs: AbstractFileSystem, options: dict[str, Any]) -> int:
    usual = fs.storage_options.get("default_block_size") or CHUNK  # It may be meant for reads.
    return _chosen_part_size(options) or max(usual, _PART_SIZES.start)


def _chosen_part_size(options: dict[str, Any]) -> int | None:
    size = options.get("chunksize") or options.get("block_size")
    return count("block_size", size) if size else None


class S3Upload(Upload):
    def __init__(
        self,
        fs: AbstractFileSystem,
        timeout: float,
        write: Write,
        size: int | None = None,
        old: Head | None = None,
    ) -> None:
        """With `old`, it replaces only that version."""
        super().__init__(write)
        self._fs, self._timeout, self._old = fs, timeout, old
        self._what = f"the upload of {write.path}"
        self._options = request_options(fs, write.options, "PutObject")
        if "ContentType" not in fs.s3_additional_kwargs and (guess := write.guess_type()):
            self._options.setdefault("ContentType", guess)
        if write.mode != "overwrite" and not old:
            self._options["IfNoneMatch"] = "*"
        elif old and not fs.local_expiry_check:
            self._options.setdefault("IfMatch", old["ETag"])
        self.at_once = write.options.get("max_concurrency") or min(fs.max_concurrency, _PARTS_AT_ONCE)
        self.part_size = first_part_size(fs, write.options)
        self._grows = size is None
        least = -(-(size or 0) // (_MOST_PARTS // 2 if old else _MOST_PARTS))
        if self.part_size < least and _chosen_part_size(write.options):
            raise ValueError(
                f"S3 takes {_MOST_PARTS} parts at most, so {write.path} needs a block_size of {least}"
            )
        self.part_size = max(self.part_size, least)
        self._upload: dict[str, str] = {}
        self._checksum = ""
        self._stored: dict[int, dict[str, Any]] = {}

    async def copy_old(self) -> None:
        """Begins the upload with the bytes of the old version, which stay on the server.

        Some servers misjudge a condition on a part's source. `finish` checks that it has not changed.
        """

        async def copy(numbered: tuple[int, tuple[int, int]]) -> None:
            number, (start, end) = numbered
            reply = await self._request(
                "upload_part_copy",
                PartNumber=number + 1,
                CopySource={"Bucket": bucket, "Key": key},
                CopySourceRange=f"bytes={start}-{end - 1}",
                **{
                    f"CopySource{name}": each for name, each in self._options.items() if "SSECustomer" in name
                },
                **self._upload,
            )
            self._note(number, reply["CopyPartResult"])

        assert self._old
        (bucket, key, _), size = self._fs.split_path(self.write.path), self._old["ContentLength"]
        parts = min(max(size // _COPIED_PART, 1), _MOST_PARTS // 2)
        await self._begin()
        with self._judging_conditions():
            await side_by_side(
                copy, list(enumerate(pairwise(size * each // parts for each in range(parts + 1))))
            )
        self._parts = parts

    async def add(self, part: bytes) -> None:
        await super().add(part)
        if self._grows and self._parts % _PARTS_PER_DOUBLING == 0:
            self.part_size = min(2 * self.part_size, _PART_SIZES[-1])

    async def finish(self, last: bytes) -> None:
        if self._parts and last:
            await self.add(last)
        await self._drain()
        with self._judging_conditions(), Deadline(self._timeout, self._what):
            # Not every server knows the condition.
            if self._old and not same_version(
                await head(self._fs, self.write.path, self._options), self._old
            ):
                raise changed(self.write.path)
            await (self._complete() if self._parts else self._put(last))
        self._upload = {}

    async def _begin(self) -> None:
        begun = await self._request("create_multipart_upload")
        self._upload, self._checksum = (
            {"UploadId": begun["UploadId"]},
            f"Checksum{begun.get('ChecksumAlgorithm')}",
        )

    async def _send_part(self, number: int, offset: int, part: bytes) -> None:
        self._note(
            number, await self._request("upload_part", Body=part, PartNumber=number + 1, **self._upload)
        )

    def _note(self, number: int, reply: dict[str, Any]) -> None:
        marks = {name: reply[name] for name in ("ETag", self._checksum) if name in reply}
        self._stored[number] = {"PartNumber": number + 1, **marks}

    async def _cancel(self) -> None:
        if self._upload:
            await self._request("abort_multipart_upload", **self._upload)

    async def _put(self, data: bytes) -> None:
        fs, path, options = self._fs, self.write.path, self._options
        before = await head(fs, path, options) if self.write.mode == "overwrite" else self._old
        try:
            await change_once(fs, path, before, options, lambda: self._call("put_object", Body=data))
        except Overtaken:
            await self._confirm(hashlib.md5(data, usedforsecurity=False).hexdigest())

    async def _complete(self) -> None:
        """An upload ends once, so this is safe to repeat. But a second try may trip over the first."""
        parts = [self._stored[number] for number in range(self._parts)]
        try:
            await self._call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **self._upload)
        except OSError as error:
            repeated = (
                getattr(error.__cause__, "response", {}).get("ResponseMetadata", {}).get("RetryAttempts")
            )
            if error_code(error) != "NoSuchUpload" and not (
                repeated and error_code(error) == "PreconditionFailed"
            ):
                raise
            sums = b"".join(bytes.fromhex(part["ETag"].strip('"')) for part in parts)
            await self._confirm(f"{hashlib.md5(sums, usedforsecurity=False).hexdigest()}-{len(parts)}")

    async def _confirm(self, etag: str) -> None:
        await confirm(self._fs, self.write.path, self._options, etag, self._what)

    @contextlib.contextmanager
    def _judging_conditions(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            path, mode, code = self.write.path, self.write.mode, error_code(error)
            if mode == "create" and code == "PreconditionFailed":
                raise os_error(errno.EEXIST, path) from error
            if mode == "append" and code in ("InvalidRange", "NoSuchKey", "PreconditionFailed"):
                raise ObjectChanged(
                    f"{path} is no longer the expected version; nothing was written"
                ) from error
            raise

    async def _request(self, method: str, **parameters: Any) -> Any:
        with Deadline(self._timeout, self._what):
            return await self._call(method, **parameters)

    async def _call(self, method: str, **parameters: Any) -> Any:
        """s3fs gives each kind of request those of the options that it takes."""
        bucket, key, _ = self._fs.split_path(self.write.path)
        return await self._fs._call_s3(method, self._options, Bucket=bucket, Key=key, **parameters)
