"""From a path or URL to its storage."""

import os
from collections.abc import Mapping

from reference_runtime._core.errors import InvalidArgumentError, UnimplementedError
from reference_runtime._core.options import seconds
from reference_runtime.checkpoint._stores.local import LocalStorage
from reference_runtime.checkpoint._stores.redaction import without_credentials
from reference_runtime.checkpoint._stores.storage import Options, Storage, is_url, raising_status


def connect(url: str, options: Options, timeout: float) -> tuple[Storage, str]:
    """The storage of an absolute path or a URL, and the path within it, without a final slash."""
    if not isinstance(options, Mapping | None):
        raise InvalidArgumentError(f"storage_options must be a mapping, not a {type(options).__name__}")
    timeout = seconds("timeout", timeout)
    if not is_url(url):
        if not hasattr(os, "preadv"):
            raise UnimplementedError(
                "a checkpoint on a local disk needs a POSIX system, such as Linux or macOS"
            )
        return LocalStorage(), url.rstrip("/") or "/"
    # Only a URL pays for importing fsspec and blockfs.
    from reference_runtime.checkpoint._stores.remote import RemoteStorage

    with raising_status(f"cannot reach {without_credentials(url)}"):
        storage = RemoteStorage(url, options, timeout)
    return storage, storage.path.rstrip("/") or storage.path
