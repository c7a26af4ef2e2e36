"""Deletes many objects from Google Cloud Storage in one request."""

from __future__ import annotations

import re
import secrets
from urllib.parse import quote, urlencode

from blockfs._stores.gcs.client import GcsClient
from blockfs._stores.types import Info

MAX_CALLS = 100  # The service's limit.
_GONE = re.compile(
    rb"(?i)content-id: *<response-([0-9]+)>(?:\r?\n[^\r\n]+)*(?:\r?\n){2}HTTP/\S+ (?:20[04]|404)"
)


async def delete(client: GcsClient, files: list[Info]) -> list[Info]:
    """Returns the files that are not known to be gone. Deleted singly, each gets its retries or its error."""
    url_of_batches, boundary = client.fs.batch_url_base, secrets.token_hex(16)
    parts = []
    for number, file in enumerate(files):
        bucket, _, key = file["name"].partition("/")
        query = urlencode(client.parameters({"ifGenerationMatch": file["generation"]}))
        url = f"/storage/v1/b/{quote(bucket, safe='')}/o/{quote(key, safe='')}?{query}"
        parts.append(
            f"--{boundary}\r\nContent-Type: application/http\r\nContent-ID: <{number}>\r\n\r\n"
            f"DELETE {url} HTTP/1.1\r\nContent-Length: 0\r\n\r\n\r\n"
        )
    body = f"{''.join(parts)}--{boundary}--\r\n".encode()
    headers = {"Content-Type": f'multipart/mixed; boundary="{boundary}"'}
    what = f"the removal of {files[0]['name']} and {len(files) - 1} more"
    try:
        *_, answer = await client.request(what, "POST", url_of_batches, what=what, headers=headers, data=body)
    except OSError as error:
        if error.filename != what:  # An outage, and not a refusal: many emulators have no batches.
            raise
        return files
    gone = {int(number) for number in _GONE.findall(answer)}
    return [file for number, file in enumerate(files) if number not in gone]
