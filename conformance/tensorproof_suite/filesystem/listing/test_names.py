"""Names that are easy to mangle, and other spellings of a path."""

from tensorproof import Clause
from tensorproof.checks import expect_equal, note_call
from tensorproof_suite.filesystem._support.capabilities import (
    CASE_SENSITIVE,
    PLAIN_PATHS,
    UNVERSIONED_PATHS,
)
from tensorproof_suite.filesystem._support.data import DIGITS, TREE, cases, deferring, labelled, without
from tensorproof_suite.filesystem._support.whole_files import READERS, WRITERS, pick, read, write

# Each name, then what it would become if it were escaped, unescaped, trimmed or matched wrongly.
AWKWARD = {
    "space": ("a b", "a+b", "a%20b"),
    "outer_spaces": (" a ", "a"),
    "hash": ("a#b", "a"),
    "leading_hash": ("#b", "b"),
    "question_mark": ("a?b", "a", "axb"),
    "percent": ("100%", "100%25"),
    "percent_20": ("a%20b", "a b", "a%2520b"),
    "percent_2F": ("a%2Fb", "a%2fc", "a"),
    "plus": ("a+b", "a b", "aab"),
    "ampersand": ("a&b=c", "a"),
    "semicolon": ("a;b,c", "a"),
    "colon": ("12:30", "12"),
    "brackets": ("f[1].csv", "f1.csv"),
    "braces": ("{0}{a}", "0a"),
    "star": ("a*", "a", "ab"),
    "quotes": ('it\'s "a"', "it's a"),
    "markup": ("<a>&amp;", "<a>&"),
    "backslash": ("a\\b", "ab"),
    "shell": ("~$(a)!", "a"),
    "accent": ("caf\xe9", "cafe"),
    "cjk": ("\u65e5\u672c\u8a9e", "\u65e5\u672c"),
    "emoji": ("\U0001f600", "\U0001f601"),
    "leading_dot": (".a", "a"),
    "dots": ("..a..", "a"),
    "leading_dash": ("-a", "a"),
    "mixed_case": ("ReadMe.TXT", "ReadMe"),
    "long": ("n" * 200 + "1", "n" * 200 + "2"),
}
WITH_TWINS = {label: (name, twins) for label, (name, *twins) in AWKWARD.items()}
NAMES = cases("name, twins", WITH_TWINS)
PLAIN_NAMES = cases(
    "name, twins", {label: row for label, row in WITH_TWINS.items() if not set(row[0]) & set("*?[")}
)

FSY_30a = Clause(
    "FSY-30a",
    """A file's name is kept exactly, whatever spaces, punctuation, escapes or Unicode it has. `open`,
    `cat_file`, `pipe_file`, `exists`, `info`, `cp_file`, `rm_file`, `get_file` and `put_file` take it
    literally, never as a pattern or a URL, and leave similar names alone. So do `mv` and `glob`, but for `*`,
    `?` and `[`.""",
    needs=[PLAIN_PATHS],
)


def expect_own_name(fs, folder, name, twins):
    folder.create(labelled(*twins))
    with deferring():
        expect_equal(fs.exists(name), False)
    with folder.ending_as({**labelled(*twins), name: b"new"}):
        write(fs, name, DIGITS)
        expect_equal(read(fs, name), DIGITS)
        with deferring():
            expect_equal(fs.info(name)["size"], 10)
        fs.pipe_file(name, b"new")
        expect_equal(fs.cat_file(name), b"new")


@FSY_30a
@NAMES
def test_awkward_name_is_written_and_read(fs, folder, name, twins):
    expect_own_name(fs, folder, name, twins)


@FSY_30a
@NAMES
def test_awkward_name_is_removed(fs, folder, name, twins):
    folder.create(labelled(name, *twins))
    with folder.ending_as(labelled(*twins)):
        fs.rm_file(name)


@FSY_30a
@NAMES
def test_awkward_name_is_copied(fs, folder, name, twins):
    files = labelled(name, *twins)
    folder.create(files, directories=["to"])
    with folder.ending_as({**files, f"to/{name}": files[name]}):
        fs.cp_file(name, f"to/{name}")


@FSY_30a
@PLAIN_NAMES
def test_awkward_name_is_moved(fs, folder, name, twins):
    files = labelled(name, *twins)
    folder.create(files, directories=["to"])
    with folder.ending_as({**labelled(*twins), f"to/{name}": files[name]}):
        fs.mv(name, f"to/{name}")


@FSY_30a
@PLAIN_NAMES
def test_awkward_name_is_globbed(fs, folder, name, twins):
    files = labelled(name, *twins)
    folder.create(files)
    expect_equal(folder.names(fs.glob("*")), sorted(files))
    expect_equal(folder.names(fs.glob(f"{name}*")), sorted(each for each in files if each.startswith(name)))


@FSY_30a
def test_awkward_names_are_uploaded_and_downloaded(fs, folder, local):
    files = labelled(*(name for name, *_ in AWKWARD.values()))
    folder.create()
    for name, data in files.items():
        local.create({"upload": data})
        fs.put_file(local("upload"), name)
    folder.expect(files, safe=files.values())
    for name, data in files.items():
        fs.get_file(name, local("download"))
        expect_equal(local.files().get("download"), data)


FSY_30b = Clause(
    "FSY-30b",
    """A directory's name is kept exactly too. Its parent lists it, and the name that `ls` returns works
    unchanged in `info`, `ls` and `find`.""",
    needs=[PLAIN_PATHS],
)


@FSY_30b
@NAMES
def test_awkward_directory_is_listed(fs, folder, name, twins):
    folder.create(labelled(*(f"{each}/x" for each in (name, *twins))))
    listed = {folder.relative(path): path for path in fs.ls("", detail=False)}
    expect_equal(sorted(listed), sorted([name, *twins]))
    fs.raw.invalidate_cache()
    note_call(f"fs.info(<the name listed for {name!r}>)")
    expect_equal(fs.raw.info(listed[name])["type"], "directory")
    expect_equal(folder.names(fs.ls(name, detail=False)), [f"{name}/x"])
    expect_equal(folder.names(fs.find(name)), [f"{name}/x"])


@FSY_30b
def test_deep_path_is_kept(fs, folder):
    files = labelled("/".join(["level"] * 20))
    folder.create(files)
    expect_equal(folder.names(fs.find("")), list(files))
    folder.expect(files)


FSY_33 = Clause(
    "FSY-33",
    """A recursive `copy`, `mv`, `rm`, `get` or `put` takes the names that it finds in the tree literally,
    even those that look like patterns or escapes.""",
    needs=[PLAIN_PATHS],
)
INSIDE = labelled("f[1].csv", "f1.csv", "a*", "a?b", "a b", "a%20b", "a#b", "caf\xe9", "[x]/y", "p=1 q/z")


def under(directory):
    return {f"{directory}/{name}": data for name, data in INSIDE.items()}


@FSY_33
@cases("method, kept", {"copy": ("copy", under("d")), "mv": ("mv", {})})
def test_awkward_tree_is_transferred(fs, folder, method, kept):
    folder.create(under("d"))
    with folder.ending_as({**kept, **under("n")}):
        getattr(fs, method)("d", "n", recursive=True)


@FSY_33
def test_awkward_tree_is_removed(fs, folder):
    folder.create({**under("d"), "d2/f1.csv": DIGITS})
    with folder.ending_as({"d2/f1.csv": DIGITS}):
        fs.rm("d", recursive=True)


@FSY_33
def test_awkward_tree_is_downloaded(fs, folder, local):
    folder.create(under("d"))
    fs.get("d", local("n"), recursive=True)
    local.expect(under("n"), safe=INSIDE.values())


@FSY_33
def test_awkward_tree_is_uploaded(fs, folder, local):
    folder.create()
    local.create(under("d"))
    with folder.ending_as(under("n"), safe=INSIDE.values()):
        fs.put(local("d"), "n", recursive=True)


FSY_31 = Clause(
    "FSY-31",
    "A name that ends like a version selector, such as `#1` or `?generation=1`, is a name like any other.",
    needs=[UNVERSIONED_PATHS],
)


@FSY_31
@cases("name", {"hash": "a#1", "generation": "a?generation=1", "version_id": "a?versionId=1"})
def test_version_like_name_is_literal(fs, folder, name):
    expect_own_name(fs, folder, name, ["a"])


FSY_32 = Clause(
    "FSY-32",
    "Names that differ only in letter case, or in how an accent is encoded, are different files.",
    needs=[CASE_SENSITIVE],
)


@FSY_32
@cases(
    "name, twin",
    {"case": ("Name", "name"), "accented_case": ("\xc9", "\xe9"), "decomposed": ("e\u0301", "\xe9")},
)
def test_similar_names_are_distinct(fs, folder, name, twin):
    expect_own_name(fs, folder, name, [twin])


FSY_34a = Clause(
    "FSY-34a",
    """A path with the filesystem's protocol in front, as `unstrip_protocol` spells it, means the same as
    without. Paths come back without it.""",
)
FSY_34b = Clause("FSY-34b", "A directory's path means the same with a slash at its end.")

QUERIES = cases(
    "query, expected",
    {
        "exists": (lambda fs, _, name: fs.exists(name), True),
        "isdir": (lambda fs, _, name: fs.isdir(name), True),
        "isfile": (lambda fs, _, name: fs.isfile(name), False),
        "info": (lambda fs, _, name: fs.info(name)["type"], "directory"),
        "ls": (lambda fs, folder, name: folder.names(fs.ls(name, detail=False)), ["d/g"]),
        "find": (lambda fs, folder, name: folder.names(fs.find(name)), ["d/g"]),
        "walk": (
            lambda fs, folder, name: [(folder.relative(at), *rest) for at, *rest in fs.walk(name)],
            [("d", [], ["g"])],
        ),
        "du": (lambda fs, _, name: fs.du(name), len(TREE["d/g"])),
    },
)


@FSY_34a
@QUERIES
def test_directory_is_found_by_url(fs, folder, query, expected):
    folder.create(without(TREE, "f", "f2", "n2"))
    expect_equal(query(fs.with_protocol(), folder, "d"), expected)


@FSY_34a
@cases("reader", pick(READERS, "open cat cat_file cat_ranges get get_file"))
def test_file_is_read_by_url(fs, folder, local, reader):
    folder.create({"f": DIGITS})
    expect_equal(reader(fs.with_protocol(), "f", 10, local), DIGITS)


@FSY_34a
@cases("writer", pick(WRITERS, "open pipe pipe_file put put_file"))
def test_file_is_written_by_url(fs, folder, local, writer):
    folder.create({"f": DIGITS})
    writer(fs.with_protocol(), "f", b"new", local)
    folder.expect({"f": b"new"})


@FSY_34a
@cases(
    "change, expected",
    {
        "copy": (lambda fs: fs.copy("f", "n"), {"f": DIGITS, "n": DIGITS}),
        "mv": (lambda fs: fs.mv("f", "n"), {"n": DIGITS}),
        "rm": (lambda fs: fs.rm("f"), {}),
        "rm_file": (lambda fs: fs.rm_file("f"), {}),
    },
)
def test_file_is_changed_by_url(fs, folder, change, expected):
    folder.create({"f": DIGITS, "f2": b"by f"})
    with folder.ending_as({**expected, "f2": b"by f"}):
        change(fs.with_protocol())


@FSY_34a
def test_pattern_is_matched_by_url(fs, folder):
    folder.create(labelled("f", "f2", "g"))
    expect_equal(folder.names(fs.with_protocol().glob("f*")), ["f", "f2"])


@FSY_34b
@QUERIES
def test_directory_is_found_with_a_slash(fs, folder, query, expected):
    folder.create(without(TREE, "f", "f2", "n2"))
    expect_equal(query(fs, folder, "d/"), expected)
