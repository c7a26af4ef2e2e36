"""Any filesystem: the steps are the methods that fsspec builds its larger calls on."""

import errno
import os
import re
from contextlib import ExitStack

from tensorproof import Clause, Severity, Unsupported
from tensorproof.checks import Action, Effect, Harm, blame, expect_equal
from tensorproof_suite.filesystem._support.capabilities import TXN
from tensorproof_suite.filesystem._support.data import cases, labelled
from tensorproof_suite.filesystem._support.whole_files import pick, write
from tensorproof_suite.filesystem.steps._calls import BLOCK, CALLS, DIRECTORIES, LARGE, LOCAL, UPLOADS
from tensorproof_suite.filesystem.steps._methods import Steps, intercepting
from tensorproof_suite.filesystem.steps._trials import Finding, Trials, wrong_error

PER_FILE = ["cp_file", "mv_file", "rm_file", "get_file", "put_file", "pipe_file"]
OF_A_WRITER = ["_initiate_upload", "_upload_chunk", "commit"]


def fail_each_step(trials, run, codes, afterwards=lambda trial: ()):
    """`run(trial, steps)` makes the call, and tells `steps` of each step. `codes` are those of the errors."""

    def attempt(steps):
        trial = trials.new()
        trial.folder.create(trial.given)
        run(trial, steps)
        return trial

    first = attempt(rehearsal := Steps())
    if not rehearsal.taken:
        raise Unsupported("the call does not go through the methods that fsspec names for its steps")
    trials.rehearsed(first, first.folder.files)
    for step in sorted(rehearsal.taken):
        for code in codes:
            error = OSError(code, f"{os.strerror(code)} (injected)", step.name)
            trial = attempt(steps := Steps(step, error))
            # A file that is not there needs no removing.
            may_skip = code == errno.ENOENT and (trial.call.finds or step.method == "rm_file")
            skipped = {**trial.call.after, **trial.call.before}.get(step.name) if may_skip else None
            found = [*trial.findings(trial.folder.files(), skipped), *afterwards(trial)]
            if trial.error and not steps.caused(trial.error):
                found.append(wrong_error(trial.error))
            trials.add(f"{step} raises {type(error).__name__}", *found)
    trials.conclude()


def through(methods, names):
    """The steps are the calls of these methods, or of their coroutines, that are about one of these names."""

    def run(trial, steps):
        def note(method, path):
            for name in names:
                if path.rstrip("/").endswith(f"/{trial.name}/{name.removeprefix(LOCAL)}"):
                    steps.take(method.removeprefix("_"), name)

        with intercepting(trial.folder.fs, [*methods, *(f"_{each}" for each in methods)], note):
            trial.run()

    return run


FSY_50 = Clause(
    "FSY-50",
    """If the step for any one file of `mv`, `copy`, `rm`, `get`, `put` or `pipe` fails, no file is lost or
    damaged, and the call raises that step's error or else does all of its work. A file that is reported
    missing may be left out of a removal, or of a recursive call without `on_error="raise"`.""",
)


@FSY_50
@cases("call", {name: call for name, call in CALLS.items() if name != "commit"})
def test_step_for_one_file_fails(folder, local, call):
    run = through(PER_FILE, {*call.before, *call.after})
    fail_each_step(Trials(call, folder, local), run, [errno.ENOENT, errno.EACCES])


FSY_51 = Clause(
    "FSY-51",
    """If a directory cannot be listed during a recursive `mv`, `copy`, `rm` or `get`, it is not taken for an
    empty one. No file is lost, and the call raises that error or else does all of its work.""",
)


@FSY_51
@cases("call", pick(CALLS, "mv_tree copy_tree rm_tree get_tree"))
def test_listing_fails(folder, local, call):
    fail_each_step(Trials(call, folder, local), through(["ls"], DIRECTORIES), [errno.EACCES])


FSY_52a = Clause(
    "FSY-52a",
    """If a writer fails to begin its upload, to send a block or to commit, then `write` or `close` raises
    that error, or else the file is stored whole. The file is never a part of the new one.""",
)


@FSY_52a
def test_step_of_an_upload_fails(folder, local):
    def run(trial, steps):
        def upload(fs, _):
            file = fs.open("x", "wb", block_size=BLOCK)
            with intercepting(file.raw, OF_A_WRITER, lambda method, _: steps.take(method, "x")), file:
                file.write(LARGE)

        trial.run(upload)

    fail_each_step(Trials(UPLOADS["open"], folder, local), run, [errno.EIO])


FSY_52b = Clause(
    "FSY-52b",
    """If any one file of a transaction fails to commit, the transaction raises that error. Each file is as
    it was or as it was to be, and the filesystem publishes later writes as usual.""",
    needs=[TXN],
)


@FSY_52b
def test_commit_of_one_file_fails(folder, local):
    call = CALLS["commit"]

    def run(trial, steps):
        def commit(fs, _):
            with ExitStack() as stack, fs.raw.transaction:
                for name, data in call.after.items():
                    write(fs, name, data)
                for name, file in zip(call.after, list(fs.raw.transaction.files), strict=False):
                    stack.enter_context(intercepting(file, ["commit"], lambda m, _, n=name: steps.take(m, n)))

        trial.run(commit)

    def later_write(trial):
        trial.folder.create({"later": b"later"})
        blame(Action("transaction", "the end of a transaction"))
        if not trial.folder.files(only={"later"}):
            effect = Effect(Harm.LOST_DATA, "swallows later writes")
            yield Finding(Severity.CRITICAL, effect, "a later write to be published", "no 'later'")
        trial.folder.leave_transaction()

    fail_each_step(Trials(call, folder, local), run, [errno.EIO], later_write)


FSY_59 = Clause(
    "FSY-59",
    """If a file is removed while `ls`, `find` or `glob` describes the entries of its directory, the call goes
    on, and gives the others.""",
)


@FSY_59
@cases("method, name", {"ls": ("ls", "d"), "find": ("find", "d"), "glob": ("glob", "d/*")})
def test_entry_vanishes(fs, folder, method, name):
    folder.require_writing()
    folder.create(files := labelled("d/a", "d/b", "d/c"))
    gone = []

    def remove_it_first(_, described):
        # An entry may be named by its path, or be an `os.DirEntry`.
        if not gone and (entry := re.search(r"[/']([abc])('>)?$", described)):
            gone.append(f"d/{entry[1]}")
            folder.remove(gone[0])

    with intercepting(folder.fs, ["info"], remove_it_first):
        found = getattr(fs, method)(name, detail=True)
    if not gone:
        raise Unsupported("the call does not ask `info` about each entry")
    names = folder.names([each["name"] for each in found] if method == "ls" else found)
    expect_equal([each for each in names if each not in gone], sorted(files.keys() - gone))
