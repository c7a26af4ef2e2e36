"""Listing, walking and matching."""

from tensorproof import Clause
from tensorproof.checks import expect_equal, expect_raises
from tensorproof_suite.filesystem._support.data import DIGITS, cases, labelled

# "d-1", "d.txt" and "d0" sort on either side of "d/", where a listing by prefix can go wrong.
FILES = labelled("a", "d-1", "d.txt", "d0", "d/b", "d/e/c", "d/e/k/deep", "d2/b")


def listed_size(entry, size):
    """What to expect of a file of this size. fsspec lets a listing say that it does not know."""
    return None if entry.get("size", size) is None else size


FSY_24a = Clause(
    "FSY-24a",
    """`ls` of a directory gives each file and directory directly in it once, in any order, with its type and
    a file's size, or None if that is not known. For a missing path it raises FileNotFoundError.""",
    basic=True,
)


@FSY_24a
@cases(
    "name, files, directories",
    {
        "mixed": ("", ["a", "d-1", "d.txt", "d0"], ["d", "d2"]),
        "nested": ("d", ["d/b"], ["d/e"]),
        "one_file": ("d/e/k", ["d/e/k/deep"], []),
    },
)
def test_ls_gives_the_children(fs, folder, name, files, directories):
    folder.create(FILES)
    for _ in range(2):
        expect_equal(folder.names(fs.ls(name, detail=False)), sorted(files + directories))
        listing = fs.ls(name, detail=True)
        by_name = {folder.relative(entry["name"]): entry for entry in listing}
        expected = sorted(
            [(file, "file", listed_size(by_name.get(file, {}), len(FILES[file]))) for file in files]
            + [(each, "directory", None) for each in directories]
        )
        entries = [
            (
                folder.relative(entry["name"]),
                entry["type"],
                entry["size"] if entry["type"] == "file" else None,
            )
            for entry in listing
        ]
        expect_equal(sorted(entries), expected)


@FSY_24a
@cases("name", {"missing": "x", "start_of_a_name": "n", "missing_parent": "x/y"})
def test_ls_of_a_missing_path_fails(fs, folder, name):
    folder.create({"n2/g": DIGITS})
    with expect_raises(FileNotFoundError):
        fs.ls(name)


FSY_24b = Clause("FSY-24b", "`ls` of a file gives that file alone, and does not turn it into a directory.")


@FSY_24b
@cases("listed", {"cold": False, "parent_listed": True})
def test_ls_of_a_file_gives_the_file(fs, folder, listed):
    folder.create({"f": DIGITS, "f2": b"by f"})
    if listed:
        fs.ls("")
    expect_equal(folder.names(fs.ls("f", detail=False)), ["f"])
    entries = [
        (folder.relative(each["name"]), each["type"], each["size"]) for each in fs.ls("f", detail=True)
    ]
    expect_equal(entries, [("f", "file", 10)])
    expect_equal(fs.isdir("f"), False)


FSS_28 = Clause(
    "FSS-28",
    """`find` gives each file below a path once, down to `maxdepth`; a file gives itself and a missing path
    nothing. `withdirs` adds the directories, with or without the path itself, and `detail` gives a dict of
    their descriptions. A `maxdepth` of 0 raises ValueError. Finding changes no later listing.""",
)


@FSS_28
@cases(
    "name, options, expected",
    {
        "everything": ("", {}, sorted(FILES)),
        "subtree": ("d", {}, ["d/b", "d/e/c", "d/e/k/deep"]),
        "file": ("d/b", {}, ["d/b"]),
        "missing": ("x", {}, []),
        "start_of_a_name": ("d/e/k/de", {}, []),
        "maxdepth_1": ("d", {"maxdepth": 1}, ["d/b"]),
        "maxdepth_2": ("d", {"maxdepth": 2}, ["d/b", "d/e/c"]),
        "withdirs": ("d", {"withdirs": True}, ["d/b", "d/e", "d/e/c", "d/e/k", "d/e/k/deep"]),
        "withdirs_maxdepth": ("d", {"withdirs": True, "maxdepth": 1}, ["d/b", "d/e"]),
    },
)
def test_find_gives_the_files_below(fs, folder, name, options, expected):
    folder.create(FILES)
    found = folder.names(fs.find(name, **options))
    expect_equal([each for each in found if not (each == name and "withdirs" in options)], expected)


@FSS_28
@cases("name, expected", {"directory": ("d/e", ["d/e/c", "d/e/k/deep"]), "file": ("d/b", ["d/b"])})
def test_find_gives_details(fs, folder, name, expected):
    folder.create(FILES)
    found = fs.find(name, detail=True)
    got = {folder.relative(path): (info.get("type"), info.get("size")) for path, info in found.items()}
    by_name = {folder.relative(path): info for path, info in found.items()}
    expect_equal(
        got, {each: ("file", listed_size(by_name.get(each, {}), len(FILES[each]))) for each in expected}
    )


@FSS_28
def test_find_refuses_no_depth(fs, folder):
    folder.create({"f": DIGITS})
    with expect_raises(ValueError):
        fs.find("", maxdepth=0)


@FSS_28
@cases("options", {"plain": {}, "maxdepth": {"maxdepth": 1}, "withdirs": {"withdirs": True}})
@cases("name", {"of_directory": "d", "of_file": "d/b"})
def test_find_does_not_change_later_listings(fs, folder, name, options):
    folder.create(FILES)
    fs.find(name, **options)
    expect_equal(folder.names(fs.ls("d/e", detail=False)), ["d/e/c", "d/e/k"])
    expect_equal(folder.names(fs.ls("d", detail=False)), ["d/b", "d/e"])
    expect_equal(folder.names(fs.ls("", detail=False)), ["a", "d", "d-1", "d.txt", "d0", "d2"])


FSS_29 = Clause(
    "FSS-29",
    """`walk`, with or without `detail`, yields each directory with the bare names of its directories and
    files: parents first, or last with `topdown=False`, down to `maxdepth`. It skips a directory that the
    caller takes off the list, and finds nothing for a missing path.""",
)
LEVELS = [("d", ["e"], ["b"]), ("d/e", ["k"], ["c"]), ("d/e/k", [], ["deep"])]


@FSS_29
@cases(
    "name, options, expected",
    {
        "top_down": ("d", {}, LEVELS),
        "bottom_up": ("d", {"topdown": False}, LEVELS[::-1]),
        "maxdepth": ("d", {"maxdepth": 2}, LEVELS[:2]),
        "detail": ("d", {"detail": True}, LEVELS),
    },
)
def test_walk_visits_each_directory(fs, folder, name, options, expected):
    folder.create(FILES)
    steps = [
        (folder.relative(path), sorted(dirs), sorted(files)) for path, dirs, files in fs.walk(name, **options)
    ]
    expect_equal(steps, expected)


@FSS_29
def test_walk_can_be_pruned(fs, folder):
    folder.create(FILES)
    visited = []
    for path, directories, _ in fs.walk(""):
        visited.append(path)
        directories[:] = [name for name in directories if name != "e"]
    expect_equal(folder.names(visited), ["", "d", "d2"])


@FSS_29
def test_walk_of_a_missing_path_finds_nothing(fs, folder):
    folder.create({"n2/g": DIGITS})
    expect_equal([step for step in fs.walk("n") if step[1] or step[2]], [])


FSS_30 = Clause(
    "FSS-30",
    """`du` adds up the sizes of the files at or below a path, down to `maxdepth`. With `total=False` it
    gives each file's size by path.""",
)


@FSS_30
@cases(
    "name, options, counted",
    {
        "everything": ("", {}, list(FILES)),
        "subtree": ("d", {}, ["d/b", "d/e/c", "d/e/k/deep"]),
        "maxdepth": ("d", {"maxdepth": 2}, ["d/b", "d/e/c"]),
        "file": ("d/b", {}, ["d/b"]),
    },
)
def test_du_adds_up_files(fs, folder, name, options, counted):
    folder.create(FILES)
    sizes = {each: len(FILES[each]) for each in counted}
    expect_equal(fs.du(name, **options), sum(sizes.values()))
    expect_equal(
        {folder.relative(path): size for path, size in fs.du(name, total=False, **options).items()}, sizes
    )


FSY_25 = Clause(
    "FSY-25",
    """`glob` gives the files and directories that match: `*` is any characters within one name, `?` is one,
    and `[...]` is one of a set, or not of it after `!`. Other characters stand for themselves, so a plain
    name gives itself if it exists.""",
)
GLOBBED = labelled(
    "a_file", "another_file", "b1.csv", "b2.csv", "b10.csv", "b1xcsv", "d/a.csv", "d2/a.csv", "d2/e/b.csv"
)


@FSY_25
@cases(
    "pattern, expected",
    {
        "prefix": ("a*", ["a_file", "another_file"]),
        "suffix": ("*.csv", ["b1.csv", "b10.csv", "b2.csv"]),
        "middle": ("a*_f*e", ["a_file", "another_file"]),
        "star_for_nothing": ("a_file*", ["a_file"]),
        "one_character": ("b?.csv", ["b1.csv", "b2.csv"]),
        "not_a_slash": ("d?a.csv", []),
        "set": ("b[23].csv", ["b2.csv"]),
        "range": ("b[0-9][0-9].csv", ["b10.csv"]),
        "negated_set": ("b[!1].csv", ["b2.csv"]),
        "no_match": ("x?y*", []),
        "directories": ("d*", ["d", "d2"]),
        "in_a_directory": ("d2/*", ["d2/a.csv", "d2/e"]),
        "in_any_directory": ("*/a.csv", ["d/a.csv", "d2/a.csv"]),
        "two_levels": ("d*/*/*.csv", ["d2/e/b.csv"]),
        "in_a_missing_directory": ("x/*", []),
        "plain_file": ("a_file", ["a_file"]),
        "plain_directory": ("d", ["d"]),
        "plain_missing": ("a", []),
    },
)
def test_glob_matches_names(fs, folder, pattern, expected):
    folder.create(GLOBBED)
    expect_equal(folder.names(fs.glob(pattern)), expected)


FSS_31 = Clause(
    "FSS-31",
    """In `glob`, `**` stands for any number of directories, none included, up to `maxdepth`. A pattern
    ending in a slash matches only directories, and `detail` gives a dict of descriptions. Globbing changes
    no later listing.""",
)


@FSS_31
@cases(
    "pattern, options, expected",
    {
        "any_depth": ("**/b*.csv", {}, ["b1.csv", "b10.csv", "b2.csv", "d2/e/b.csv"]),
        "below_a_directory": ("d2/**/*.csv", {}, ["d2/a.csv", "d2/e/b.csv"]),
        "maxdepth": ("d2/**/*.csv", {"maxdepth": 1}, ["d2/a.csv"]),
        "directories_only": ("*/", {}, ["d", "d2"]),
    },
)
def test_glob_spans_directories(fs, folder, pattern, options, expected):
    folder.create(GLOBBED)
    expect_equal(folder.names(fs.glob(pattern, **options)), expected)


@FSS_31
def test_glob_gives_details(fs, folder):
    folder.create(GLOBBED)
    found = fs.glob("b?.csv", detail=True)
    expect_equal(
        {folder.relative(path): info["size"] for path, info in found.items()}, {"b1.csv": 6, "b2.csv": 6}
    )


@FSS_31
def test_glob_does_not_narrow_later_listings(fs, folder):
    folder.create(labelled("a1", "b1", "ad/g"))
    fs.glob("a*")
    expect_equal(fs.exists("b1"), True)
    expect_equal(folder.names(fs.ls("", detail=False)), ["a1", "ad", "b1"])


FSS_47 = Clause("FSS-47", "The list that `ls` returns is the caller's: emptying it changes no later listing.")


@FSS_47
@cases("detail", {"names": False, "details": True})
def test_listing_belongs_to_the_caller(fs, folder, detail):
    folder.create(labelled("a", "b"))
    for _ in range(2):
        fs.ls("", detail=detail).clear()
    expect_equal(folder.names(fs.ls("", detail=False)), ["a", "b"])


FSS_58 = Clause(
    "FSS-58",
    """`expand_path` gives what a pattern or a list stands for, and with `recursive` all that is below, down
    to `maxdepth`. If that is nothing, it raises FileNotFoundError.""",
)


@FSS_58
@cases(
    "name, options, expected",
    {
        "pattern": ("d/*", {}, ["d/b", "d/e"]),
        "list": (["d0", "d2/*"], {}, ["d0", "d2/b"]),
        "recursive": ("d/e", {"recursive": True}, ["d/e", "d/e/c", "d/e/k", "d/e/k/deep"]),
        "maxdepth": ("d", {"recursive": True, "maxdepth": 1}, ["d", "d/b", "d/e"]),
    },
)
def test_paths_are_expanded(fs, folder, name, options, expected):
    folder.create(FILES)
    expect_equal(sorted(set(folder.names(fs.expand_path(name, **options)))), expected)


@FSS_58
def test_expanding_to_nothing_fails(fs, folder):
    folder.create(FILES)
    with expect_raises(FileNotFoundError):
        fs.expand_path("x*")
