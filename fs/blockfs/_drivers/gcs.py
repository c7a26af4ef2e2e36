"""The driver for Google Cloud Storage, over either class of gcsfs."""

from __future__ import annotations

import base64
import contextlib
import errno
import json
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar

import aiohttp
import google_crc32c
from fsspec import AbstractFileSystem

from blockfs._drivers import gcs_batch, replies
from blockfs._drivers.gcs_client import GcsClient
from blockfs._drivers.gcs_upload import GcsUpload, check_options, options_to_keep
from blockfs._drivers.generic import BucketDriver, Driver
from blockfs._drivers.terms import Info, Stat, Upload, os_error
from blockfs._errors import BadReply
from blockfs._parallel import side_by_side
from blockfs._spool import CHUNK, Spool

T = TypeVar("T")
_OBJECT = "b/{}/o/{}"


class GcsDriver(BucketDriver):
    appends = True
    removes_at_once = gcs_batch.MAX_CALLS

    def _connect(self, given: AbstractFileSystem | None) -> AbstractFileSystem:
        inner = super()._connect(given)
        self._client = GcsClient(inner, self.timeout, self.retries)
        return inner

    def info(self, path: str, **options: Any) -> Info:
        bucket, key, generation = self.inner.split_path(path)
        if not bucket:
            return {"name": "", "size": 0, "type": "directory"}
        if not key:
            return {**self._describe_bucket(bucket), "name": bucket, "size": 0, "type": "directory"}
        try:
            return self._describe_object(path, options.get("generation"))
        except FileNotFoundError:
            if generation or options.get("generation"):
                raise
        return dict(self.call("get_directory_info", path, bucket, key, None))

    def stat(self, path: str, **options: Any) -> Stat:
        info = self._describe_object(path, options.get("generation"))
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

    def _describe_object(self, path: str, wanted: object = None) -> Info:
        """One request, where gcsfs's `info` sends two and may answer from an old listing."""
        bucket, key, generation = self.inner.split_path(path)
        if not key:
            raise os_error(errno.EISDIR, path)
        resource = self._get_json(path, _OBJECT, bucket, key, generation=wanted or generation)
        return dict(self.inner._process_object(bucket, resource))

    def _get_json(self, path: str, template: str, *args: str, **params: Any) -> Info:
        *_, body = self.on_loop(
            f"info of {path}", lambda: self._client.request("GET", template, *args, **params)
        )
        return dict(json.loads(body))

    def read(self, stat: Stat, offset: int, size: int) -> bytes:
        # Zonal objects are served only over gRPC. Asking the bucket instead would itself take gRPC, which
        # does not survive a fork.
        if stat.info.get("storageClass") == "RAPID":
            try:
                pin = stat.info["generation"]
                return bytes(
                    self.call("cat_file", stat.path, start=offset, end=offset + size, generation=pin)
                )
            except FileNotFoundError:
                raise self.changed(stat.path) from None

        async def body(reply: aiohttp.ClientResponse) -> bytes:
            if reply.headers.get("X-Goog-Stored-Content-Encoding") == "gzip":
                raise self.changed(stat.path)  # Its metadata was edited.
            data = await replies.read_range(reply, offset, size, stat.size)
            if size == stat.size:
                _check_crc(stat, google_crc32c.value(data))
            return data

        headers = {"Range": replies.byte_range(offset, size), "Accept-Encoding": "identity"}
        return self._get(stat, headers, body)

    def download(self, stat: Stat, spool: Spool) -> None:
        async def body(reply: aiohttp.ClientResponse) -> None:
            encoded = reply.headers.get("Content-Encoding") == "gzip"
            length, crc = await replies.read_whole(reply, spool, gunzip=encoded)
            # If something on the way has transcoded it, the stored length and checksum do not apply.
            if encoded == stat.encoded:
                replies.check_length(length, stat.size)
                _check_crc(stat, crc)

        self._get(stat, {"Accept-Encoding": "gzip" if stat.encoded else "identity"}, body)

    def _get(
        self, stat: Stat, headers: dict[str, str], body: Callable[[aiohttp.ClientResponse], Awaitable[T]]
    ) -> T:
        generation = str(stat.info["generation"])
        url = self.inner.url(stat.path, generation=generation)

        async def read(reply: aiohttp.ClientResponse) -> T:
            if reply.headers.get("X-Goog-Generation", generation) != generation:
                raise self.changed(stat.path)  # Some emulators ignore the pin.
            return await body(reply)

        try:
            return self.on_loop(
                f"the bytes of {stat.path}",
                lambda: self._client.send("GET", url, stat.path, read, headers=headers, decompress=False),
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
            if upload.mode == "append":
                raise NotImplementedError(f"blockfs cannot append to {path}, which is in a zonal bucket")
            super().publish(path, upload)
        elif upload.mode == "append":
            self._append(path, upload)
        else:
            GcsUpload(self, self._client, path, upload).send()

    def _append(self, path: str, upload: Upload) -> None:
        """Rewrites the object, on condition that nobody else has in the meantime."""
        with contextlib.closing(Spool()) as joined:
            try:
                old = self.stat(path)
            except FileNotFoundError:
                options = {**upload.options, "if_generation_match": 0}
            else:
                if old.info.get("contentEncoding", "identity") != "identity":
                    raise OSError(errno.EINVAL, "Cannot append to an object with a content encoding", path)
                self.download(old, joined)
                options = {**options_to_keep(old.info), **upload.options}
                options["if_generation_match"] = old.info["generation"]
            while chunk := upload.source.read(CHUNK):
                joined.write(chunk)
            whole = replace(upload, source=joined.rewound(), size=joined.size, options=options)
            GcsUpload(self, self._client, path, whole).send()

    def move(self, source: str, target: str, **options: Any) -> None:
        # gcsfs's own move falls back on an unconditional delete, which can remove what was never copied.
        generation = self._describe_object(source)["generation"]
        self.copy(source, target, **options)
        bucket, key, _ = self.inner.split_path(source)
        try:
            self.on_loop(
                f"the removal of {source}",
                lambda: self._client.request("DELETE", _OBJECT, bucket, key, ifGenerationMatch=generation),
            )
        except FileExistsError:
            raise self.changed(source) from None

    def _remove_batch(self, paths: list[str]) -> None:
        left = gcs_batch.delete(self, self._client, paths) if len(paths) > 1 else paths
        side_by_side(self._remove_if_present, left)

    def remove_directories(self, paths: list[str]) -> None:
        super().remove_directories(paths)
        if hasattr(self.inner, "_is_bucket_hns_enabled"):  # Then they may be real folders.
            Driver.remove_directories(self, [path for path in paths if "/" in path])


def _check_crc(stat: Stat, crc: int) -> None:
    if stat.crc32c not in (None, crc):
        raise BadReply("the bytes do not match the object's CRC-32C")
