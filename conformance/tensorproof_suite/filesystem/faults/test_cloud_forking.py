"""A process that has used the filesystem forks, as data loaders and process pools do."""

import pickle

from tensorproof import Clause
from tensorproof.gcs import Stall
from tensorproof_suite.filesystem._support.capabilities import FAULTS, FORK, PICKLE
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.data import DIGITS, cases, payload
from tensorproof_suite.filesystem._support.whole_files import read
from tensorproof_suite.filesystem.faults._answers import (
    LARGE,
    PIECE,
    SMALL,
    expect_bytes,
    expect_bytes_or_error,
    large,
    outcome,
)

# Each of these gives what the child got, and the right answer.


def after_use(fs, cloud):
    data = payload(SMALL)
    cloud.plant("f", data)
    cloud.plant("g", DIGITS)
    cloud.run(lambda: read(fs, "g"))
    return outcome(lambda: cloud.in_child(lambda: read(fs, "f") + read(fs, "g"))), data + DIGITS


def mid_fetch(fs, cloud):
    data = payload(SMALL)
    cloud.plant("f", data)
    rule = cloud.inject(Stall(), "f", operation="read", times=1)
    held = cloud.start_held(rule, lambda: read(fs, "f"))
    got = outcome(lambda: cloud.in_child(lambda: read(fs, "f")))
    rule.release()
    expect_bytes(cloud.finish(held), data, expected="the right bytes in the parent")
    return got, data


def open_reader(fs, cloud):
    data = large()
    cloud.plant("f", data)

    def read_the_end():
        file.seek(LARGE - PIECE)
        return file.read(PIECE)

    with fs.open("f", "rb") as file:
        cloud.run(lambda: file.read(PIECE))
        return outcome(lambda: cloud.in_child(read_the_end)), data[-PIECE:]


def expect_parent_unharmed(fs, cloud):
    cloud.plant("n", DIGITS)
    expect_bytes(cloud.run(lambda: read(fs, "n")), DIGITS, expected="the right bytes in the parent")


FORKS = cases("fork", {"after_use": after_use, "mid_fetch": mid_fetch, "open_reader": open_reader})

CLD_20a = Clause(
    "CLD-20a",
    """In a forked child, reading through an inherited filesystem or open reader gives the right bytes or
    raises, within 3 s, even while a thread of the parent is fetching the same bytes. The parent goes on
    working.""",
    needs=[FAULTS],
)


@CLD_20a
@FORKS
def test_child_gets_an_answer(fs, cloud, fork):
    expect_bytes_or_error(*fork(fs, cloud))
    expect_parent_unharmed(fs, cloud)


CLD_20b = Clause(
    "CLD-20b",
    """In a forked child, an inherited filesystem or open reader gives the right bytes, even while a thread of
    the parent is fetching the same ones.""",
    needs=[FAULTS, FORK],
)


@CLD_20b
@FORKS
def test_child_gets_the_bytes(fs, cloud, fork):
    expect_bytes(*fork(fs, cloud))


CLD_21 = Clause(
    "CLD-21",
    """A filesystem that is unpickled in a forked child reads the right bytes there, though the parent had
    used the original. The parent goes on working.""",
    needs=[FAULTS, PICKLE],
)


@CLD_21
def test_unpickled_filesystem_works_in_a_child(fs, folder, cloud):
    data = payload(SMALL)
    cloud.plant("f", data)
    cloud.plant("g", DIGITS)
    cloud.run(lambda: read(fs, "g"))
    pickled = pickle.dumps(fs.raw)
    expect_bytes(cloud.in_child(lambda: read(Client(pickle.loads(pickled), folder.path), "f")), data)
    expect_parent_unharmed(fs, cloud)
