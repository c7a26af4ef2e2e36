"""The driver for Google Cloud Storage, over either class of gcsfs."""

from __future__ import annotations

import base64
import contextlib
import errno
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import google_crc32c
from fsspec import AbstractFileSystem
from packaging.version import Version

from blockfs._drivers import gcs_batch, gcs_changes, replies
from blockfs._drivers.gcs_client import OBJECT, GcsClient
from blockfs._drivers.gcs_upload import GcsUpload, check_options, options_to_keep
from blockfs._drivers.generic import BucketDriver, Driver
from blockfs._drivers.terms import Info, Stat, Upload, os_error
from blockfs._errors import BadReply
from blockfs._parallel import side_by_side
from blockfs._spool import CHUNK, Spool

T = TypeVar("T")

_GCSFS_FOR_ZONAL = Version("2026.12.0")


class GcsDriver(BucketDriver):
    appends = True
    selectors = ("generation",)
    removes_at_once = gcs_batch.MAX_CALLS

    def _connect(self, given: AbstractFileSystem | None) -> AbstractFileSystem:
        inner = super()._connect(given)
        self.timeout = min(self.timeout, inner.timeout or self.timeout)
        chosen = self.recipe.options.get("requests_timeout") or inner.session_kwargs.get("timeout")
        self.client = GcsClient(inner, chosen or replies.request_timeout(self.timeout), self.retries)
        return inner

    def request(self, purpose: str, method: str, *url: str, **options: Any) -> tuple[int, Any, Any, bytes]:
        return self.on_loop(purpose, lambda: self.client.request(method, *url, **options))

    def info(self, path: str, **options: Any) -> Info:
        bucket, key, generation = self.inner.split_path(path)
        if not bucket:
            return {"name": "", "size": 0, "type": "directory"}
        if not key:
            return {**self._describe_bucket(bucket), "name": bucket, "size": 0, "type": "directory"}
        try:
            return self.describe_object(path, options.get("generation"))
        except FileNotFoundError:
            if generation or options.get("generation"):
                raise
        return dict(self.call("get_directory_info", path, bucket, key, None))

    def stat(self, path: str, **options: Any) -> Stat:
        info = self.describe_object(path, options.get("generation"))
        encoded = info.get("contentEncoding") == "gzip"  # That can be edited within a generation.
        crc = int.from_bytes(base64.b64decode(info["crc32c"]), "big") if info.get("crc32c") else None
        return Stat(path, info["size"], (info["generation"], encoded), info, crc, encoded)

    def _describe_bucket(self, bucket: str) -> Info:
        """gcsfs's `info` reports an empty bucket as missing if its first request fails."""
        try:
            return self._get_json(bucket, "b/{}", bucket)
        except PermissionError:  # Many who may list a bucket may not describe it.
            self._get_json(bucket, "b/{}/o", bucket, maxResults=1)
            return {}

    def describe_object(self, path: str, wanted: object = None) -> Info:
        """One request, where gcsfs's `info` sends two and may answer from an old listing."""
        bucket, key, generation = self.inner.split_path(path)
        if not key:
            raise os_error(errno.EISDIR, path)
        resource = self._get_json(path, OBJECT, bucket, key, generation=wanted or generation)
        info = dict(self.inner._process_object(bucket, resource))
        if _is_zonal_object(info) and "timeFinalized" not in info:
            # It can still be appended to, and its size and checksum here may lag behind.
            info.pop("crc32c", None)
            info["size"] = self.on_thread(
                f"info of {path}", lambda: self._zonal_size(path, info["generation"])
            )
        return info

    def _zonal_size(self, path: str, generation: str) -> int:
        with self.inner.open(path, "rb", generation=generation, cache_type="none") as file:
            return int(file.size)

    def _get_json(self, path: str, template: str, *args: str, **params: Any) -> Info:
        return dict(json.loads(self.request(f"info of {path}", "GET", template, *args, **params)[-1]))

    def read(self, stat: Stat, offset: int, size: int) -> bytes:
        if _is_zonal_object(stat.info):
            _require_zonal_support(stat.path)
            try:
                pin = stat.info["generation"]
                return bytes(
                    self.call("cat_file", stat.path, start=offset, end=offset + size, generation=pin)
                )
            except FileNotFoundError:
                raise self.changed(stat.path) from None

        async def body(reply: aiohttp.ClientResponse) -> bytes:
            header = "Content-Encoding" if stat.encoded else "X-Goog-Stored-Content-Encoding"
            if (reply.headers.get(header) == "gzip") != stat.encoded:
                raise self.changed(stat.path)  # Its metadata was edited.
            data = await replies.read_range(reply, offset, size, stat.size)
            if size == stat.size:
                _check_crc(stat, google_crc32c.value(data))
            return data

        headers = {
            "Range": replies.byte_range(offset, size),
            "Accept-Encoding": "gzip" if stat.encoded else "identity",
        }
        return self._get(stat, headers, body)

    def download(self, stat: Stat, spool: Spool) -> Stat:
        async def body(reply: aiohttp.ClientResponse) -> None:
            crc = await replies.read_whole(reply, spool)
            replies.check_length(spool.size, stat.size)
            _check_crc(stat, crc)

        self._get(stat, {"Accept-Encoding": "identity"}, body)
        return stat

    def _get(
        self, stat: Stat, headers: dict[str, str], body: Callable[[aiohttp.ClientResponse], Awaitable[T]]
    ) -> T:
        generation = str(stat.info["generation"])
        bucket, key = (quote(part, safe="") for part in self.inner.split_path(stat.path)[:2])
        query = f"alt=media&generation={generation}"
        url = f"{self.inner._location}/download/storage/v1/b/{bucket}/o/{key}?{query}"

        async def read(reply: aiohttp.ClientResponse) -> T:
            if reply.headers.get("X-Goog-Generation", generation) != generation:
                raise self.changed(stat.path)  # Some emulators ignore the pin.
            return await body(reply)

        try:
            return self.on_loop(
                f"the bytes of {stat.path}",
                lambda: self.client.send("GET", url, stat.path, read, headers=headers, decompress=False),
            )
        except FileNotFoundError:
            raise self.changed(stat.path) from None

    def _is_zonal(self, path: str) -> bool:
        """Zonal buckets speak only gRPC, which is left to gcsfs's extended class."""
        if not hasattr(self.inner, "_is_zonal_bucket"):
            return False
        return bool(self.call("is_zonal_bucket", self.inner.split_path(path)[0]))

    def check_upload(self, path: str, options: dict[str, Any]) -> None:
        _, key, generation = self.inner.split_path(path)
        if not key:
            raise os_error(errno.EISDIR, path)
        if generation:
            raise ValueError(f"cannot write to one generation of an object: {path}")
        check_options(options)

    def publish(self, path: str, upload: Upload) -> None:
        if self._is_zonal(path):
            _require_zonal_support(path)
            if upload.mode == "append":
                raise NotImplementedError(f"blockfs cannot append to {path}, which is in a zonal bucket")
            options = {
                "block_size" if name == "chunksize" else name: value for name, value in upload.options.items()
            }
            self.stream(path, replace(upload, options=options), close_commits=True)
        elif upload.mode == "append":
            self._append(path, upload)
        else:
            GcsUpload(self, path, upload).send()

    def _append(self, path: str, upload: Upload) -> None:
        """Rewrites the object, on condition that nobody else has in the meantime."""
        given = {name: value for name, value in upload.options.items() if value is not None}
        with contextlib.closing(Spool()) as joined:
            try:
                old = self.stat(path)
            except FileNotFoundError:
                options = {"if_generation_match": 0, **given}
            else:
                if old.info.get("contentEncoding", "identity") != "identity":
                    raise OSError(errno.EINVAL, "Cannot append to an object with a content encoding", path)
                self.download(old, joined)
                options = {
                    **options_to_keep(old.info),
                    "if_generation_match": old.info["generation"],
                    **given,
                }
                if str(options["if_generation_match"]) != old.info["generation"]:
                    raise self.changed(path)
            while chunk := upload.source.read(CHUNK):
                joined.write(chunk)
            whole = replace(upload, source=joined.rewound(), size=joined.size, options=options)
            GcsUpload(self, path, whole).send()

    def copy(self, source: str, target: str, **options: Any) -> None:
        gcs_changes.copy(self, source, target, options)

    def move(self, source: str, target: str, **options: Any) -> None:
        gcs_changes.move(self, source, target, options)

    def remove(self, path: str) -> None:
        gcs_changes.remove(self, path)

    def _remove_batch(self, files: list[Info]) -> None:
        def remove(file: Info) -> None:
            with contextlib.suppress(FileNotFoundError):
                gcs_changes.remove(self, file["name"], file.get("generation"))

        together = len(files) > 1 and all(file.get("generation") for file in files)
        side_by_side(remove, gcs_batch.delete(self, files) if together else files)

    def remove_directories(self, directories: list[Info]) -> None:
        super().remove_directories(directories)
        if hasattr(self.inner, "_is_bucket_hns_enabled"):  # Then they may be real folders.
            Driver.remove_directories(self, [each for each in directories if "/" in each["name"]])


def _is_zonal_object(info: Info) -> bool:
    """These are served only over gRPC. Asking the bucket would itself take gRPC, which a fork breaks."""
    return info.get("storageClass") == "RAPID"


def _require_zonal_support(path: str) -> None:
    """Older releases ignore the generation of a read over gRPC, and the conditions of a write."""
    if _gcsfs_version() < _GCSFS_FOR_ZONAL:
        raise NotImplementedError(
            f"{path} is in a zonal bucket, which needs gcsfs {_GCSFS_FOR_ZONAL} or later"
        )


@cache
def _gcsfs_version() -> Version:
    return Version(version("gcsfs"))


def _check_crc(stat: Stat, crc: int) -> None:
    if stat.crc32c not in (None, crc):
        raise BadReply("the bytes do not match the object's CRC-32C")
