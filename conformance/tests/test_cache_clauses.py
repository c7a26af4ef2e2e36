"""Each cache clause fails on a cache that is broken in its way, and a small sound cache conforms.

The run of the whole suite imports this module by name, for the sound cache.
"""

import dataclasses
import json
import subprocess
import sys
import threading
from collections import OrderedDict
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from blockfs import BlockCache
from tensorproof import Capability
from tensorproof.catalogue import load_catalogue
from tensorproof.checks import Mismatch
from tensorproof.clauses import clause_of
from tensorproof_suite.cache import _capabilities, _rig
from tensorproof_suite.cache import test_budget as budget
from tensorproof_suite.cache import test_expiry as expiry
from tensorproof_suite.cache import test_faults as faults
from tensorproof_suite.cache import test_invalidation as invalidation
from tensorproof_suite.cache import test_lifetime as lifetime
from tensorproof_suite.cache import test_reading as reading
from tensorproof_suite.cache import test_threads as threads
from tensorproof_suite.cache import test_timeouts as timeouts
from tensorproof_suite.cache._rig import Rig
from tensorproof_suite.cache._source import FetchFailed


class Plain:
    """Has only `read`, fetches on the reader's thread, and shares no code with blockfs."""

    refreshes = shares = keeps_short = checks = stops_short = True
    catches = BaseException

    def __init__(self, fetch, *, block_size, max_bytes, timeout, **_):
        if not (block_size and max_bytes):
            raise ValueError("sizes must be above 0")
        self.fetch, self.step, self.max_bytes, self.timeout = fetch, block_size, max_bytes, timeout
        self.blocks, self.fetching, self.changed = OrderedDict(), set(), threading.Condition()

    def read(self, key, offset, size):
        data, start = b"", offset - offset % self.step
        for at in range(start, offset + size, self.step) if size else ():
            data += (block := self.block(key, at))
            if len(block) < self.step and self.stops_short:
                break
        return data[offset - start :][:size]

    def block(self, *name):
        with self.changed:
            if self.shares and not self.changed.wait_for(lambda: name not in self.fetching, self.timeout):
                raise TimeoutError(name)
            if name in self.blocks:
                if self.refreshes:
                    self.blocks.move_to_end(name)
                return self.blocks[name]
            self.fetching.add(name)
        try:
            data = self.fetch(*name, self.step)
            self.store(name, data)
        except self.catches:
            self.wake(name)
            raise
        self.wake(name)
        return data

    def store(self, name, data):
        with self.changed:
            later = [block for (key, at), block in self.blocks.items() if key == name[0] and at > name[1]]
            if self.checks and (len(data) > self.step or (len(data) < self.step and self.goes_on(later))):
                raise OSError(f"{len(data)} bytes for {name}")
            if len(data) == self.step or self.keeps_short:
                self.blocks[name] = data
            while sum(map(len, self.blocks.values())) > self.max_bytes:
                self.blocks.popitem(last=False)

    def goes_on(self, later):
        return any(later)

    def wake(self, name):
        with self.changed:
            self.fetching.discard(name)
            self.changed.notify_all()


def plain(**changes):
    return type("Broken", (Plain,), changes)


class ForgetsFetches(Plain):
    """Invalidates only what has arrived."""

    def flush(self, *_):
        self.blocks.clear()

    remove = validate = flush

    def stats(self):
        return SimpleNamespace(bytes_cached=sum(map(len, self.blocks.values())))


def built_with(**changes):
    """blockfs's cache, with each of these arguments passed through a function."""

    def make(fetch, **options):
        options["fetch"] = fetch
        return BlockCache(**options | {name: change(options[name]) for name, change in changes.items()})

    return make


def replacing(**methods):
    """blockfs's cache with other methods, each of which gets the sound cache first."""

    def make(fetch, **options):
        sound = BlockCache(fetch, **options)
        offered = {name: getattr(sound, name) for name in ("read", "stats", "close", "validate")}
        return SimpleNamespace(**offered | {name: method.__get__(sound) for name, method in methods.items()})

    return make


def stats_with(**changes):
    return replacing(
        stats=lambda c: dataclasses.replace(c.stats(), **{name: f(c.stats()) for name, f in changes.items()})
    )


def pads(cache, key, offset, size, **known):
    return cache.read(key, offset, size, **known).ljust(size, b"\0")


def reads_twice(cache, *args):
    cache.read(*args)
    return cache.read(*args)


def keeps_keys(cache, key, *args):
    vars(cache).setdefault("seen", []).append(key)
    return cache.read(key, *args)


def hides_errors(cache, *args):
    try:
        return cache.read(*args)
    except KeyError as error:
        raise OSError("the fetch failed") from error


def under_one_lock(cache, *args):
    with vars(cache).setdefault("one_lock", threading.Lock()):
        return cache.read(*args)


def serves_one_thread(cache, *args):
    owner = vars(cache).setdefault("owner", threading.current_thread())
    return cache.read(*args) if owner is threading.current_thread() else b""


def empty_once_closed(cache, *args):
    try:
        return cache.read(*args)
    except ValueError:
        return b""


def expires_by_block(fetch, **options):
    cache = BlockCache(lambda key, *args: fetch(key[0], *args), **options)
    return SimpleNamespace(read=lambda key, at, size: cache.read((key, at), at, size), close=cache.close)


def ages_from_the_start(fetch, clock, **options):
    began = threading.local()

    def timed(*args):
        began.at = clock()
        return fetch(*args)

    return BlockCache(timed, clock=lambda: getattr(began, "at", None) or clock(), **options)


def keeps_late_results(fetch, **options):
    latest = {}

    def remembered(*args):
        latest[args] = fetch(*args)
        return latest[args]

    cache = BlockCache(remembered, **options)
    return SimpleNamespace(read=lambda *args: latest.get(args) or cache.read(*args), close=cache.close)


def never_wakes(self, *name):
    self.timeout = 30
    return Plain.block(self, *name)


ROOMY = built_with(max_bytes=lambda size: 4 * size)
ALWAYS_ON = built_with(block_size=lambda size: size or 16, max_bytes=lambda size: size or 32)

# A case, a cache that must fail it, and the case's parameters.
BROKEN = [
    (reading.test_read_is_a_slice, replacing(read=lambda c, k, at, n: c.read(k, at & ~1, n)), 4, 1),
    (reading.test_empty_read_fetches_nothing, replacing(read=lambda c, k, at, n: c.read(k, at, 1)[:n]), 5),
    (
        reading.test_fetches_are_aligned,
        replacing(read=lambda c, k, at, n: c.read(k, at, n + 1)[:n]),
        0,
        16,
        "a@0",
    ),
    (reading.test_second_pass_fetches_nothing, built_with(max_bytes=lambda size: size - 1)),
    (reading.test_read_stops_at_the_end, replacing(read=pads), 24, 16, 16),
    (reading.test_last_block_is_a_hit, plain(keeps_short=False)),
    (reading.test_oversized_read_fetches_each_block_once, replacing(read=reads_twice), 0, 12),
    (reading.test_keys_are_kept_apart, replacing(read=lambda c, key, *rest: c.read(key.lower(), *rest))),
    (reading.test_read_stops_at_a_given_size, replacing(read=pads), 24),
    (reading.test_nothing_is_kept_when_off, ALWAYS_ON, 16, 0),
    (reading.test_read_passes_through_when_off, ALWAYS_ON, 16, 0),
    (budget.test_least_recently_used_goes_first, plain(refreshes=False)),
    (budget.test_files_share_the_budget, ROOMY),
    (budget.test_size_follows_the_blocks, stats_with(bytes_cached=lambda s: -(-s.bytes_cached // 16) * 16)),
    (budget.test_counters_add_up, stats_with(hits=lambda s: s.hits + s.misses)),
    (budget.test_fetches_count_against_the_budget, ROOMY),
    (budget.test_evicted_files_are_forgotten, replacing(read=keeps_keys)),
    (expiry.test_block_expires_by_its_age, built_with(max_staleness=lambda age: age - 0.001), 0),
    (expiry.test_block_is_a_hit_after_a_year, built_with(max_staleness=lambda _: 7 * 86_400)),
    (expiry.test_file_expires_as_a_whole, expires_by_block),
    (expiry.test_slow_fetch_gives_a_fresh_block, ages_from_the_start),
    (expiry.test_expired_files_are_pruned, ForgetsFetches),
    (invalidation.test_remove_drops_one_file, replacing(remove=lambda c, key: c.flush())),
    (invalidation.test_flush_drops_everything, replacing(flush=lambda c: c.remove("a"))),
    (
        invalidation.test_new_signature_drops_the_file,
        replacing(validate=lambda c, key, new: c.validate(key, max(new, 321))),
        (321, 321, 123),
    ),
    (invalidation.test_remove_disowns_a_fetch, ForgetsFetches, "after"),
    (invalidation.test_flush_disowns_a_fetch, ForgetsFetches, "during"),
    (invalidation.test_validate_disowns_a_fetch, ForgetsFetches, "after"),
    (invalidation.test_size_survives_an_invalidation, ForgetsFetches, ("flush",), 0, False),
    (faults.test_error_reaches_its_reader_once, replacing(read=hides_errors), KeyError, 16),
    (faults.test_short_block_before_a_cached_one_is_refused, plain(checks=False), 1),
    (faults.test_read_past_the_end_raises_no_false_alarm, plain(goes_on=staticmethod(bool))),
    (faults.test_short_block_does_not_shift_the_next, plain(stops_short=False)),
    (
        faults.test_short_fetch_of_a_known_size_is_refused,
        replacing(read=lambda c, *args, file_size: c.read(*args)),
        16,
        7,
    ),
    (faults.test_overlong_fetch_is_refused, built_with(fetch=lambda f: lambda key, at, n: f(key, at, n)[:n])),
    (threads.test_different_blocks_are_fetched_at_once, replacing(read=under_one_lock)),
    (threads.test_readers_share_a_fetch, built_with(max_bytes=lambda _: 0), 7),
    (threads.test_failure_wakes_every_waiter, plain(catches=FetchFailed), KeyboardInterrupt),
    (threads.test_one_waiter_takes_over, plain(shares=False, store=lambda *_: None)),
    (threads.test_blocks_of_one_read_overlap, Plain),
    (threads.test_threads_fight_over_a_small_cache, replacing(read=serves_one_thread), 6),
    (timeouts.test_waiter_is_not_held_for_ever, plain(block=never_wakes)),
    (timeouts.test_fetching_reader_times_out, Plain),
    (timeouts.test_waits_do_not_add_up, replacing(read=under_one_lock), 0),
    (timeouts.test_late_result_is_dropped, keeps_late_results),
    (timeouts.test_timeouts_are_counted, stats_with(timeouts=lambda _: 0)),
    (lifetime.test_closed_caches_leave_no_threads, replacing(close=lambda c: None)),
    (lifetime.test_close_is_repeatable, replacing(read=empty_once_closed)),
    (lifetime.test_child_is_not_held_for_ever, plain(block=never_wakes)),
    (lifetime.test_child_fetches_for_itself, Plain, 0),
]


@pytest.mark.parametrize("row", BROKEN, ids=lambda row: f"{clause_of(row[0]).id}-{row[0].__name__[5:]}")
def test_broken_cache_fails_its_clause(row, monkeypatch):
    case, factory, *parameters = row
    for module in (_rig, expiry, lifetime, threads, timeouts):
        monkeypatch.setattr(module, "SILENCE", 0.5)

    with closing(Rig(factory)) as rig, pytest.raises((Mismatch, OSError)) as failure:
        case(rig, *parameters)

    # The false alarm is the only fault here that shows as the cache's own error.
    assert failure.type is Mismatch or case is faults.test_read_past_the_end_raises_no_false_alarm


def test_every_clause_has_a_broken_cache():
    clauses = {name for name, listing in load_catalogue().items() if listing.kind == "cache"}

    assert {clause_of(case).id for case, *_ in BROKEN} == clauses


def test_blockfs_shows_every_capability():
    capabilities = [each for each in vars(_capabilities).values() if isinstance(each, Capability)]

    assert [each.name for each in capabilities if not each.probe(BlockCache)] == []


def test_cache_with_only_read_conforms_through_the_fixture(tmp_path):
    (tmp_path / "conftest.py").write_text(
        f"import sys, pytest\nsys.path.append({str(Path(__file__).parent)!r})\n"
        f"from {Path(__file__).stem} import Plain\n"
        "@pytest.fixture(scope='session')\ndef proof_cache():\n    return Plain\n"
    )
    command = [sys.executable, "-m", "pytest", "--pyargs", "tensorproof_suite.cache", "--proof-report=out"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stdout + done.stderr
    (report,) = json.loads((tmp_path / "out" / "report.json").read_text())["subjects"]
    assert not any(report["capabilities"].values())
    for clause in report["clauses"].values():
        assert clause["verdict"] == ("unsupported" if clause["needs"] else "pass")
