"""Readers of one object, at the same time and one after another."""

from tensorproof import Clause, Severity
from tensorproof.checks import Mismatch
from tensorproof.gcs import CutBody, Stall
from tensorproof_suite.filesystem._support.capabilities import FAULTS, READ_CACHE
from tensorproof_suite.filesystem._support.data import DIGITS, cases, payload
from tensorproof_suite.filesystem._support.threads import THREADS
from tensorproof_suite.filesystem._support.whole_files import READERS, pick, read
from tensorproof_suite.filesystem.faults._answers import PIECE, SMALL, expect_bytes, outcome, read_at


def read_while_held(cloud, stall, read_all):
    """What each thread got, when all but the first came while the first one's download was held."""
    rule = cloud.inject(stall, "f", operation="read", times=1)
    calls = [cloud.start_held(rule, lambda: outcome(read_all))]
    calls += [cloud.start(lambda: outcome(read_all)) for _ in range(THREADS - 1)]
    cloud.settle()
    rule.release()
    return [cloud.finish(call) for call in calls]


def expect_no_wrong_bytes(results, data):
    # Which threads go wrong, and how, may vary from run to run.
    if any(got != data and not isinstance(got, Exception) for got in results):
        raise Mismatch(
            expected="the whole object in every thread",
            got="wrong bytes in some threads",
            severity=Severity.CRITICAL,
        )


def expect_all_right(results, data):
    expect_no_wrong_bytes(results, data)
    for got in results:
        expect_bytes(got, data)


CLD_16a = Clause(
    "CLD-16a",
    """Nobody is handed a download that is under way. If one thread's download is held halfway while seven
    more threads read the same object, all of them get the whole of it once it is released.""",
    needs=[FAULTS],
)


@CLD_16a
@cases("reader", pick(READERS, "open cat_file"))
def test_cold_readers_get_whole_data(fs, cloud, local, reader):
    data = payload(SMALL)
    cloud.plant("f", data)
    expect_all_right(
        read_while_held(cloud, Stall(after=SMALL // 2), lambda: reader(fs, "f", SMALL, local)), data
    )


CLD_16b = Clause(
    "CLD-16b",
    """If a download that eight threads want is held halfway and then cut, each thread gets the whole object
    or an error, and none is left waiting.""",
    needs=[FAULTS],
)


@CLD_16b
def test_cut_download_strands_nobody(fs, cloud):
    data = payload(SMALL)
    cloud.plant("f", data)
    cloud.inject(CutBody(), "f", operation="read", times=1)
    expect_no_wrong_bytes(read_while_held(cloud, Stall(after=SMALL // 2), lambda: read(fs, "f")), data)


CLD_17 = Clause(
    "CLD-17",
    """Eight threads that read the same cold 64 KiB object at the same time download it once between them, and
    all get its bytes.""",
    needs=[FAULTS, READ_CACHE],
)


@CLD_17
@cases("reader", pick(READERS, "open cat_file"))
def test_cold_block_is_downloaded_once(fs, cloud, local, reader):
    data = payload(SMALL)
    cloud.plant("f", data)
    results = read_while_held(cloud, Stall(), lambda: reader(fs, "f", SMALL, local))
    cloud.expect_downloaded_once("f", SMALL)
    expect_all_right(results, data)


CLD_18 = Clause(
    "CLD-18",
    """Once a 64 KiB object has been read, opening it again or asking `cat_file` for it, whole or in part and
    from any thread, downloads none of it again. Requests for its metadata are allowed.""",
    needs=[FAULTS, READ_CACHE],
)


@CLD_18
@cases("first", pick(READERS, "open cat_file"))
def test_reopening_downloads_nothing(fs, cloud, local, first):
    data = payload(SMALL)
    cloud.plant("f", data)
    # Each of these calls has a thread of its own.
    expect_bytes(cloud.run(lambda: first(fs, "f", SMALL, local)), data)
    expect_bytes(cloud.run(lambda: read(fs, "f")), data)
    expect_bytes(cloud.run(lambda: read_at(fs, "f", SMALL - PIECE, PIECE)), data[-PIECE:])
    expect_bytes(cloud.run(lambda: fs.cat_file("f")), data)
    expect_bytes(cloud.run(lambda: fs.cat_file("f", start=10, end=20)), data[10:20])
    cloud.expect_downloaded_once("f", SMALL)


CLD_19 = Clause(
    "CLD-19",
    "While the server holds up the requests about one object, another thread can open and read another.",
    needs=[FAULTS],
)


@CLD_19
@cases("operation", {"any_request": None, "download": "read"})
def test_stalled_object_delays_no_other(fs, cloud, operation):
    data = payload(SMALL)
    cloud.plant("f", data)
    cloud.plant("g", DIGITS)
    rule = cloud.inject(Stall(), "f", operation=operation)
    held = cloud.start_held(rule, lambda: read(fs, "f"))
    expect_bytes(cloud.run(lambda: read(fs, "g")), DIGITS)
    rule.release()
    expect_bytes(cloud.finish(held), data)
