"""What `get` and `put` tell a callback, from which a progress bar is drawn."""

from tensorproof import Clause, Unsupported
from tensorproof.checks import Effect, Harm, Mismatch
from tensorproof_suite.filesystem._support.capabilities import PROGRESS
from tensorproof_suite.filesystem._support.data import KIB, MIB, attempt, cases, labelled, payload
from tensorproof_suite.filesystem._support.progress import Progress


def expect_complete(progress, totals, unit):
    """It has come to one of `totals`, which is also its size if it was given one, and was never beyond."""
    value, most = progress.value, max(progress.values, default=0)
    if value not in totals or most > value or progress.size not in (None, value):
        got = f"{value:,} of {progress.size}" + f", after {most:,}" * (most > value)
        effect = Effect(Harm.WRONG_ANSWER, "reports wrong progress", f"it ends at {got}")
        raise Mismatch(expected=f"progress that ends at {totals[0]:,} {unit}", got=got, effect=effect)


def transfer(fs, folder, local, method, files, source, **options):
    is_download = method.startswith("get")
    folder.create(files if is_download else {})
    local.create({} if is_download else files)

    def call(target, **more):
        paths = (source, local(target)) if is_download else (local(source), target)
        getattr(fs, method)(*paths, **options, **more)

    try:
        call("n", callback=(progress := Progress()))
    except Exception:
        if attempt(lambda: call("m"), Exception):
            raise Unsupported("the call does not work even without a callback") from None
        raise
    return progress


FSS_50a = Clause(
    "FSS-50a",
    """A callback that a recursive `get` or `put` reports to counts the files, with or without the
    directories. It ends at its size, and never goes beyond.""",
)


@FSS_50a
@cases("method", {"get": "get", "put": "put"})
def test_files_are_counted(fs, folder, local, method):
    progress = transfer(fs, folder, local, method, labelled("d/a", "d/b", "d/s/c"), "d", recursive=True)
    if not progress.values:
        raise Unsupported("the call reports nothing to its callback")
    expect_complete(progress, [3, 4, 5], "files")


FSS_50b = Clause(
    "FSS-50b",
    """`get_file` and `put_file` count a file's bytes in their callback, and `get` and `put` in the branch
    that theirs makes for the file. The count ends at the file's size, and never goes beyond.""",
    needs=[PROGRESS],
)


@FSS_50b
@cases("size", {"small": KIB, "5MiB+1": 5 * MIB + 1})
@cases("method", {"get_file": "get_file", "put_file": "put_file"})
def test_bytes_are_counted(fs, folder, local, method, size):
    expect_complete(transfer(fs, folder, local, method, {"f": payload(size)}, "f"), [size], "bytes")


@FSS_50b
@cases("method", {"get": "get", "put": "put"})
def test_bytes_are_counted_in_a_branch(fs, folder, local, method):
    branches = transfer(fs, folder, local, method, {"f": payload(KIB)}, "f").branches
    expect_complete(branches[0] if branches else Progress(), [KIB], "bytes")
