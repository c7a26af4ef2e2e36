"""The coroutines behind the ordinary calls, one at a time and many at once."""

from tensorproof import Clause, Severity, Unsupported
from tensorproof.checks import expect, expect_equal, note_circumstance
from tensorproof_suite.filesystem._support.capabilities import COROUTINES
from tensorproof_suite.filesystem._support.data import DIGITS, KIB, TREE, cases, deferring, payload, without
from tensorproof_suite.filesystem.coroutines._awaiting import awaited, together

MANY = 24

ASY_01 = Clause(
    "ASY-01",
    """A coroutine that reads or lists, such as `_cat_file` or `_find`, gives what the synchronous call of the
    same name gives, or raises the same class of error.""",
    needs=[COROUTINES],
)


def outcome(call):
    """Without what two sound answers may differ in: order, and the fields that a store adds."""

    def plain(answer):
        if isinstance(answer, dict) and "type" in answer:
            return answer["name"], answer["type"], answer["size"]
        return answer

    try:
        answer = call()
    except (AssertionError, NotImplementedError, Unsupported):
        raise
    except Exception as error:
        return f"raises {type(error).__name__}"
    if isinstance(answer, list) and all(isinstance(each, str | dict) for each in answer):
        return sorted(map(plain, answer))
    return plain(answer)


@ASY_01
@cases(
    "method, arguments, options",
    {
        "cat_file": ("cat_file", ["f"], {}),
        "cat_file_range": ("cat_file", ["f"], {"start": 2, "end": 5}),
        "cat_file_missing": ("cat_file", ["n"], {}),
        "cat_list": ("cat", [["f", "d/g"]], {}),
        "cat_ranges": ("cat_ranges", [["f2", "f"], [0, 3], [2, 7]], {}),
        "info": ("info", ["f"], {}),
        "info_missing": ("info", ["n"], {}),
        "sizes": ("sizes", [["f2", "f"]], {}),
        "exists": ("exists", ["d"], {}),
        "exists_missing": ("exists", ["n"], {}),
        "isfile": ("isfile", ["d"], {}),
        "isdir": ("isdir", ["d"], {}),
        "ls": ("ls", [""], {"detail": False}),
        "ls_detail": ("ls", ["d"], {"detail": True}),
        "find": ("find", ["d"], {}),
        "glob": ("glob", ["*/g"], {}),
        "du": ("du", ["d"], {}),
    },
)
def test_coroutine_agrees_with_the_call(fs, folder, method, arguments, options):
    folder.create(TREE)
    if fs.raw.asynchronous:
        raise Unsupported("built with asynchronous=True, the subject has no synchronous calls")
    expected = outcome(lambda: getattr(fs, method)(*arguments, **options))
    fs.raw.invalidate_cache()
    got = outcome(lambda: awaited(fs, getattr(fs, f"_{method}")(*arguments, **options)))
    expect_equal(got, expected, severity=Severity.MAJOR if isinstance(got, str) else None)


ASY_02 = Clause(
    "ASY-02",
    """A coroutine that writes, copies, removes or downloads has done so when it returns, as the synchronous
    call would have. The next listing shows it.""",
    needs=[COROUTINES],
)


@ASY_02
@cases(
    "change, files",
    {
        "pipe_file": (lambda fs, _: fs._pipe_file("n", b"new"), {**TREE, "n": b"new"}),
        "pipe": (lambda fs, _: fs._pipe({"n": b"new", "f": b"next"}), {**TREE, "n": b"new", "f": b"next"}),
        "put_file": (lambda fs, local: fs._put_file(local("upload"), "n"), {**TREE, "n": b"new"}),
        "put": (lambda fs, local: fs._put(local("upload"), "n"), {**TREE, "n": b"new"}),
        "cp_file": (lambda fs, _: fs._cp_file("f", "n"), {**TREE, "n": DIGITS}),
        "copy": (lambda fs, _: fs._copy("f", "n"), {**TREE, "n": DIGITS}),
        "rm_file": (lambda fs, _: fs._rm_file("f"), without(TREE, "f")),
        "rm": (lambda fs, _: fs._rm(["f", "n2"]), without(TREE, "f", "n2")),
    },
)
def test_coroutine_changes_the_files(fs, folder, local, change, files):
    folder.create(TREE)
    local.create({"upload": b"new"})
    fs.ls("")
    with folder.ending_as(files):
        awaited(fs, change(fs, local))
        with deferring():
            listed = folder.names(awaited(fs, fs._ls("", detail=False)))
            expect_equal(listed, sorted({name.partition("/")[0] for name in files}))


@ASY_02
@cases("method", {"get_file": "_get_file", "get": "_get"})
def test_coroutine_downloads(fs, folder, local, method):
    folder.create(TREE)
    awaited(fs, getattr(fs, method)("f", local("n")))
    local.expect({"n": DIGITS})


ASY_03a = Clause(
    "ASY-03a",
    "Many reads that run at once each get their own bytes. One that fails does not disturb the others.",
    needs=[COROUTINES],
)


def raise_first_error(results):
    for each in results:
        if isinstance(each, Exception):
            raise each


def expect_own_bytes(results, expected):
    wrong = sum(
        not isinstance(got, Exception) and got != data for got, data in zip(results, expected, strict=True)
    )
    expect(
        not wrong, expected="the right bytes for every call", got=f"{wrong} wrong", severity=Severity.CRITICAL
    )
    raise_first_error(results)


@ASY_03a
def test_many_files_are_read_at_once(fs, folder):
    files = {str(index): payload(KIB + index) for index in range(MANY)}
    folder.create(files)
    note_circumstance("with many calls at once")
    missing, *results = awaited(fs, together(*(fs._cat_file(name) for name in ["n", *files])))
    expect_own_bytes(results, files.values())
    expect(isinstance(missing, Exception), expected="an error for the missing file", got=missing)


@ASY_03a
def test_many_ranges_are_read_at_once(fs, folder):
    data = payload(256 * KIB)
    folder.create({"f": data})
    spans = [(index * 9_001, index * 9_001 + 20_000) for index in range(MANY)]
    note_circumstance("with many calls at once")
    results = awaited(fs, together(*(fs._cat_file("f", start=start, end=end) for start, end in spans)))
    expect_own_bytes(results, [data[start:end] for start, end in spans])


ASY_03b = Clause(
    "ASY-03b", "Many writes that run at once, each to its own file, are all kept.", needs=[COROUTINES]
)


@ASY_03b
def test_many_files_are_written_at_once(fs, folder):
    files = {str(index): payload(KIB + index) for index in range(MANY)}
    folder.create()
    note_circumstance("with many calls at once")
    raise_first_error(awaited(fs, together(*(fs._pipe_file(name, data) for name, data in files.items()))))
    folder.expect(files)
