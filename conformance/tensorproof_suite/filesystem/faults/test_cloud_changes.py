"""Writes, moves and removals that are refused, or carried out and then answered with an error."""

from tensorproof import Clause, Severity, Unsupported
from tensorproof.checks import Mismatch, expect, expect_equal, expect_raises, show_error
from tensorproof.gcs import AppliedThenFailed, Disconnect, Status
from tensorproof_suite.filesystem._support.capabilities import FAULTS, SERVER
from tensorproof_suite.filesystem._support.data import DIGITS, attempt, cases
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.whole_files import WRITERS, pick, read, write
from tensorproof_suite.filesystem.faults._answers import expect_bytes, expect_not_missing, outcome

NEW = b"new content"
THEIRS = b"another client's"
KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"


def lose_the_answer(cloud, name, *operations):
    """Whichever of these the subject uses, its first is carried out and answered 503."""
    for operation in operations:
        cloud.inject(AppliedThenFailed(503), name, operation=operation, times=1)


def lose_the_answer_to_an_upload(cloud, name):
    lose_the_answer(cloud, name, "upload", "upload_chunk")


CLD_14a = Clause(
    "CLD-14a",
    """A write that the server carries out but answers with 503 may succeed or raise. The object is then the
    whole of the new version, or of the old one if the write raised, and the same filesystem reads what the
    server holds.""",
    needs=[FAULTS],
)


@CLD_14a
@cases("writer", pick(WRITERS, "open pipe_file"))
def test_write_with_a_lost_answer_is_whole(fs, cloud, local, writer):
    cloud.plant("f", DIGITS)
    lose_the_answer_to_an_upload(cloud, "f")
    got = cloud.run(lambda: outcome(lambda: writer(fs, "f", NEW, local)))
    stored = cloud.files()
    if not (isinstance(got, Exception) and stored == {"f": DIGITS}):
        expect_tree(stored, {"f": NEW})
    expect_bytes(cloud.run(lambda: read(fs, "f")), stored["f"])


CLD_14b = Clause(
    "CLD-14b",
    """An exclusive write that the server carries out but answers with 503 does not raise FileExistsError: the
    object that a retry finds is the writer's own. If it succeeds, the object holds what was written.""",
    needs=[FAULTS],
)


@CLD_14b
@cases(
    "create",
    {
        "open": lambda fs: write(fs, "n", NEW, "xb"),
        "pipe_file": lambda fs: fs.pipe_file("n", NEW, mode="create"),
    },
)
def test_creator_does_not_collide_with_itself(fs, cloud, create):
    cloud.plant("f", DIGITS)
    lose_the_answer_to_an_upload(cloud, "n")
    got = cloud.run(lambda: outcome(lambda: create(fs)))
    if isinstance(got, FileExistsError):
        raise Mismatch(
            expected="success, or another error", got="FileExistsError", severity=Severity.MINOR
        ) from got
    if not isinstance(got, Exception):
        expect_tree(cloud.files(), {"f": DIGITS, "n": NEW})


CLD_14c = Clause(
    "CLD-14c",
    """A removal or a move that the server carries out but answers with 503 does not raise FileNotFoundError:
    the object that a retry misses was there. A move never loses the object.""",
    needs=[FAULTS],
)


@CLD_14c
def test_removal_does_not_miss_its_own_work(fs, cloud):
    cloud.plant("f", DIGITS)
    lose_the_answer(cloud, "f", "delete")
    got = cloud.run(lambda: outcome(lambda: fs.rm_file("f") and None))
    expect_not_missing(got)
    if not isinstance(got, Exception):
        expect_tree(cloud.files(), {})


@CLD_14c
def test_move_does_not_miss_its_own_work(fs, cloud):
    cloud.plant("f", DIGITS)
    lose_the_answer(cloud, "f", "move", "delete")
    got = cloud.run(lambda: outcome(lambda: fs.mv("f", "n") and None))
    stored = cloud.files()
    if not (isinstance(got, Exception) and stored.get("f") == DIGITS):
        expect_tree(stored, {"n": DIGITS})
    expect_not_missing(got)


CLD_15 = Clause(
    "CLD-15",
    """A write whose upload is answered 403 raises, at `close` at the latest, and the same filesystem goes on
    reading the old version: nothing that was refused is served from a cache.""",
    needs=[FAULTS],
)


@CLD_15
@cases("writer", pick(WRITERS, "open pipe_file put_file"))
def test_refused_write_changes_nothing(fs, cloud, local, writer):
    cloud.plant("f", DIGITS)
    cloud.run(lambda: read(fs, "f"))
    for operation in ("upload", "upload_start"):
        cloud.inject(Status(403), "f", operation=operation)
    got = cloud.run(lambda: outcome(lambda: writer(fs, "f", NEW, local)))
    expect(isinstance(got, Exception), expected="an error", got="success", severity=Severity.CRITICAL)
    cloud.clear_faults()
    expect_tree({"f": cloud.run(lambda: read(fs, "f"))}, {"f": DIGITS})


CLD_14d = Clause(
    "CLD-14d",
    """A change takes effect once at most. If a write, a copy, a move or a removal is carried out but answered
    503, and another client writes the object before that answer comes, its write stays. The call may succeed
    or raise.""",
    needs=[FAULTS],
)


@CLD_14d
@cases(
    "change, struck, operations, replaced",
    {
        "write": (lambda fs: write(fs, "f", NEW), "f", ["upload", "upload_chunk"], "f"),
        "pipe_file": (lambda fs: fs.pipe_file("f", NEW), "f", ["upload", "upload_chunk"], "f"),
        "rm_file": (lambda fs: fs.rm_file("f"), "f", ["delete"], "f"),
        "copy": (lambda fs: fs.cp_file("f", "n"), None, ["copy", "rewrite", "upload", "upload_chunk"], "n"),
        "mv": (lambda fs: fs.mv("f", "n"), None, ["move", "delete"], "f"),
    },
)
def test_retry_spares_a_later_write(fs, cloud, change, struck, operations, replaced):
    cloud.plant("f", DIGITS)
    held = AppliedThenFailed(503, hold=True)
    rules = [cloud.inject(held, struck, operation=operation, times=1) for operation in operations]
    call = cloud.start(lambda: outcome(lambda: change(fs)))
    cloud.wait_until(lambda: call.done or any(rule.arrived.is_set() for rule in rules))
    cloud.put(replaced, THEIRS)
    cloud.clear_faults()
    cloud.finish(call)
    expect_tree({name: data for name, data in cloud.files().items() if name == replaced}, {replaced: THEIRS})


CLD_27 = Clause(
    "CLD-27",
    """A client that may create objects, but neither describe nor list them, can `put` a file to a new name
    and write one in mode "xb".""",
    needs=[FAULTS],
)


@CLD_27
@cases("writer", {**pick(WRITERS, "put"), "exclusive": lambda fs, name, data, _: write(fs, name, data, "xb")})
def test_writer_needs_no_right_to_look(fs, cloud, local, writer):
    for operation in ("stat", "list", "read"):
        cloud.inject(Status(403), operation=operation)
    cloud.run(lambda: writer(fs, "n", NEW, local))
    expect_tree(cloud.files(), {"n": NEW})


CLD_28 = Clause(
    "CLD-28", "An object that is moved within its bucket keeps its Cloud KMS encryption key.", needs=[SERVER]
)


@CLD_28
def test_move_keeps_the_key(fs, cloud):
    cloud.plant("f", DIGITS, kms_key_name=KEY)
    fs.mv("f", "n")
    expect_equal(cloud.key("n"), KEY)


CLD_29 = Clause(
    "CLD-29",
    """An upload that the store has lost (410), or that a policy forbids (412), is not reported as a missing
    file or as one that exists. The write succeeds or raises another error.""",
    needs=[SERVER],
)


@CLD_29
@cases("fault", {"410": Status(410), "412": Status(412, reason="orgPolicyConstraintFailed")})
def test_failed_upload_is_not_misreported(fs, cloud, fault):
    for operation in ("upload_chunk", "upload") if fault.code == 412 else ["upload_chunk"]:
        cloud.inject(fault, "n", operation=operation, times=1)
    got = cloud.run(lambda: outcome(lambda: write(fs, "n", NEW)))
    if isinstance(got, FileNotFoundError | FileExistsError):
        raise Mismatch(
            expected="success, or another error", got=type(got).__name__, severity=Severity.MINOR
        ) from got
    if not isinstance(got, Exception):
        expect_tree(cloud.files(), {"n": NEW})


CLD_33 = Clause(
    "CLD-33",
    """If a write's request has no effect, and is answered 503 or not at all, the write may raise and leave
    the old version. If the client sends the request again, the write succeeds, with all its bytes.""",
    needs=[FAULTS],
)


@CLD_33
@cases(
    "writer, fault",
    {
        "pipe_file-disconnect": (WRITERS["pipe_file"], Disconnect()),
        "put_file-503": (WRITERS["put_file"], Status(503)),
    },
)
def test_write_is_sent_again_whole(fs, cloud, local, writer, fault):
    cloud.plant("f", DIGITS)
    cloud.inject(fault, "f", operation="upload", times=1)
    error = cloud.run(lambda: attempt(lambda: writer(fs, "f", NEW, local), Exception))
    expect_tree(cloud.files(), {"f": DIGITS if error else NEW}, before={"f": DIGITS}, safe=[NEW])
    # A request whose body was used up may not even name its object.
    if error and sum(each.operation == "upload" for each in cloud.requests_since_the_fault()) > 1:
        raise Mismatch(expected="the second request to succeed", got=show_error(error))


CLD_34 = Clause(
    "CLD-34", "If `rm_file` tries again after one 503, so does `rm`, of a file or of a tree.", needs=[FAULTS]
)


@CLD_34
def test_every_removal_is_tried_again(fs, cloud):
    for name in ("f", "d/g"):
        cloud.plant(name, DIGITS)
        cloud.inject(Status(503), name, operation="delete", times=1)
    if cloud.run(lambda: attempt(lambda: fs.rm_file("f"), Exception)):
        raise Unsupported("`rm_file` does not try again")
    cloud.run(lambda: fs.rm("d", recursive=True))
    expect_tree(cloud.files(), {})


CLD_35 = Clause(
    "CLD-35",
    """A client that may list a directory, but not its parent, can list, find and read what is in it. Listing
    a missing one beside it raises FileNotFoundError.""",
    needs=[FAULTS],
)


@CLD_35
def test_parent_need_not_be_listed(fs, folder, cloud):
    cloud.plant("p/d/f", DIGITS)
    cloud.inject(Status(403), "p/", operation="list")
    expect_equal(folder.names(cloud.run(lambda: fs.ls("p/d", detail=False))), ["p/d/f"])
    expect_equal(folder.names(cloud.run(lambda: fs.find("p/d"))), ["p/d/f"])
    expect_bytes(cloud.run(lambda: read(fs, "p/d/f")), DIGITS)
    with expect_raises(FileNotFoundError):
        cloud.run(lambda: fs.ls("p/n"))
