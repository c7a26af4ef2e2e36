"""A store for each kind of wrapped filesystem: how it names a version, pins a read and publishes a write."""

from __future__ import annotations

import logging
from importlib import import_module
from typing import Any

from blockfs._stores.bucket import BucketStore
from blockfs._stores.connection import Recipe
from blockfs._stores.store import Store

logger = logging.getLogger("blockfs")

# By name, so that no library is imported for a filesystem that is not its own.
_STORES = {
    "adlfs.spec.AzureBlobFileSystem": ("azure", "AzureStore"),
    "fsspec.implementations.http.HTTPFileSystem": ("http", "HttpStore"),
    "fsspec.implementations.local.LocalFileSystem": ("local", "LocalStore"),
    "fsspec.implementations.memory.MemoryFileSystem": ("memory", "MemoryStore"),
    "gcsfs.core.GCSFileSystem": ("gcs.store", "GcsStore"),
    "s3fs.core.S3FileSystem": ("s3.store", "S3Store"),
}


def make_store(recipe: Recipe, timeout: float, retries: int) -> Store:
    return _store_class(recipe.cls)(recipe, timeout, retries)


def _store_class(cls: Any) -> type[Store]:
    for base in cls.__mro__:
        if place := _STORES.get(f"{base.__module__}.{base.__name__}"):
            found: type[Store] = getattr(import_module(f"{__name__}.{place[0]}"), place[1])
            if place[1] == "GcsStore" and not import_module(f"{__name__}.gcs.client").fits(cls):
                logger.warning(
                    "This gcsfs lacks calls that blockfs relies on: reads will be checked, not pinned."
                )
                return BucketStore
            return found
    return Store
