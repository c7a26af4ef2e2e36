"""Uploads to S3. s3fs's ways to write each take other options, and pass over the rest."""

from __future__ import annotations

import contextlib
import errno
import functools
import hashlib
import threading
from typing import TYPE_CHECKING, Any

import botocore.session

from blockfs import _options
from blockfs._drivers.s3_once import Overtaken, change_once, confirm, error_code, head
from blockfs._drivers.terms import Upload, os_error, refuse_unknown
from blockfs._parallel import side_by_side
from blockfs._spool import CHUNK

if TYPE_CHECKING:
    from blockfs._drivers.s3 import S3Driver

_MOST_PARTS = 10_000
_PART_SIZES = range(5 * _options.MIB, 5 * 2**30 + 1)
_PARTS_AT_ONCE = 4  # They share the link, and each must arrive within `timeout`.
_OWN_OPTIONS = {"block_size", "chunksize", "max_concurrency"}


@functools.cache
def _parameters(operation: str) -> set[str]:
    model = botocore.session.get_session().get_service_model("s3").operation_model(operation)
    return set(model.input_shape.members) - {"Body", "Bucket", "CopySource", "Key"}


def request_options(
    driver: S3Driver, options: dict[str, Any], operation: str, own: set[str]
) -> dict[str, Any]:
    """The options as botocore's parameters, less those in `own`. Any that it does not have is refused."""
    given = {name: value for name, value in options.items() if name not in own and value is not None}
    if acl := given.pop("acl", None) or driver.inner.s3_additional_kwargs.get("acl"):
        given.setdefault("ACL", acl)
    if "requester_pays" in given:
        given["RequestPayer"] = "requester" if given.pop("requester_pays") else None
    if given:
        refuse_unknown(given, _parameters(operation), "a write, a copy or a move")
    return given


def check_options(driver: S3Driver, options: dict[str, Any]) -> None:
    request_options(driver, options, "PutObject", _OWN_OPTIONS)
    if (size := _chosen_part_size(options)) and size not in _PART_SIZES:
        raise ValueError(f"on S3, block_size or chunksize must be from 5 MiB to 5 GiB, not {size} bytes")


def _chosen_part_size(options: dict[str, Any]) -> int | None:
    size = options.get("chunksize") or options.get("block_size")
    return _options.count("block_size", size) if size else None


class S3Upload:
    def __init__(self, driver: S3Driver, path: str, upload: Upload) -> None:
        self._driver, self._fs, self._path, self._upload = driver, driver.inner, path, upload
        self._what = f"the upload of {path}"
        self._options = request_options(driver, upload.options, "PutObject", _OWN_OPTIONS)
        if "ContentType" not in self._fs.s3_additional_kwargs and (guess := upload.guess_type(path)):
            self._options.setdefault("ContentType", guess)
        if upload.mode == "create":
            self._options["IfNoneMatch"] = "*"
        least = -(-upload.size // _MOST_PARTS)
        usual = driver.recipe.options.get("default_block_size") or CHUNK  # It may be meant for reads.
        self._part_size = _chosen_part_size(upload.options) or max(usual, _PART_SIZES.start, least)
        if self._part_size < least:
            raise ValueError(f"S3 takes {_MOST_PARTS} parts at most, so {path} needs a block_size of {least}")

    def send(self) -> None:
        try:
            if self._upload.size <= self._part_size:
                self._driver.on_loop(
                    self._what, functools.partial(self._put, self._upload.read(self._upload.size))
                )
            else:
                self._send_in_parts()
        except OSError as error:
            if self._upload.mode == "create" and error_code(error) == "PreconditionFailed":
                raise os_error(errno.EEXIST, self._path) from error
            raise

    async def _put(self, data: bytes) -> None:
        fs, path, options = self._fs, self._path, self._options
        before = None if self._upload.mode == "create" else await head(fs, path, options)
        try:
            await change_once(fs, path, before, options, lambda: self._call("put_object", Body=data))
        except Overtaken:
            await self._confirm(hashlib.md5(data, usedforsecurity=False).hexdigest())

    def _send_in_parts(self) -> None:
        begun = self._request("create_multipart_upload")
        upload, checksum = {"UploadId": begun["UploadId"]}, f"Checksum{begun.get('ChecksumAlgorithm')}"
        lock, sent = threading.Lock(), 0  # It guards the source's position, and `sent`.

        def send(start: int) -> dict[str, Any]:
            nonlocal sent
            with lock:
                self._upload.source.seek(start)
                data = self._upload.read(min(self._part_size, self._upload.size - start))
            part = {"PartNumber": start // self._part_size + 1}
            reply = self._request("upload_part", Body=data, **part, **upload)
            with lock:
                sent += len(data)
                self._upload.progress(sent)
            return part | {name: reply[name] for name in ("ETag", checksum) if name in reply}

        at_once = self._upload.options.get("max_concurrency") or min(self._fs.max_concurrency, _PARTS_AT_ONCE)
        try:
            parts = side_by_side(send, range(0, self._upload.size, self._part_size), at_once)
            self._driver.on_loop(self._what, lambda: self._complete(parts, upload))
        except BaseException:
            with contextlib.suppress(OSError):
                self._request("abort_multipart_upload", **upload)
            raise

    async def _complete(self, parts: list[dict[str, Any]], upload: dict[str, str]) -> None:
        """An upload ends once, so this is safe to repeat. But a second try may trip over the first."""
        try:
            await self._call("complete_multipart_upload", MultipartUpload={"Parts": parts}, **upload)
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
        await confirm(self._fs, self._path, self._options, etag, self._what)

    def _request(self, method: str, **parameters: Any) -> Any:
        return self._driver.on_loop(self._what, lambda: self._call(method, **parameters))

    async def _call(self, method: str, **parameters: Any) -> Any:
        """s3fs gives each kind of request those of the options that it takes."""
        bucket, key, _ = self._fs.split_path(self._path)
        return await self._fs._call_s3(method, self._options, Bucket=bucket, Key=key, **parameters)
