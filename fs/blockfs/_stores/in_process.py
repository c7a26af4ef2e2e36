"""What the stores without a connection have in common."""

from __future__ import annotations

from fsspec import AbstractFileSystem

from blockfs._base.options import refuse_unknown
from blockfs._stores.store import Store
from blockfs._stores.types import Write


class InProcessStore(Store):
    appends = thread_safe = True

    def _first_client(self) -> AbstractFileSystem:
        return self.recipe.instance or self.recipe.build()

    def _client_after_fork(self) -> AbstractFileSystem:
        return self.inner

    def check_write(self, write: Write) -> None:
        refuse_unknown(write.options, ["block_size"], "a write")  # A buffer's size changes nothing here.
