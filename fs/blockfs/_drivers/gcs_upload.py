"""Uploads to Google Cloud Storage that can be retried without harm."""

from __future__ import annotations

import base64
import contextlib
import errno
import json
import mimetypes
import secrets
from typing import Any
from urllib.parse import quote

import google_crc32c

from blockfs import _deadline
from blockfs._drivers.gcs_client import GcsClient
from blockfs._drivers.generic import Driver
from blockfs._drivers.terms import Info, Upload, os_error
from blockfs._errors import BadReply, ObjectChanged
from blockfs._spool import CHUNK

_UNFINISHED = 308
_CANCEL_SECONDS = 1.0
_FIXED_FIELDS = {
    "cache_control": "cacheControl",
    "content_disposition": "contentDisposition",
    "content_encoding": "contentEncoding",
    "content_language": "contentLanguage",
    "custom_time": "customTime",
}
_OPTIONS = {"acl", "content_type", "fixed_key_metadata", "if_generation_match", "kms_key_name", "metadata"}
_NEEDLESS_OPTIONS = {"chunksize", "consistency"}  # The store checks every upload against its CRC-32C.


def check_options(options: dict[str, Any]) -> None:
    unknown = options.keys() - _OPTIONS - _NEEDLESS_OPTIONS
    unknown |= (options.get("fixed_key_metadata") or {}).keys() - _FIXED_FIELDS.keys()
    if unknown:
        raise TypeError(f"unknown option for a write to GCS: {', '.join(sorted(unknown))}")
    if not (options.get("content_type") or "").isprintable():
        raise ValueError(f"content_type cannot be {options['content_type']!r}")


def options_to_keep(info: Info) -> dict[str, Any]:
    """The options that give a new generation the metadata of an old one."""
    return {
        "content_type": info.get("contentType"),
        "metadata": info.get("metadata"),
        "fixed_key_metadata": {name: info[field] for name, field in _FIXED_FIELDS.items() if field in info},
        "kms_key_name": info.get("kmsKeyName", "").partition("/cryptoKeyVersions/")[0] or None,
    }


class GcsUpload:
    def __init__(self, driver: Driver, client: GcsClient, path: str, upload: Upload) -> None:
        self._driver, self._client, self._path, self._upload = driver, client, path, upload
        bucket, key, _ = driver.inner.split_path(path)
        options = upload.options
        self._url = f"{driver.inner._location}/upload/storage/v1/b/{quote(bucket, safe='')}/o"
        self._type = options.get("content_type") or mimetypes.guess_type(key)[0] or "application/octet-stream"
        self._resource = {"name": key, "contentType": self._type, "crc32c": self._checksum()}
        if options.get("metadata"):
            self._resource["metadata"] = options["metadata"]
        for name, value in (options.get("fixed_key_metadata") or {}).items():
            self._resource[_FIXED_FIELDS[name]] = value
        self._params = {
            "ifGenerationMatch": 0 if upload.mode == "create" else options.get("if_generation_match"),
            "kmsKeyName": options.get("kms_key_name"),
            "predefinedAcl": options.get("acl"),
        }

    def send(self) -> None:
        # If the answer to a conditional upload is lost, a second one would fail on the first one's object.
        # A resumable session remembers that it has finished, so those always use one.
        try:
            if self._upload.size <= CHUNK and self._params["ifGenerationMatch"] is None:
                self._send_at_once()
            else:
                self._send_in_session()
        except FileExistsError:
            if self._upload.mode == "create":
                raise os_error(errno.EEXIST, self._path) from None
            raise ObjectChanged(
                f"{self._path} is no longer the expected version; nothing was written"
            ) from None

    def _checksum(self) -> str:
        crc = 0
        for start in range(0, self._upload.size, CHUNK):
            crc = google_crc32c.extend(crc, self._upload.read(min(CHUNK, self._upload.size - start)))
        self._upload.source.seek(0)
        return base64.b64encode(crc.to_bytes(4, "big")).decode()

    def _send_at_once(self) -> None:
        boundary = secrets.token_hex(16)
        head = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
            f"{json.dumps(self._resource)}\r\n--{boundary}\r\nContent-Type: {self._type}\r\n\r\n"
        )
        body = b"".join([head.encode(), self._upload.read(self._upload.size), f"\r\n--{boundary}--".encode()])
        headers = {"Content-Type": f'multipart/related; boundary="{boundary}"'}
        self._request("POST", self._url, headers=headers, data=body, uploadType="multipart", **self._params)

    def _send_in_session(self) -> None:
        _, headers = self._request(
            "POST",
            self._url,
            headers={"X-Upload-Content-Type": self._type},
            json=self._resource,
            uploadType="resumable",
            **self._params,
        )
        session = headers["Location"]
        try:
            self._send_chunks(session)
        except BaseException:
            self._cancel(session)
            raise

    def _send_chunks(self, session: str) -> None:
        size, kept = self._upload.size, 0
        while True:
            self._upload.source.seek(kept)
            chunk = self._upload.read(min(CHUNK, size - kept))
            span = f"{kept}-{kept + len(chunk) - 1}" if chunk else "*"
            status, headers = self._request(
                "PUT", session, headers={"Content-Range": f"bytes {span}/{size}"}, data=chunk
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
            _deadline.on_loop(
                self._driver.inner.loop, lambda: self._client.request("DELETE", session), deadline
            )

    def _request(self, method: str, url: str, **kwargs: Any) -> tuple[int, Any]:
        status, headers, *_ = self._driver.on_loop(
            f"the upload of {self._path}",
            lambda: self._client.request(method, url, what=self._path, **kwargs),
        )
        return status, headers
