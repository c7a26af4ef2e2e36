"""A block-cached fsspec filesystem that gives one version of a file and never waits past a deadline."""

from blockfs._base.errors import FetchTimeout, ObjectChanged
from blockfs._cache.disk.folder import DiskUsage, clear_disk_cache, disk_cache_usage
from blockfs._cache.memory.block import BlockState
from blockfs._cache.memory.cache import BlockCache, CacheStats
from blockfs._filesystem.filesystem import BlockFileSystem

__all__ = [
    "BlockCache",
    "BlockFileSystem",
    "BlockState",
    "CacheStats",
    "DiskUsage",
    "FetchTimeout",
    "ObjectChanged",
    "clear_disk_cache",
    "disk_cache_usage",
]
