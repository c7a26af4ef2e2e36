"""The store for Google Cloud Storage, over either class of gcsfs."""

from __future__ import annotations

import base64
import contextlib
import errno
import re
import secrets
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import aiohttp
from google.oauth2 import service_account
from packaging.version import Version

from blockfs._base.blocks import cut
from blockfs._base.errors import changed, os_error
from blockfs._base.loop import side_by_side
from blockfs._stores import inspection, replies
from blockfs._stores.bucket import LEAST_TO_APPEND_ON_THE_SERVER, BucketStore
from blockfs._stores.gcs import batch, changes, upload
from blockfs._stores.gcs.client import GcsClient
from blockfs._stores.ranges import RangeStore
from blockfs._stores.retries import Tries
from blockfs._stores.store import Store
from blockfs._stores.types import Info, Payload, Reply, Stat, Write

_GCSFS_FOR_ZONAL = Version("2026.12.0")
# Objects of this class are served only over gRPC. Asking the bucket would itself take gRPC, which a fork
# breaks. It follows the generation in their tokens.
_ZONAL = "RAPID"
_CRC = re.compile(r"crc32c=([A-Za-z0-9+/]{6}==)")


class GcsStore(BucketStore, RangeStore):
    appends = has_checksums = True
    selectors = ("generation",)
    removes_at_once = batch.MAX_CALLS
    _ranges_lack_checksums = False

    def _prepare(self) -> None:
        inner = self.inner
        self.timeout = min(self.timeout, inner.timeout or self.timeout)
        chosen = self.recipe.options.get("requests_timeout") or inner.session_kwargs.get("timeout")
        self.client = GcsClient(
            inner, self.timeout, chosen or replies.request_timeout(self.timeout), self.retries
        )

    async def location(self) -> str:
        return f"gcs {self.client.origin}"

    async def credentials(self) -> str | None:
        """Tokens differ between processes, so this is the secret that they come from, where we can see it."""
        inner, found = self.inner, self.inner.credentials.credentials
        if found is None:
            secret: object = "anonymous"
        elif type(found) is service_account.Credentials and getattr(found, "_subject", "a user") is None:
            secret = [found.sign_bytes(b"blockfs"), found.scopes]
        else:
            secret = getattr(found, "refresh_token", None) or found.token
        session = {name: each for name, each in inner.session_kwargs.items() if name != "timeout"}
        if not secret or session.get("trust_env"):  # A session can bring credentials of its own.
            return None
        return inspection.as_text([secret, inner.credentials.scope, inner.requester_pays, session])

    # Metadata

    async def info(self, path: str, **options: Any) -> Info:
        bucket, key, _ = self.client.split_path(path)
        if not bucket:
            return {"name": "", "size": 0, "type": "directory"}
        if not key:
            return {**await self._describe_bucket(bucket), "name": bucket, "size": 0, "type": "directory"}
        try:
            return await self._describe_object(path, options.get("generation"))
        except FileNotFoundError:
            if options.get("generation"):
                raise
        return await self.info_of_no_file(path)

    async def info_of_no_file(self, path: str) -> Info:
        if self.client.split_path(path)[2]:
            raise os_error(errno.ENOENT, path)
        return await self.client.describe_directory(path)

    async def stat(self, path: str, **options: Any) -> Stat:
        return _stat_of(path, await self._describe_object(path, options.get("generation")))

    def listed_version(self, entry: Info) -> Stat | None:
        is_sure = entry.get("generation") and entry.get("storageClass") != _ZONAL
        return _stat_of(entry["name"], entry) if is_sure else None

    async def _describe_bucket(self, bucket: str) -> Info:
        """gcsfs's `info` reports an empty bucket as missing if its first request fails."""
        try:
            return await self.client.get_json(bucket, "b/{}", bucket)
        except PermissionError:  # Many who may list a bucket may not describe it.
            await self.client.get_json(bucket, "b/{}/o", bucket, maxResults=1)
            return {}

    async def _describe_object(self, path: str, generation: object) -> Info:
        def zonal_size() -> int:
            with self.inner.open(path, "rb", generation=info["generation"], cache_type="none") as file:
                return int(file.size)

        info = await self.client.describe(path, generation)
        if info.get("storageClass") == _ZONAL and "timeFinalized" not in info:
            # It can still be appended to, and its size and checksum here may lag behind.
            info.pop("crc32c", None)
            info["size"] = await self.on_thread(f"info of {path}", zonal_size)
        return info

    # Reading

    async def _get_latest(self, path: str, span: range, whole: bool, tries: Tries, **options: Any) -> Reply:
        headers = {"Accept-Encoding": "gzip"}  # Or the store would decode an encoded object.
        if not (whole and self._ranges_lack_checksums):
            headers["Range"] = replies.range_header(span)
        reply = await self._get(
            path,
            tries,
            headers,
            allowed=(400, 416, 501),
            generation=options.get("generation"),
            # It always holds, and makes a URL that Google's cache of public objects has never seen.
            ifGenerationNotMatch=secrets.randbelow(2**40) + 1,
        )
        got, size = _span_and_size(reply)
        given = reply.headers
        generation, encoded = given.get("X-Goog-Generation"), given.get("Content-Encoding") == "gzip"
        is_as_stored = given.get("X-Goog-Stored-Content-Encoding", "") == given.get(
            "Content-Encoding", "identity"
        )
        is_usable = (
            reply.status in (200, 206) and is_as_stored and given.get("X-Goog-Storage-Class") != _ZONAL
        )
        if not (is_usable and generation and size is not None):
            return replies.as_reply(reply, None, got)
        crc = _CRC.search(",".join(given.getall("X-Goog-Hash", [])))
        if not crc and reply.status == 206 and len(got) == size:
            self._ranges_lack_checksums = True
        stat = Stat(path, size, generation, None, _decoded(crc and crc[1]), encoded)
        return replies.as_reply(reply, stat, got)

    async def _get_pinned(self, stat: Stat, span: range, tries: Tries) -> Reply:
        headers = {
            "Range": replies.range_header(span),
            "Accept-Encoding": "gzip" if stat.encoded else "identity",
        }
        reply = await self._get(stat.path, tries, headers, allowed=(404,), generation=stat.token)
        encoding = reply.headers.get("Content-Encoding" if stat.encoded else "X-Goog-Stored-Content-Encoding")
        got, size = _span_and_size(reply)
        try:
            # Some emulators ignore the pin. The encoding can be edited within a generation.
            is_other = reply.headers.get("X-Goog-Generation", stat.token) != stat.token
            if reply.status == 404 or is_other or (encoding == "gzip") != stat.encoded:
                raise changed(stat.path)
            replies.check_size(size, stat)
        except OSError:
            reply.close()
            raise
        return replies.as_reply(reply, stat, got)

    async def _get(
        self, path: str, tries: Tries, headers: dict[str, str], generation: object, **options: Any
    ) -> aiohttp.ClientResponse:
        bucket, key, selected = self.client.split_path(path)
        if not key:
            raise os_error(errno.EISDIR, path)
        url = f"{self.client.origin}/download/storage/v1/b/{quote(bucket, safe='')}/o/{quote(key, safe='')}"
        options |= {"alt": "media", "generation": generation or selected}
        return await self.client.send("GET", url, path, tries, headers=headers, decompress=False, **options)

    async def read(self, stat: Stat, span: range, block_size: int, begun: Reply | None = None) -> list[bytes]:
        generation, _, kind = str(stat.token).partition(" ")
        if kind != _ZONAL:
            return await super().read(stat, span, block_size, begun)
        _require_zonal_support(stat.path)
        try:
            data = await self.call(
                "cat_file", stat.path, start=span.start, end=span.stop, generation=generation
            )
        except FileNotFoundError:
            raise changed(stat.path) from None
        return cut(bytes(data), block_size)

    async def checksum(self, stat: Stat) -> int | None:
        """The service may leave it out of its answer to a range."""
        if stat.crc32c is not None or stat.info is not None or _ZONAL in str(stat.token):
            return stat.crc32c
        try:
            return (await self.stat(stat.path, generation=stat.token)).crc32c
        except FileNotFoundError:
            raise changed(stat.path) from None

    # Writing

    def check_write(self, write: Write) -> None:
        _, key, generation = self.client.split_path(write.path)
        if not key:
            raise os_error(errno.EISDIR, write.path)
        if generation:
            raise ValueError(f"cannot write to one generation of an object: {write.path}")
        upload.check_options(write.options)

    def part_size(self, write: Write) -> int:
        return upload.chunk_size(write.options)

    async def start_upload(self, write: Write) -> upload.GcsUpload | None:
        if write.mode == "append" or await self._is_zonal(write.path):
            return None
        return upload.GcsUpload(self.client, write)

    async def publish(self, write: Write, payload: Payload) -> None:
        if await self._is_zonal(write.path):
            _require_zonal_support(write.path)
            if write.mode == "append":
                raise NotImplementedError(
                    f"blockfs cannot append to {write.path}, which is in a zonal bucket"
                )
            options = {
                "block_size" if name == "chunksize" else name: each for name, each in write.options.items()
            }
            await self._publish_through_a_file(replace(write, options=options), payload, close_commits=True)
        elif write.mode == "append":
            await self._append(write, payload)
        else:
            await upload.send(self.client, write, payload)

    async def _append(self, write: Write, payload: Payload) -> None:
        """Makes a new generation, on condition that nobody else has in the meantime."""
        path, given = write.path, {name: each for name, each in write.options.items() if each is not None}
        try:
            info = await self._describe_object(path, None)
        except FileNotFoundError:
            await upload.send(
                self.client, replace(write, options={"if_generation_match": 0, **given}), payload
            )
            return
        if info.get("contentEncoding", "identity") != "identity":
            raise OSError(errno.EINVAL, "Cannot append to an object with a content encoding", path)
        write = replace(write, options={**upload.options_to_keep(info), **given})
        if str(write.options["if_generation_match"]) != info["generation"]:
            raise changed(path)
        if info["size"] >= LEAST_TO_APPEND_ON_THE_SERVER:
            await upload.compose(self.client, write, payload)
            return
        old = await self.read(_stat_of(path, info), range(info["size"]), info["size"]) if info["size"] else []
        await upload.send(self.client, write, payload.after(b"".join(old)))

    async def _is_zonal(self, path: str) -> bool:
        """Zonal buckets speak only gRPC, which is left to gcsfs's extended class."""
        if not hasattr(self.inner, "_is_zonal_bucket"):
            return False
        return bool(await self.call("is_zonal_bucket", self.client.split_path(path)[0]))

    # Other changes

    async def copy(self, source: str, target: str, **options: Any) -> None:
        await changes.copy(self.client, source, target, options)

    async def move(self, source: str, target: str, **options: Any) -> None:
        await changes.move(self.client, source, target, options)

    async def remove(self, path: str) -> None:
        await (changes.remove(self.client, path) if self.client.split_path(path)[1] else self.rmdir(path))

    async def _remove_batch(self, files: list[Info]) -> None:
        async def remove(file: Info) -> None:
            with contextlib.suppress(FileNotFoundError):
                await changes.remove(self.client, file["name"], file.get("generation"))

        together = len(files) > 1 and all(file.get("generation") for file in files)
        await side_by_side(remove, await batch.delete(self.client, files) if together else files)

    async def remove_directories(self, directories: list[Info]) -> None:
        await super().remove_directories(directories)
        if hasattr(self.inner, "_is_bucket_hns_enabled"):  # Then they may be real folders.
            await Store.remove_directories(self, [each for each in directories if "/" in each["name"]])


def _stat_of(path: str, info: Info) -> Stat:
    token = (
        f"{info['generation']} {_ZONAL}" if info.get("storageClass") == _ZONAL else str(info["generation"])
    )
    encoded = info.get("contentEncoding") == "gzip"
    return Stat(path, info["size"], token, info, _decoded(info.get("crc32c")), encoded)


def _decoded(crc: str | None) -> int | None:
    return int.from_bytes(base64.b64decode(crc), "big") if crc else None


def _span_and_size(reply: aiohttp.ClientResponse) -> tuple[range, int | None]:
    stored = reply.headers.get("X-Goog-Stored-Content-Length", "")
    length = int(stored) if stored.isdecimal() else reply.content_length
    return replies.span_and_size(reply.headers.get("Content-Range"), length)


def _require_zonal_support(path: str) -> None:
    """Older releases ignore the generation of a read over gRPC, and the conditions of a write."""
    if _gcsfs_version() < _GCSFS_FOR_ZONAL:
        raise NotImplementedError(
            f"{path} is in a zonal bucket, which needs gcsfs {_GCSFS_FOR_ZONAL} or later"
        )


@cache
def _gcsfs_version() -> Version:
    return Version(version("gcsfs"))
