"""fsspec's signatures and aliases, on which wrappers and libraries rely."""

from contextlib import chdir
from pathlib import PurePosixPath

from tensorproof import Clause, Unsupported
from tensorproof.checks import expect, expect_equal, note_call
from tensorproof_suite.filesystem._support.capabilities import PLAIN_PATHS
from tensorproof_suite.filesystem._support.data import TREE, attempt, cases
from tensorproof_suite.filesystem.calling._pairs import expect_same_answer, expect_same_change


class OnDisk(str):
    """Stands for a path in the case's local folder."""


def call(method, *arguments, **options):
    def form(fs, local):
        given = [local(each) if isinstance(each, OnDisk) else each for each in arguments]
        return getattr(fs, method)(*given, **options)

    return form


def also(method, *arguments, **options):
    """The call without these keywords, and with them."""
    return call(method, *arguments), call(method, *arguments, **options)


def by_position(method, *arguments, **options):
    return call(method, *arguments, **options), call(method, *arguments, *options.values())


def renamed(method, alias, *arguments, **options):
    return call(method, *arguments, **options), call(alias, *arguments, **options)


UP, DOWN = OnDisk("up/load"), OnDisk("down")

FSS_52 = Clause(
    "FSS-52",
    """A method takes the keywords that fsspec names for it. Spelling out their defaults changes nothing, and
    neither does `refresh` in `ls`, `find` or `glob`, or `withdirs=True` in `glob`.""",
)


@FSS_52
@cases(
    "plain, other",
    {
        "cat": also("cat", "f", recursive=False, on_error="raise"),
        "cat_file": also("cat_file", "f", start=None, end=None),
        "cat_ranges": also("cat_ranges", ["f"], [1], [3], max_gap=None, on_error="return"),
        "du": also("du", "d", total=True, maxdepth=None, withdirs=False),
        "expand_path": also("expand_path", "d/*", recursive=False, maxdepth=None),
        "find": also("find", "d", maxdepth=None, withdirs=False, detail=False),
        "find_refresh": also("find", "d", refresh=True),
        "glob": also("glob", "d/*", maxdepth=None, detail=False),
        "glob_refresh": also("glob", "d/*", refresh=True),
        "glob_withdirs": also("glob", "d/*", withdirs=True),
        "ls_refresh": also("ls", "d", refresh=True),
        "ls_no_refresh": also("ls", "d", refresh=False),
        "read_text": also("read_text", "f", encoding=None, errors=None, newline=None),
        "walk": also("walk", "d", maxdepth=None, topdown=True, on_error="omit"),
    },
)
def test_keywords_change_no_answer(fs, folder, local, plain, other):
    expect_same_answer(fs, folder, local, plain, other)


@FSS_52
@cases(
    "plain, other",
    {
        "copy": also("copy", "f", "n", recursive=False, maxdepth=None, on_error=None),
        "get": also("get", "f", DOWN, recursive=False, maxdepth=None),
        "mv": also("mv", "f", "n", recursive=False, maxdepth=None),
        "pipe_file": also("pipe_file", "f", b"new", mode="overwrite"),
        "put": also("put", UP, "f", recursive=False, maxdepth=None),
        "put_file": also("put_file", UP, "f", mode="overwrite"),
        "rm": also("rm", "f", recursive=False, maxdepth=None),
        "touch": also("touch", "f", truncate=True),
    },
)
def test_keywords_change_no_file(folder, local, plain, other):
    expect_same_change(folder, local, plain, other)


FSS_53 = Clause("FSS-53", "A method takes its arguments by position in the order that fsspec gives them.")


@FSS_53
@cases(
    "plain, other",
    {
        "cat_file": by_position("cat_file", "f", start=2, end=5),
        "du": by_position("du", "d", total=False, maxdepth=1),
        "find": by_position("find", "d", maxdepth=1, withdirs=True),
        "glob": by_position("glob", "d/**", maxdepth=1),
        "ls_names": by_position("ls", "d", detail=False),
        "ls_details": by_position("ls", "d", detail=True),
        "read_bytes": by_position("read_bytes", "f", start=2, end=5),
        "walk": by_position("walk", "d", maxdepth=1),
    },
)
def test_positions_give_the_same_answer(fs, folder, local, plain, other):
    expect_same_answer(fs, folder, local, plain, other)


@FSS_53
@cases(
    "plain, other",
    {
        "copy": by_position("copy", "d", "n", recursive=True),
        "get": by_position("get", "d", DOWN, recursive=True),
        "mv": by_position("mv", "d", "n", recursive=True),
        "put": by_position("put", OnDisk("up"), "n", recursive=True),
        "rm": by_position("rm", "d", recursive=True),
    },
)
def test_positions_make_the_same_change(folder, local, plain, other):
    expect_same_change(folder, local, plain, other)


FSS_54 = Clause(
    "FSS-54",
    """An alias, such as `cp` or `stat`, does what its method does. Where `copy`, `get`, `pipe`, `put`
    or `rm` works on one file, so does the method for one file, such as `rm_file`: it is not declined.""",
)


@FSS_54
@cases(
    "plain, other",
    {
        "disk_usage": renamed("du", "disk_usage", "d", total=False),
        "lexists": renamed("exists", "lexists", "f"),
        "lexists_missing": renamed("exists", "lexists", "n"),
        "listdir": renamed("ls", "listdir", "d", detail=False),
        "stat": renamed("info", "stat", "f"),
    },
)
def test_alias_gives_the_same_answer(fs, folder, local, plain, other):
    expect_same_answer(fs, folder, local, plain, other)


@FSS_54
@cases(
    "plain, other",
    {
        "cp": renamed("copy", "cp", "d", "n", recursive=True),
        "cp_file": renamed("copy", "cp_file", "f", "n"),
        "delete": renamed("rm", "delete", "d", recursive=True),
        "download": renamed("get", "download", "d", DOWN, recursive=True),
        "get_file": renamed("get", "get_file", "f", DOWN),
        "makedir": renamed("mkdir", "makedir", "n"),
        "mkdirs": renamed("makedirs", "mkdirs", "d/e", exist_ok=True),
        "move": renamed("mv", "move", "d", "n", recursive=True),
        "pipe_file": renamed("pipe", "pipe_file", "n", b"new"),
        "put_file": renamed("put", "put_file", UP, "n"),
        "rename": renamed("mv", "rename", "f", "n"),
        "rm_file": renamed("rm", "rm_file", "f"),
        "upload": renamed("put", "upload", OnDisk("up"), "n", recursive=True),
    },
)
def test_alias_makes_the_same_change(folder, local, plain, other):
    expect_same_change(folder, local, plain, other)


# No call that changes files is given one: a subject with this very fault would change its whole root.
FSS_56 = Clause("FSS-56", "Given an empty list of paths, `cat_ranges` and `sizes` give an empty list.")


@FSS_56
@cases("form", {"cat_ranges": call("cat_ranges", [], [], []), "sizes": call("sizes", [])})
def test_empty_list_gets_an_empty_answer(fs, folder, local, form):
    folder.create(TREE)
    expect_equal(list(form(fs, local)), [])


FSS_61 = Clause("FSS-61", "A call leaves the lists and dicts that it is given as they were.")


@FSS_61
@cases(
    "method, arguments",
    {
        "cat": ("cat", lambda full: [[full("f2"), full("f")]]),
        "cat_ranges": ("cat_ranges", lambda full: [[full("f2"), full("f")], [1, 0], [3, None]]),
        "copy": ("copy", lambda full: [[full("f2"), full("f")], [full("y"), full("x")]]),
        "pipe": ("pipe", lambda full: [{full("y"): b"1", full("x"): b"2"}]),
        "rm": ("rm", lambda full: [[full("f2"), full("f")]]),
    },
)
def test_arguments_are_left_alone(folder, method, arguments):
    if not method.startswith("cat"):
        folder.require_writing()
    folder.create(TREE)
    given = arguments(folder.full)
    note_call(f"fs.{method}(*{arguments(str)})")
    attempt(lambda: getattr(folder.fs, method)(*given), Exception)
    expect(given == arguments(folder.full), expected="the arguments as they were", got=given)


FSS_62 = Clause(
    "FSS-62",
    "`open`, `exists` and `expand_path` take a `pathlib` path.",
    needs=[PLAIN_PATHS],
    convention=True,
)


@FSS_62
def test_path_can_be_an_object(folder):
    folder.create(TREE)
    path = PurePosixPath(folder.full("f"))
    note_call("fs.open(PurePosixPath('f')).read()")
    with folder.fs.open(path) as file:
        expect_equal(file.read(), TREE["f"])
    note_call("fs.exists(PurePosixPath('f'))")
    expect_equal(folder.fs.exists(path), True)
    note_call("fs.expand_path(PurePosixPath('f'))")
    expect_equal(folder.names(folder.fs.expand_path(path)), ["f"])


FSS_63 = Clause(
    "FSS-63", "The local path of a download or an upload can be a bare name, in the current folder."
)


@FSS_63
@cases("method", {name: name for name in ("get", "get_file", "put", "put_file")})
def test_local_path_can_be_relative(fs, folder, local, method):
    folder.create({"f": b"down"})
    local.create({"up": b"up"})
    with chdir(local.path):
        fs.raw.invalidate_cache()
        if not fs.raw.exists(folder.full("f")):
            raise Unsupported("the subject's own paths depend on the current folder")
        getattr(fs, method)(*(("f", "down") if method.startswith("get") else ("up", "n")))
    if method.startswith("get"):
        local.expect({"down": b"down", "up": b"up"}, safe=[b"down"])
    else:
        folder.expect({"f": b"down", "n": b"up"}, safe=[b"up"])
