"""A client of the bundled GCS server: the steps are its requests."""

from collections import Counter

from tensorproof import Clause, Severity, Unsupported
from tensorproof.checks import Effect, Harm, note_call, note_circumstance
from tensorproof.gcs import Status
from tensorproof_suite.filesystem._support.capabilities import SERVER
from tensorproof_suite.filesystem._support.data import KIB, MIB, cases, payload
from tensorproof_suite.filesystem._support.folder import expect_tree
from tensorproof_suite.filesystem._support.server import locate
from tensorproof_suite.filesystem._support.whole_files import WRITERS, pick
from tensorproof_suite.filesystem.steps._calls import CALLS, uploads
from tensorproof_suite.filesystem.steps._trials import Finding, Trials, wrong_error

UNIT = 256 * KIB  # Every chunk but the last is a multiple of this.
# A 404 to any other request says that an object is not there, and a client may believe it.
STORING = {"copy", "rewrite", "compose", "move", "upload", "upload_start", "upload_chunk"}


def requests_about(server, trial, since):
    """Each as its operation, the name in the trial's folder, and how many like it came before."""
    bucket, key = locate(trial.folder, "")
    counts = Counter(
        (str(each.operation), name.removeprefix(key))
        for each in server.requests[since - server.requests.dropped :]
        if each.bucket == bucket and (name := each.object or each.query.get("prefix", "")).startswith(key)
    )
    return sorted((*request, earlier) for request, count in counts.items() for earlier in range(count))


def stored(server, trial):
    bucket, key = locate(trial.folder, "")
    names = (name for name in server.names(bucket, f"{key}/") if not name.endswith("/"))
    return {name.removeprefix(f"{key}/"): server.get(bucket, name) for name in names}


CLD_40 = Clause(
    "CLD-40",
    """If any one request of a `mv`, `copy`, `rm`, `get`, `put`, upload or commit is answered 403, or one that
    stores an object is answered 404, no object is lost or damaged. The call raises, or else does all of its
    work, though a recursive one may leave out a file after a 404. A 403 is not reported as a missing file,
    and leaves no upload open.""",
    needs=[SERVER],
)


@CLD_40
@cases(
    "call",
    {
        **pick(CALLS, "mv_tree mv_file copy_tree rm_tree get_tree put_tree commit"),
        **uploads(payload(2 * UNIT + 3), UNIT),
    },
)
def test_each_request_fails(proof_scratch, folder, cloud, local, call):
    server, trials = proof_scratch.subject.server, Trials(call, folder, local)

    def new_trial():
        trial = trials.new()
        for name, data in trial.given.items():
            cloud.plant(f"{trial.name}/{name}", data)
        return trial

    first, since = new_trial(), len(server.requests) + server.requests.dropped
    cloud.run(first.run)
    trials.rehearsed(first, lambda: stored(server, first))
    for operation, name, earlier in requests_about(server, first, since):
        for code in (403, 404) if operation in STORING else [403]:
            trial = new_trial()
            bucket, key = locate(trial.folder, "")
            which = {"operation": operation, "bucket": bucket, "name": key + name}
            with server.inject(Status(code), **which, skip=earlier, times=1):
                cloud.run(trial.run)
            trial.folder.leave_transaction()
            file = name.strip("/")
            skipped = {**call.after, **call.before}.get(file) if code == 404 and call.finds else None
            found = list(trial.findings(stored(server, trial), skipped))
            if code == 403 and isinstance(trial.error, FileNotFoundError):
                found.append(wrong_error(trial.error))
            if code == 403 and (left := server.open_uploads(bucket, f"{key}/")):
                effect = Effect(Harm.WRONG_ANSWER, "leaves an upload open")
                got = f"an open upload of {left[0].removeprefix(f'{key}/')!r}"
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
