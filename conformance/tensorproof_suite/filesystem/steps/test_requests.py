"""A client of the GCS server, or one behind a proxy: the steps are its requests."""

from collections import Counter

from tensorproof import Clause, Severity, Unsupported
from tensorproof.checks import Effect, Harm, note_call, note_circumstance
from tensorproof.gcs import Status
from tensorproof_suite.filesystem._support.capabilities import FAULTS, SERVER
from tensorproof_suite.filesystem._support.data import KIB, MIB, cases, payload
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.whole_files import WRITERS, pick
from tensorproof_suite.filesystem.steps._calls import CALLS, UPLOADS
from tensorproof_suite.filesystem.steps._trials import Finding, Trials, wrong_error

UNIT = 256 * KIB  # Every chunk but the last is a multiple of this.
# A 404 to any other request says that an object is not there, and a client may believe it.
STORING = {"copy", "rewrite", "compose", "move", "upload", "upload_start", "upload_chunk", "upload_part"}


def steps_in(requests):
    """Each as its operation, the name in the trial's folder, and how many like it came before."""
    counts = Counter((str(each.operation), name) for name, each in requests)
    return sorted((*request, earlier) for request, count in counts.items() for earlier in range(count))


def open_uploads(requests):
    names = Counter()
    for name, each in requests:
        if each.operation == "upload_start" and each.status == 200:
            names[name] += 1
        elif each.operation == "upload_cancel" or (
            each.operation in ("upload", "upload_chunk") and each.status in (200, 201)
        ):
            names[name] -= 1
    return sorted(+names)


CLD_40 = Clause(
    "CLD-40",
    """If any one request of a `mv`, `copy`, `rm`, `get`, `put`, upload or commit is answered 403, or one that
    stores an object is answered 404, no object is lost or damaged. The call raises, or else does all of its
    work, though a recursive one may leave out a file after a 404. A 403 is not reported as a missing file,
    and leaves no upload open.""",
    needs=[FAULTS],
)


@CLD_40
@cases("call", {**pick(CALLS, "mv_tree mv_file copy_tree rm_tree get_tree put_tree commit"), **UPLOADS})
def test_each_request_fails(folder, cloud, local, call):
    trials = Trials(call, folder, local)

    def new_trial():
        trial = trials.new()
        for name, data in trial.given.items():
            cloud.plant(f"{trial.name}/{name}", data)
        return trial

    def stored(trial):
        return {name: data for name, data in cloud.files(trial.name).items() if not name.endswith("/")}

    first = new_trial()
    cloud.run(first.run)
    trials.rehearsed(first, lambda: stored(first))
    for operation, name, earlier in steps_in(cloud.requests_below(first.name)):
        for code in (403, 404) if operation in STORING else [403]:
            trial = new_trial()
            which = {"operation": operation, "skip": earlier, "times": 1}
            with cloud.inject_unnoted(Status(code), trial.name + name, **which):
                cloud.run(trial.run)
            trial.folder.leave_transaction()
            file = name.strip("/")
            skipped = {**call.after, **call.before}.get(file) if code == 404 and call.finds else None
            found = list(trial.findings(stored(trial), skipped))
            if code == 403 and isinstance(trial.error, FileNotFoundError):
                found.append(wrong_error(trial.error))
            if code == 403 and (left := open_uploads(cloud.requests_below(trial.name))):
                effect = Effect(Harm.WRONG_ANSWER, "leaves an upload open")
                got = f"an open upload of {left[0].strip('/')!r}"
                found.append(Finding(Severity.MINOR, effect, "each upload finished or cancelled", got))
            trials.add(f"{operation} of {file!r} gets {code}", *found)
    trials.conclude()


CLD_41 = Clause(
    "CLD-41",
    """If the server keeps only a part of an upload's chunk, the last one included, the client sends the rest
    from the first byte that is missing. The object holds what was written.""",
    needs=[SERVER],
)


@CLD_41
@cases(
    "writer, size",
    {
        "open": (WRITERS["open"], 5 * MIB + UNIT + 3),
        "last_chunk": (WRITERS["open"], 2 * MIB + 3),
        "pipe_file": (WRITERS["pipe_file"], 2 * MIB + 3),
        "put_file": (WRITERS["put_file"], 5 * MIB + 3),
    },
)
def test_partly_kept_chunk_is_completed(proof_scratch, fs, folder, cloud, local, writer, size):
    server, data = proof_scratch.subject.server, (payload(100_003) * (size // 100_003 + 1))[:size]
    note_call(f"server.chunk_limit = {MIB}")
    note_circumstance("when a chunk is kept in part")
    usual, server.chunk_limit = server.chunk_limit, MIB
    try:
        cloud.run(lambda: writer(fs, "n", data, local))
    finally:
        server.chunk_limit = usual
    if not any(
        each.operation == "upload_chunk" and each.bytes_received > MIB for each in cloud.requests("n")
    ):
        raise Unsupported("the subject sends no chunk that is large enough to be kept in part")
    expect_tree(cloud.files(), {"n": data})
