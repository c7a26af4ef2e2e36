"""On a slow link, blocks that are not needed yet must not starve those that are."""

import pytest

from blockfs import BlockCache
from blockfs._cache.memory.bandwidth import Bandwidth
from tensorproof.gcs import Stall
from test_support.waiting import eventually

MIB = 2**20


def after(*rounds):
    """The allowance after rounds of (seconds, sizes of the fetches that shared them), with a 60 s timeout."""
    now = 0
    bandwidth = Bandwidth(60, lambda: now)
    for seconds, sizes in rounds:
        mark = bandwidth.mark()
        now += seconds
        for size in sizes:
            bandwidth.arrived(mark, size)
    return bandwidth.allowance


@pytest.mark.parametrize(
    ("rounds", "allowance"),
    [
        pytest.param([(0.1, [4 * MIB])], 64 * MIB, id="a fast link is filled at once"),
        pytest.param([(30, [4 * MIB] * 2)], 4 * MIB, id="a slow one gets a quarter of the timeout"),
        pytest.param([(0.1, [4 * MIB]), (30, [4 * MIB])], 2 * MIB, id="one that slows down"),
        pytest.param([(0, [MIB // 4])], 8 * MIB, id="a burst proves little"),
        pytest.param([(0.1, [4 * MIB]), (1, [10])], 64 * MIB, id="nor does a small file"),
    ],
)
def test_the_allowance_follows_the_link(rounds, allowance):
    assert after(*rounds) == allowance


def test_a_large_read_tries_the_link_before_it_fills_it(source, background):
    source.files["a"] = bytes(24 * MIB)
    with BlockCache(source) as cache:
        gate = source.hold()
        read = background.submit(cache.read, "a", 0, 24 * MIB)
        source.wait_for_held(2)

        assert cache.prefetch("b", 0, 16) == 0
        assert cache.stats().bytes_in_flight == 8 * MIB
        source.pass_later_fetches()
        assert cache.read("b", 0, 2) == source.files["b"][:2]  # A reader's own block is never held back.
        gate.set()
        assert read.result(30) == source.files["a"]


def test_read_ahead_that_found_no_room_is_asked_for_again(server, connect):
    for name in "fg":
        server.put("bkt", name, bytes(1024))
    fs = connect(block_size=16, max_bytes=1024)
    with fs.open("bkt/f") as file, fs.open("bkt/g") as other:
        with server.inject(Stall(), operation="read", name="g"):
            eventually(lambda: fs.cache_stats().bytes_in_flight == 0)
            other._ahead._prefetch(16, 528)  # All the room that there is for reading ahead.
            for _ in range(4):
                file.read(16)
        eventually(lambda: fs.cache_stats().bytes_in_flight == 0)
        file.read(16)
        eventually(lambda: fs.cache_stats().bytes_in_flight == 0)
        misses = fs.cache_stats().misses

        file.read(128)
        assert fs.cache_stats().misses == misses
