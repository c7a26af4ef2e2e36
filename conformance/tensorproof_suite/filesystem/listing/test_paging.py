"""Directories with more entries than an object store returns in one page."""

import functools
import time
from collections import Counter
from contextlib import suppress

import pytest

from tensorproof import Clause
from tensorproof.checks import Mismatch, expect_equal
from tensorproof.waits import extend_deadline
from tensorproof_suite.filesystem._support.data import cases, labelled
from tensorproof_suite.filesystem._support.served import fresh_folder

# A page holds 1,000 entries. Subdirectories come first, last, and on both sides of the break.
NAMES = [f"{number:04}" + ("/x" if number in (0, 999, 1000, 1024) else "") for number in range(1025)]
CHILDREN = [f"big/{name.removesuffix('/x')}" for name in NAMES]
FILES = labelled(*(f"big/{name}" for name in NAMES))
UNRELATED = labelled("big2/x", "big.txt")
BATCH = 100


def fill(folder):
    """Returns the seconds that a call on all of the files may take, at this store's pace, and allows them."""
    if folder.is_read_only:
        folder.create({**UNRELATED, **FILES})
        return 0
    began = time.monotonic()
    folder.create(UNRELATED)
    # Nothing shows that such a call is making progress, so it gets the time of a few requests for each file.
    per_file = time.monotonic() - began
    folder.make_directories(name.rpartition("/")[0] for name in FILES)
    names, size = list(FILES), 1
    while names:
        batch, names = names[:size], names[size:]
        extend_deadline(per_file * len(batch))
        began = time.monotonic()
        # One call, which a remote store can serve concurrently.
        folder.client().pipe({name: FILES[name] for name in batch})
        # A store may slow down as the directory grows, so the pace is taken anew, over a few more files.
        per_file = max(per_file, 4 * (time.monotonic() - began) / len(batch))
        size = min(2 * size, BATCH)
    folder.fs.invalidate_cache()
    extend_deadline(seconds := per_file * len(FILES))
    return seconds


@pytest.fixture(scope="module")
def big(proof_scratch):
    """A function that gives a client and a filled folder, shared by the cases that only look.

    It fills the folder when first called, so that a failure to do so is a case's and not the fixture's.
    """
    with fresh_folder(proof_scratch) as folder:
        fill_once = functools.cache(lambda: fill(folder))

        def get():
            extend_deadline(fill_once())
            folder.fs.invalidate_cache()
            return folder.client(), folder

        yield get
        # Some filesystems slow down with every file they hold. The harness reports what cannot be removed.
        with suppress(Exception):
            if fill_once.cache_info().currsize:
                extend_deadline(fill_once())
            folder.require_writing()
            folder.fs.rm(folder.path, recursive=True)


def expect_names(got, expected):
    missing, surplus = Counter(expected) - Counter(got), Counter(got) - Counter(expected)
    if missing or surplus:
        raise Mismatch(
            expected=f"{len(expected):,} names",
            got=f"{len(got):,}, lacking {sorted(missing)[:3]} and adding {sorted(surplus)[:3]}",
        )


FSY_35 = Clause(
    "FSY-35",
    """In a directory of more than 1,000 entries, `ls`, `find`, `walk`, `glob`, `du`, `info` and a recursive
    `rm` reach every entry, once.""",
)


@FSY_35
@cases(
    "list_names, expected",
    {
        "ls": (lambda fs: fs.ls("big", detail=False), CHILDREN),
        "ls_detail": (lambda fs: [entry["name"] for entry in fs.ls("big", detail=True)], CHILDREN),
        "find": (lambda fs: fs.find("big"), list(FILES)),
        "find_maxdepth": (
            lambda fs: fs.find("big", maxdepth=1),
            [name for name in CHILDREN if name in FILES],
        ),
        "walk": (
            lambda fs: [f"{path}/{name}" for path, _, names in fs.walk("big") for name in names],
            list(FILES),
        ),
        "glob": (lambda fs: fs.glob("big/*"), CHILDREN),
        "glob_last_page": (
            lambda fs: fs.glob("big/*02?"),
            [name for name in CHILDREN if name[-3:-1] == "02"],
        ),
        "glob_deep": (lambda fs: fs.glob("big/**/x"), [name for name in FILES if name.endswith("/x")]),
    },
)
def test_long_listing_is_complete(big, list_names, expected):
    fs, folder = big()
    for _ in range(2):
        expect_names(folder.names(list_names(fs)), expected)


@FSY_35
def test_du_counts_every_page(big):
    fs, _ = big()
    expect_equal(fs.du("big"), sum(map(len, FILES.values())))


@FSY_35
@cases("listed", {"cold": False, "listed": True})
def test_last_entries_are_found(big, listed):
    fs, _ = big()
    if listed:
        fs.ls("big")
    expect_equal(fs.info("big/1023")["size"], len(FILES["big/1023"]))
    expect_equal(fs.info("big/1024")["type"], "directory")


@FSY_35
def test_recursive_rm_takes_every_page(fs, folder):
    folder.require_writing()
    fill(folder)
    fs.rm("big", recursive=True)
    folder.expect(UNRELATED)
