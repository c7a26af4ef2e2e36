"""The store for adlfs. Only its reads are our own: they are on condition of the blob's ETag."""

from __future__ import annotations

import errno
from typing import Any

from azure.core import MatchConditions
from azure.core.exceptions import AzureError, HttpResponseError

from blockfs._base.blocks import cut
from blockfs._base.deadline import Deadline
from blockfs._base.errors import changed, os_error
from blockfs._stores import inspection
from blockfs._stores.store import Store
from blockfs._stores.types import Info, Reply, Stat

_CHANGED = (404, 412, 416)


class AzureStore(Store):
    selectors = ("version_id",)

    async def location(self) -> str:
        return f"azure {self.inner.service_client.url.partition('?')[0]}"

    async def credentials(self) -> str | None:
        """These may come from the environment. Any other kind is an object that we cannot read."""
        inner = self.inner
        return inspection.as_text(
            [inner.connection_string, inner.account_key, inner.sas_token, inner.credential]
        )

    async def stat(self, path: str, **options: Any) -> Stat:
        info = await self.info(path, refresh=True, **options)
        if info["type"] == "directory":
            raise os_error(errno.EISDIR, path)
        return Stat(path, info["size"], _token(info), info)

    def listed_version(self, entry: Info) -> Stat | None:
        return Stat(entry["name"], entry["size"], _token(entry), entry) if entry.get("etag") else None

    async def read(self, stat: Stat, span: range, block_size: int, begun: Reply | None = None) -> list[bytes]:
        container, name, _ = self.inner.split_path(stat.path)
        etag, _, version_id = str(stat.token).partition(" ")
        with Deadline(self.timeout, f"the bytes of {stat.path}"):
            try:
                async with self.inner.service_client.get_blob_client(container, name) as blob:
                    stream = await blob.download_blob(
                        span.start,
                        len(span),
                        version_id=version_id or None,
                        etag=f'"{etag}"',
                        match_condition=MatchConditions.IfNotModified,
                        decompress=False,
                    )
                    data = await stream.readall()
            except AzureError as error:
                status = error.status_code if isinstance(error, HttpResponseError) else None
                if status in _CHANGED:
                    raise changed(stat.path) from None
                code = errno.EACCES if status in (401, 403) else errno.EIO
                raise OSError(
                    code, f"HTTP {status}" if status else type(error).__name__, stat.path
                ) from error
        if stream.properties.etag.strip('"') != etag:  # Emulators may ignore the condition.
            raise changed(stat.path)
        return cut(data, block_size)


def _token(info: Info) -> str:
    etag = info["etag"].strip('"')
    return f"{etag} {info.get('version_id') or ''}"
