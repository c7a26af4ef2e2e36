"""What is public stays public. A name joins this list on purpose, and with a docstring."""

import pkgutil

import pytest

import blockfs
from test_support.members import public_members

# Each name, with the members that it adds to those of its bases in fsspec or the standard library.
PUBLIC = {
    "BlockCache": (
        "block_size close enabled flush max_bytes max_fetch_bytes max_staleness peek prefetch read "
        "read_async remove stats timeout validate"
    ),
    "BlockFileSystem": "cache_stats mv_file version_aware",
    "BlockState": "CREATED ERROR FETCHING FINISHED",
    "CacheStats": "bytes_cached bytes_in_flight evictions fetches hits misses timeouts",
    "DiskUsage": "bytes files",
    "FetchTimeout": "",
    "ObjectChanged": "",
}


def own_members(kind):
    theirs = [base for base in kind.__mro__ if not base.__module__.startswith("blockfs")]
    return sorted(public_members(kind, "blockfs").keys() - {name for base in theirs for name in dir(base)})


def test_the_package_exports_these_names_and_no_module():
    assert sorted(blockfs.__all__) == sorted([*PUBLIC, "clear_disk_cache", "disk_cache_usage"])
    assert [each.name for each in pkgutil.iter_modules(blockfs.__path__) if each.name[0] != "_"] == []


@pytest.mark.parametrize("name", PUBLIC)
def test_it_has_these_members_and_each_method_has_a_docstring(name):
    kind = getattr(blockfs, name)
    assert kind.__doc__
    assert not kind.__doc__.startswith(f"{name}("), "that is the docstring that a dataclass makes up"
    assert own_members(kind) == PUBLIC[name].split()
    values = {member: getattr(kind, member, None) for member in own_members(kind)}
    methods = [member for member, value in values.items() if callable(value) or isinstance(value, property)]
    assert [member for member in methods if not values[member].__doc__] == []
