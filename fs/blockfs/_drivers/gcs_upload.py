"""Uploads to Google Cloud Storage that can be retried without harm.

Each is a resumable session, however small. A session remembers that it has finished, where a plain upload
that was sent again would overwrite what another client had written since, or fail on its own first try.
"""

from __future__ import annotations

import base64
import contextlib
import errno
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import google_crc32c

from blockfs import _deadline, _options
from blockfs._drivers.gcs_client import Tries
from blockfs._drivers.terms import Info, Upload, os_error, outcome_unknown, refuse_unknown
from blockfs._errors import BadReply, ObjectChanged
from blockfs._spool import CHUNK

if TYPE_CHECKING:
    from blockfs._drivers.gcs import GcsDriver

_UNFINISHED = 308
_CHUNK_UNIT = 256 * _options.KIB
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
    _chunk_size(options)
    if not (options.get("content_type") or "").isprintable():
        raise ValueError(f"content_type cannot be {options['content_type']!r}")


def _chunk_size(options: dict[str, Any]) -> int:
    given = (_options.count(name, options[name]) for name in _CHUNK_OPTIONS if options.get(name))
    return max(next(given, CHUNK) // _CHUNK_UNIT, 1) * _CHUNK_UNIT


def kms_key(info: Info) -> str | None:
    return str(info.get("kmsKeyName", "")).partition("/cryptoKeyVersions/")[0] or None


def options_to_keep(info: Info) -> dict[str, Any]:
    """The options that give a new generation the metadata of an old one."""
    return {
        "content_type": info.get("contentType"),
        "metadata": info.get("metadata"),
        "storage_class": info.get("storageClass"),
        "fixed_key_metadata": {name: info[field] for name, field in _FIXED_FIELDS.items() if field in info},
        "kms_key_name": kms_key(info),
    }


class GcsUpload:
    def __init__(self, driver: GcsDriver, path: str, upload: Upload) -> None:
        self._driver, self._path, self._upload = driver, path, upload
        bucket, key, _ = driver.inner.split_path(path)
        options = upload.options
        self._url = f"{driver.inner._location}/upload/storage/v1/b/{quote(bucket, safe='')}/o"
        self._type = options.get("content_type") or upload.guess_type(key) or "application/octet-stream"
        self._resource = {"name": key, "contentType": self._type, "crc32c": self._checksum()}
        if options.get("metadata"):
            self._resource["metadata"] = options["metadata"]
        if options.get("storage_class"):
            self._resource["storageClass"] = options["storage_class"]
        for name, value in (options.get("fixed_key_metadata") or {}).items():
            if value is not None:
                self._resource[_FIXED_FIELDS[name]] = value
        self._params = {
            "ifGenerationMatch": 0 if upload.mode == "create" else options.get("if_generation_match"),
            "kmsKeyName": options.get("kms_key_name"),
            "predefinedAcl": options.get("acl"),
        }

    def send(self) -> None:
        try:
            if not any(self._send_in_session() for _ in range(_SESSIONS)):
                raise OSError(errno.EIO, f"The store lost the upload {_SESSIONS} times", self._path)
        except FileExistsError as error:
            if self._upload.mode == "create":
                raise os_error(errno.EEXIST, self._path) from None
            if self._params["ifGenerationMatch"] is None:
                raise OSError(errno.EIO, error.strerror, self._path) from None
            raise ObjectChanged(
                f"{self._path} is no longer the expected version; nothing was written"
            ) from None

    def _checksum(self) -> str:
        crc = 0
        for start in range(0, self._upload.size, CHUNK):
            crc = google_crc32c.extend(crc, self._upload.read(min(CHUNK, self._upload.size - start)))
        self._upload.source.seek(0)
        return base64.b64encode(crc.to_bytes(4, "big")).decode()

    def _send_in_session(self) -> bool:
        """False if the store has lost the session, and it has to be begun again."""
        _, headers = self._request(
            "POST",
            self._url,
            headers={"X-Upload-Content-Type": self._type},
            json=self._resource,
            uploadType="resumable",
            **self._params,
        )
        session, last_chunk = headers["Location"], Tries()
        try:
            self._send_chunks(session, last_chunk)
        except FileNotFoundError:
            if last_chunk.unanswered:
                raise outcome_unknown(f"the upload of {self._path}") from None
            return False
        except BaseException:
            self._cancel(session)
            raise
        return True

    def _send_chunks(self, session: str, last_chunk: Tries) -> None:
        size, kept, step = self._upload.size, 0, _chunk_size(self._upload.options)
        while True:
            self._upload.source.seek(kept)
            chunk = self._upload.read(min(step, size - kept))
            span = f"{kept}-{kept + len(chunk) - 1}" if chunk else "*"
            status, headers = self._request(
                "PUT",
                session,
                headers={"Content-Range": f"bytes {span}/{size}"},
                data=chunk,
                tries=last_chunk if kept + len(chunk) == size else None,
            )
            if status != _UNFINISHED:
                return
            before, kept = kept, int(headers.get("Range", "bytes=0--1").partition("-")[2]) + 1
            if not before < kept <= before + len(chunk):
                raise BadReply(f"the upload of {self._path} went from byte {before} to byte {kept}")
            self._upload.progress(kept)

    def _cancel(self, session: str) -> None:
        """A courtesy, worth only a short wait: an unfinished session is invisible, and expires."""
        deadline = _deadline.Deadline(min(_CANCEL_SECONDS, self._driver.timeout / 4), "a cancellation")
        with contextlib.suppress(OSError):
            driver = self._driver
            _deadline.on_loop(driver.inner.loop, lambda: driver.client.request("DELETE", session), deadline)

    def _request(self, method: str, url: str, **kwargs: Any) -> tuple[int, Any]:
        return self._driver.request(f"the upload of {self._path}", method, url, what=self._path, **kwargs)[:2]
