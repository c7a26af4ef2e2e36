"""A block-cached fsspec filesystem that gives one version of a file and never waits past a deadline."""

from blockfs._block import BlockState
from blockfs._cache import BlockCache, CacheStats
from blockfs._errors import FetchTimeout, ObjectChanged
from blockfs._filesystem import BlockFileSystem

__all__ = ["BlockCache", "BlockFileSystem", "BlockState", "CacheStats", "FetchTimeout", "ObjectChanged"]
