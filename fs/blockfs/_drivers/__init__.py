"""A driver for each kind of inner filesystem: how it names a version, pins a read and publishes a write."""

from __future__ import annotations

import logging
from typing import Any

from blockfs._drivers.generic import BucketDriver, Driver
from blockfs._drivers.local import LocalDriver
from blockfs._drivers.memory import MemoryDriver
from blockfs._drivers.terms import Recipe

logger = logging.getLogger("blockfs")


def make_driver(recipe: Recipe, timeout: float, retries: int) -> Driver:
    return _driver_class(recipe.cls)(recipe, timeout, retries)


def _driver_class(cls: Any) -> type[Driver]:
    # By name, so that no library is imported for a filesystem that is not its own.
    ancestors = {f"{base.__module__}.{base.__name__}" for base in cls.__mro__}
    if "gcsfs.core.GCSFileSystem" in ancestors:
        from blockfs._drivers.gcs import GcsDriver
        from blockfs._drivers.gcs_client import fits

        if fits(cls):
            return GcsDriver
        logger.warning("This gcsfs lacks calls that blockfs relies on: reads will be checked, not pinned.")
        return BucketDriver
    if "s3fs.core.S3FileSystem" in ancestors:
        from blockfs._drivers.s3 import S3Driver

        return S3Driver
    if "fsspec.implementations.http.HTTPFileSystem" in ancestors:
        from blockfs._drivers.http import HttpDriver

        return HttpDriver
    if "fsspec.implementations.local.LocalFileSystem" in ancestors:
        return LocalDriver
    if "fsspec.implementations.memory.MemoryFileSystem" in ancestors:
        return MemoryDriver
    return Driver
