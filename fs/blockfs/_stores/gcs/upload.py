"""Uploads to Google Cloud Storage that can be retried without harm.

Each is a resumable session, however small. A session remembers that it has finished, where a plain upload
that was sent again would overwrite what another client had written since, or fail on its own first try.
"""

from __future__ import annotations

import base64
import contextlib
import errno
import logging
import secrets
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import google_crc32c

from blockfs._base.deadline import Deadline
from blockfs._base.errors import BadReply, ObjectChanged, os_error, outcome_unknown
from blockfs._base.options import KIB, count, refuse_unknown
from blockfs._base.spool import CHUNK
from blockfs._stores.gcs.client import OBJECT, GcsClient
from blockfs._stores.retries import Tries
from blockfs._stores.types import Info, Payload, Write
from blockfs._stores.upload import Upload

logger = logging.getLogger("blockfs")

_UNFINISHED = 308
_CHUNK_UNIT = 256 * KIB
_SESSIONS = 3
_CANCEL_SECONDS = 1.0
_FIXED_FIELDS = {
    "cache_control": "cacheControl",
    "content_disposition": "contentDisposition",
    "content_encoding": "contentEncoding",
    "content_language": "contentLanguage",
    "custom_time": "customTime",
}
_OPTIONS = {"acl", "content_type", "fixed_key_metadata", "if_generation_match", "kms_key_name", "metadata"}
_CHUNK_OPTIONS = ("chunksize", "block_size")


def check_options(options: dict[str, Any]) -> None:
    # Whatever `consistency` asks for, the store checks every upload against its CRC-32C.
    refuse_unknown(options, {*_OPTIONS, *_CHUNK_OPTIONS, "consistency"}, "a write")
    refuse_unknown(options.get("fixed_key_metadata") or {}, _FIXED_FIELDS, "a write")
    chunk_size(options)
    if not (options.get("content_type") or "").isprintable():
        raise ValueError(f"content_type cannot be {options['content_type']!r}")


def chunk_size(options: dict[str, Any]) -> int:
    given = (count(name, options[name]) for name in _CHUNK_OPTIONS if options.get(name))
    return max(next(given, CHUNK) // _CHUNK_UNIT, 1) * _CHUNK_UNIT


def kms_key(info: Info) -> str | None:
    return str(info.get("kmsKeyName", "")).partition("/cryptoKeyVersions/")[0] or None


def options_to_keep(info: Info) -> dict[str, Any]:
    """The options that make a generation follow an old one, with its metadata."""
    return {
        "if_generation_match": info["generation"],
        "content_type": info.get("contentType"),
        "metadata": info.get("metadata"),
        "storage_class": info.get("storageClass"),
        "fixed_key_metadata": {name: info[field] for name, field in _FIXED_FIELDS.items() if field in info},
        "kms_key_name": kms_key(info),
    }


async def send(client: GcsClient, write: Write, payload: Payload) -> None:
    """With all the bytes at hand, a session that the store loses can be begun again."""
    for _ in range(_SESSIONS - 1):
        with contextlib.suppress(_SessionLost):
            return await GcsUpload(client, write).send(payload)
        payload.source.seek(0)
    return await GcsUpload(client, write).send(payload)


async def compose(client: GcsClient, write: Write, payload: Payload) -> None:
    """Appends on the server. The new bytes are an object of their own for a moment."""
    (bucket, key, _), options = client.split_path(write.path), write.options
    addition = "".join(key.rpartition("/")[:2]) + f".blockfs-{secrets.token_hex(8)}"
    own = {name: options.get(name) for name in ("kms_key_name", *_CHUNK_OPTIONS)}
    own["storage_class"] = options["storage_class"]  # The service joins only objects of one class.
    sources = [{"name": key, "generation": options["if_generation_match"]}, {"name": addition}]
    what, tries = f"the append to {write.path}", Tries()
    try:
        await send(client, Write(f"{bucket}/{addition}", "create", own), payload)
        with _judging_conditions(write):
            try:
                await client.request(
                    what,
                    "POST",
                    f"{OBJECT}/compose",
                    bucket,
                    key,
                    json={"sourceObjects": sources, "destination": _resource(write, key)},
                    tries=tries,
                    ifGenerationMatch=options["if_generation_match"],
                    kmsKeyName=options.get("kms_key_name"),
                    destinationPredefinedAcl=options.get("acl"),
                )
            except (FileExistsError, FileNotFoundError):
                raise (outcome_unknown(what) if tries.unanswered else FileExistsError()) from None
    finally:
        try:
            await client.request(what, "DELETE", OBJECT, bucket, addition)
        except FileNotFoundError:
            pass
        except OSError as error:
            logger.warning("Could not remove %s/%s after %s: %s", bucket, addition, what, error)


class _SessionLost(OSError):
    pass


class GcsUpload(Upload):
    def __init__(self, client: GcsClient, write: Write) -> None:
        super().__init__(write)
        self.part_size = chunk_size(write.options)
        self._client = client
        self._session: str | None = None
        self._crc = 0

    async def finish(self, last: bytes) -> None:
        await self._drain()
        if not self._parts:
            await self._begin()
        await self._send_part(self._parts, self._added, last, Tries())
        self._session = None

    async def _begin(self) -> None:
        write, (bucket, key, _) = self.write, self._client.split_path(self.write.path)
        resource = _resource(write, key)
        with _judging_conditions(write):
            _, headers = await self._request(
                "POST",
                f"{self._client.origin}/upload/storage/v1/b/{quote(bucket, safe='')}/o",
                headers={"X-Upload-Content-Type": resource["contentType"]},
                json=resource,
                uploadType="resumable",
                ifGenerationMatch=0 if write.mode == "create" else write.options.get("if_generation_match"),
                kmsKeyName=write.options.get("kms_key_name"),
                predefinedAcl=write.options.get("acl"),
            )
        self._session = headers["Location"]

    async def _send_part(self, number: int, offset: int, part: bytes, last: Tries | None = None) -> None:
        """The store may keep only the start of a part, and is then sent the rest."""
        assert self._session
        path, end = self.write.path, offset + len(part)
        self._crc = google_crc32c.extend(self._crc, part)
        headers = (
            {"X-Goog-Hash": f"crc32c={base64.b64encode(self._crc.to_bytes(4)).decode()}"} if last else {}
        )
        while True:
            headers["Content-Range"] = (
                f"bytes {f'{offset}-{end - 1}' if part else '*'}/{end if last else '*'}"
            )
            try:
                with _judging_conditions(self.write):
                    status, answer = await self._request(
                        "PUT", self._session, headers=headers, data=part, tries=last
                    )
            except FileNotFoundError:
                self._session = None
                if last and last.unanswered:
                    raise outcome_unknown(f"the upload of {path}") from None
                raise _SessionLost(
                    errno.EIO, "The store lost the upload; nothing was written", path
                ) from None
            if last and status != _UNFINISHED:
                return
            kept = int(answer.get("Range", "bytes=0--1").partition("-")[2]) + 1
            if status != _UNFINISHED or not offset < kept <= end:
                raise BadReply(f"the upload of {path} went from byte {offset} to byte {kept}")
            if kept == end and not last:
                return
            offset, part = kept, part[kept - offset :]

    async def _cancel(self) -> None:
        """A courtesy, worth only a short wait: an unfinished session is invisible, and expires."""
        if self._session:
            with Deadline(min(_CANCEL_SECONDS, self._client.timeout / 4), "a cancellation"):
                await self._request("DELETE", self._session)

    async def _request(self, method: str, url: str, **options: Any) -> tuple[int, Any]:
        path = self.write.path
        return (await self._client.request(f"the upload of {path}", method, url, what=path, **options))[:2]


def _resource(write: Write, key: str) -> dict[str, Any]:
    options = write.options
    fields = {
        "name": key,
        "contentType": options.get("content_type") or write.guess_type() or "application/octet-stream",
        "metadata": options.get("metadata") or None,
        "storageClass": options.get("storage_class"),
        **{
            _FIXED_FIELDS[name]: value
            for name, value in (options.get("fixed_key_metadata") or {}).items()
            if value
        },
    }
    return {name: value for name, value in fields.items() if value is not None}


@contextlib.contextmanager
def _judging_conditions(write: Write) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        if write.mode == "create":
            raise os_error(errno.EEXIST, write.path) from None
        if write.options.get("if_generation_match") is None:
            raise OSError(errno.EIO, error.strerror, write.path) from None
        raise ObjectChanged(f"{write.path} is no longer the expected version; nothing was written") from None
