"""What object stores have in common."""

from __future__ import annotations

import contextlib

from blockfs._base.options import MIB
from blockfs._stores.store import Store
from blockfs._stores.types import Info

# An append to a smaller object sends it again. S3 copies no less than this on the server.
LEAST_TO_APPEND_ON_THE_SERVER = 5 * MIB


class BucketStore(Store):
    has_buckets = private_client = True

    def normalize(self, path: str) -> str:
        return super().normalize(path).strip("/")

    async def make_directory(self, path: str) -> None:
        """Objects need none, and s3fs would make a bucket that was only misspelt."""

    async def rmdir(self, path: str) -> None:
        if "/" in path:
            with contextlib.suppress(FileNotFoundError):
                found = await self.call("find", path, detail=True)
                if list(found) == [f"{path}/"] and not found[f"{path}/"]["size"]:
                    await self.remove_listed([found[f"{path}/"]])
                    return
        await super().rmdir(path)

    async def remove_directories(self, directories: list[Info]) -> None:
        """Removes the placeholders that consoles make for folders."""
        marked = [each for each in directories if "placeholder" in each]
        await self.remove_listed([{**each, "name": f"{each['name']}/"} for each in marked])
