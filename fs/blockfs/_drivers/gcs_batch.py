"""Deletes many objects from Google Cloud Storage in one request."""

from __future__ import annotations

import re
import secrets
from urllib.parse import quote, urlencode

from blockfs._drivers.gcs_client import GcsClient
from blockfs._drivers.generic import Driver

MAX_CALLS = 100  # The service's limit.
_GONE = re.compile(
    rb"(?i)content-id: *<response-([0-9]+)>(?:\r?\n[^\r\n]+)*(?:\r?\n){2}HTTP/\S+ (?:20[04]|404)"
)


def delete(driver: Driver, client: GcsClient, paths: list[str]) -> list[str]:
    """Returns the paths that are not known to be gone. Deleted singly, each gets its retries or its error."""
    inner, boundary = driver.inner, secrets.token_hex(16)
    parts = []
    for number, (bucket, key, generation) in enumerate(map(inner.split_path, paths)):
        query = urlencode(client.parameters({"generation": generation}))
        url = f"/storage/v1/b/{quote(bucket, safe='')}/o/{quote(key, safe='')}?{query}".removesuffix("?")
        parts.append(
            f"--{boundary}\r\nContent-Type: application/http\r\nContent-ID: <{number}>\r\n\r\n"
            f"DELETE {url} HTTP/1.1\r\nContent-Length: 0\r\n\r\n\r\n"
        )
    body = f"{''.join(parts)}--{boundary}--\r\n".encode()
    headers = {"Content-Type": f'multipart/mixed; boundary="{boundary}"'}
    what = f"the removal of {paths[0]} and {len(paths) - 1} more"
    try:
        *_, answer = driver.on_loop(
            what, lambda: client.request("POST", inner.batch_url_base, what=what, headers=headers, data=body)
        )
    except OSError as error:
        if error.filename != what:  # An outage, and not a refusal: many emulators have no batches.
            raise
        return paths
    gone = {int(number) for number in _GONE.findall(answer)}
    return [path for number, path in enumerate(paths) if number not in gone]
