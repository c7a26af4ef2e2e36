"""What is seen after a change, when the old state may have been cached."""

from contextlib import suppress

from tensorproof import Clause, Severity, Unsupported
from tensorproof.checks import Mismatch, expect_equal, expect_raises
from tensorproof.evidence import Answer
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.filesystem._support.capabilities import OTHER_CLIENT, PICKLE
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.data import (
    DIGITS,
    KIB,
    attempt,
    cases,
    deferring,
    payload,
    without,
)
from tensorproof_suite.filesystem._support.whole_files import READERS, WRITERS, pick, read, write

BEFORE = {"f": DIGITS, "d/g": b"in d", "d/h": b"in d too"}


def write_deep(fs, _):
    with suppress(NotImplementedError):
        fs.mkdir("d/e/k", create_parents=True)
    write(fs, "d/e/k/n", b"new")


def writing(route, name, data):
    return lambda fs, local: WRITERS[route](fs, name, data, local), {**BEFORE, name: data}


CHANGES = {
    **{f"create_by_{route}": writing(route, "d/n", b"new") for route in ("open", "pipe_file", "put_file")},
    **{f"grow_by_{route}": writing(route, "d/g", DIGITS) for route in ("open", "pipe_file", "put_file")},
    "same_size": writing("open", "d/g", b"IN D"),
    "shrink": writing("open", "d/g", b"g"),
    "create_deep": (write_deep, {**BEFORE, "d/e/k/n": b"new"}),
    "touch": (lambda fs, _: fs.touch("d/g"), {**BEFORE, "d/g": b""}),
    "rm_file": (lambda fs, _: fs.rm_file("d/g"), without(BEFORE, "d/g")),
    "rm": (lambda fs, _: fs.rm("d/g"), without(BEFORE, "d/g")),
    "rm_tree": (lambda fs, _: fs.rm("d", recursive=True), {"f": DIGITS}),
    "copy_to_new": (lambda fs, _: fs.copy("f", "d/n"), {**BEFORE, "d/n": DIGITS}),
    "copy_over": (lambda fs, _: fs.copy("f", "d/g"), {**BEFORE, "d/g": DIGITS}),
    "mv_to_new": (lambda fs, _: fs.mv("f", "d/n"), {**without(BEFORE, "f"), "d/n": DIGITS}),
    "mv_over": (lambda fs, _: fs.mv("f", "d/g"), {**without(BEFORE, "f"), "d/g": DIGITS}),
    "mv_tree": (
        lambda fs, _: fs.mv("d", "n", recursive=True),
        {"f": DIGITS, "n/g": b"in d", "n/h": b"in d too"},
    ),
}


def listed_sizes(fs, folder, directory=""):
    sizes = {}
    for entry in fs.ls(directory, detail=True):
        name = folder.relative(entry["name"])
        if entry["type"] == "file":
            sizes[name] = entry["size"]
        elif name != directory:
            sizes.update(listed_sizes(fs, folder, name))
    return sizes


def expect_seen(fs, folder, files):
    """With whatever it has cached, `fs` reports these files and none that have gone."""
    # Some readers wait for ever for the rest of a file that they believe to be longer.
    readable = [name for name, data in files.items() if len(data) >= len(BEFORE.get(name, b""))]
    with deferring():
        for name in sorted({*BEFORE, *files}):
            expect_equal(fs.exists(name), name in files)
        for name, data in files.items():
            expect_equal(fs.size(name), len(data))
            expect_equal(fs.info(name)["size"], len(data))
        expect_equal(listed_sizes(fs, folder), {name: len(data) for name, data in files.items()})
        readable = list(files)
    for name in readable:
        expect_equal(read(fs, name), files[name])
        expect_equal(fs.cat_file(name), files[name])
    for name in sorted(BEFORE.keys() - files.keys()):
        with expect_raises(Exception, if_accepted=Severity.CRITICAL):
            fs.cat_file(name)
    expect_equal(folder.names(fs.find("")), sorted(files))


def look_around(fs, folder):
    """Give every cache something to hold: listings, descriptions, absences and bytes."""
    listed_sizes(fs, folder)
    for name in ("n", "d/n", "d/e/k/n"):
        fs.exists(name)
    for name in BEFORE:
        for method in (fs.exists, fs.info, fs.size, fs.cat_file):
            method(name)
        read(fs, name)


STA_12 = Clause(
    "STA-12",
    """A change made through a filesystem shows at once in its `exists`, `info`, `size`, `ls`, `find` and
    reads, whatever it had listed, described or read before, and however the path was spelt.""",
)


@STA_12
@cases("look", {"after_ls": look_around, "after_find": lambda fs, _: fs.find("")})
@cases("change, files", CHANGES)
def test_own_change_shows_at_once(fs, folder, local, change, files, look):
    folder.create(BEFORE)
    look(fs, folder)
    change(fs, local)
    expect_seen(fs, folder, files)


@STA_12
@cases(
    "change, files",
    pick(CHANGES, "create_by_open grow_by_pipe_file grow_by_put_file rm_file copy_over mv_to_new"),
)
def test_own_change_by_url_shows_at_once(fs, folder, local, change, files):
    folder.create(BEFORE)
    look_around(fs, folder)
    change(fs.with_protocol(), local)
    expect_seen(fs, folder, files)


@STA_12
def test_listing_while_writing_does_not_hide_the_file(fs, folder):
    folder.create(BEFORE)
    with fs.open("d/n", "wb") as file:
        file.write(b"new")
        listed_sizes(fs, folder)
    expect_seen(fs, folder, {**BEFORE, "d/n": b"new"})


OUTSIDE_CHANGES = cases("change, files", pick(CHANGES, "create_by_open grow_by_open same_size rm_file"))


def change_outside(fs, other, folder, local, change):
    folder.create(BEFORE)
    look_around(fs, folder)
    other.raw.invalidate_cache()
    change(other, local)


STA_11a = Clause(
    "STA-11a",
    """Another client's change shows after `invalidate_cache`, given no path or the directory in which the
    change was made.""",
    needs=[OTHER_CLIENT],
)


@STA_11a
@cases("args", {"everything": (), "directory": ("d",), "trailing_slash": ("d/",)})
@OUTSIDE_CHANGES
def test_invalidation_shows_an_outside_change(fs, other, folder, local, change, files, args):
    change_outside(fs, other, folder, local, change)
    fs.invalidate_cache(*args)
    expect_seen(fs, folder, files)


STA_11b = Clause(
    "STA-11b",
    "`invalidate_cache(path)` reaches the directories below `path`: another client's change there shows too.",
    needs=[OTHER_CLIENT],
)


@STA_11b
@cases("change, files", pick(CHANGES, "create_by_open grow_by_open rm_file"))
def test_invalidation_reaches_down(fs, other, folder, local, change, files):
    change_outside(fs, other, folder, local, change)
    fs.invalidate_cache("")
    expect_seen(fs, folder, files)


def rebuilt(folder, label, **option):
    options = {**folder.fs.storage_options, **option, "skip_instance_cache": True}
    try:
        return Client(type(folder.fs)(*folder.fs.storage_args, **options), folder.path, label)
    except TypeError as error:
        raise Unsupported(f"{', '.join(option)}: {error}") from error


STA_09 = Clause(
    "STA-09",
    "Built with `use_listings_cache=False`, a filesystem lists another client's change at once.",
    needs=[OTHER_CLIENT, PICKLE],
)


@STA_09
@cases("change, files", pick(CHANGES, "create_by_open grow_by_open rm_file"))
def test_listings_cache_can_be_turned_off(other, folder, local, change, files):
    uncached = rebuilt(folder, "uncached", use_listings_cache=False)
    change_outside(uncached, other, folder, local, change)
    expect_equal(listed_sizes(uncached, folder), {name: len(data) for name, data in files.items()})


STA_14 = Clause(
    "STA-14",
    "Built with `listings_expiry_time=0.05`, a filesystem lists another client's new file within a second.",
    needs=[OTHER_CLIENT, PICKLE],
)


@STA_14
def test_listings_expire(other, folder):
    folder.create({"f": DIGITS})
    expiring = rebuilt(folder, "expiring", listings_expiry_time=0.05)
    expiring.ls("")
    write(other, "n", b"new")
    wait_until(lambda: len(expiring.raw.ls(folder.path)) > 1, 1.0)
    expect_equal(folder.names(expiring.ls("", detail=False)), ["f", "n"])


# Only growth is tried. When a file shrinks under them, some readers wait for ever.
GROWTH = cases("old, new", {"small": (b"old", DIGITS), "large": (payload(100), payload(300 * KIB))})


def expect_one_version(read_all, old, new):
    results = []
    if attempt(lambda: results.append(read_all()), OSError):
        return
    if (data := results[0]) not in (old, new):
        what = "the new content cut short" if new.startswith(data) else "neither version"
        raise Mismatch(
            expected="the whole old or new content, or OSError",
            got=f"{what} ({len(data):,} bytes)",
            severity=Severity.CRITICAL,
            evidence=[Answer(data, [old, new])],
        )


STA_13 = Clause(
    "STA-13",
    """A stale listing never corrupts a read. If another client has replaced a listed file by a longer one,
    reading it gives the whole of one version or raises OSError.""",
    needs=[OTHER_CLIENT],
)


@STA_13
@cases("reader", pick(READERS, "open cat_file get_file"))
def test_stale_size_does_not_cut_a_read(fs, other, folder, local, reader):
    folder.create({"f": b"old"})
    fs.ls("")
    write(other, "f", DIGITS)
    expect_one_version(lambda: reader(fs, "f", 10, local), b"old", DIGITS)


FSY_38 = Clause(
    "FSY-38",
    """If a file is replaced by a longer one between `open` and the first `read()`, that read gives the whole
    of one version or raises OSError. The second client replaces it, if the subject has one.""",
)


@FSY_38
@GROWTH
def test_growth_after_open_does_not_cut_a_read(fs, other, folder, old, new):
    folder.create({"f": old})
    with fs.open("f", "rb") as file:
        write(other, "f", new)
        expect_one_version(file.read, old, new)


FSY_39 = Clause(
    "FSY-39",
    """Whatever became of a reader whose file was replaced under it, opening the file again on the same
    filesystem reads the new content.""",
)


@FSY_39
@GROWTH
def test_reopening_recovers_from_a_change(fs, other, folder, old, new):
    folder.create({"f": old})
    file = fs.open("f", "rb")
    write(other, "f", new)
    attempt(file.read, Exception)
    attempt(file.close, Exception)
    data = read(fs, "f")
    # A cache may be designed to keep a whole version until it is told of another client's change.
    is_cached = data == old and other.raw is not fs.raw
    expect_equal(data, new, severity=Severity.MINOR if is_cached else Severity.CRITICAL)
