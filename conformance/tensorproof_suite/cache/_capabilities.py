"""What only some caches offer. A probe looks for the weakest sign of a feature, and the clauses judge it."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from tensorproof import Capability
from tensorproof_suite._children import in_child
from tensorproof_suite._waiting import wait_until
from tensorproof_suite.cache._source import Clock
from tensorproof_suite.cache._subject import SILENCE, CacheUnderTest


def _probe(sign: Callable[[CacheUnderTest], object]) -> Callable[[Any], bool]:
    """The sign gets a cache of four 8-byte blocks, and a file `a`. A sign that raises is absent."""

    def probe(factory: Any) -> bool:
        with suppress(Exception), closing(CacheUnderTest(factory)) as subject:
            subject.source.put("a", 32)
            subject.make(8, 32)
            return bool(sign(subject))
        return False

    return probe


def _method(name: str, text: str) -> Capability:
    return Capability(name, text, _probe(lambda subject: hasattr(subject.cache, name)))


def _takes_no_budget(subject: CacheUnderTest) -> bool:
    subject.make(8, 0)
    return True


def _takes_a_file_size(subject: CacheUnderTest) -> bool:
    with suppress(TypeError, ValueError):
        if "file_size" in inspect.signature(subject.cache.read).parameters:
            return True
    return not isinstance(subject.attempt("a", 0, 8, file_size=32), TypeError)


def _takes_a_staleness(subject: CacheUnderTest) -> bool:
    subject.make(8, 32, max_staleness=1)
    return True


def _prunes(subject: CacheUnderTest) -> bool:
    subject.make(8, 32, max_staleness=1, clock=(clock := Clock()))
    subject.call("read", "a", 0, 8)
    clock.advance(10**7)
    return wait_until(lambda: subject.cache.stats().bytes_cached == 0, SILENCE)


def _fetches_on_another_thread(subject: CacheUnderTest) -> bool:
    fetchers = []

    def note_the_thread(data: bytes) -> bytes:
        fetchers.append(threading.current_thread())
        return data

    gate = subject.source.hold("a", 0)
    gate.reply = note_the_thread
    gate.open()
    subject.outcome(call := subject.start("read", "a", 0, 8))
    return fetchers[0] is not call.thread


def _overlaps_two_fetches(subject: CacheUnderTest) -> bool:
    gates = [subject.source.hold("a", offset) for offset in (0, 8)]
    subject.start("read", "a", 0, 16)
    return wait_until(lambda: all(gate.arrived.is_set() for gate in gates), SILENCE)


def _forgets_the_parents_fetch(subject: CacheUnderTest) -> bool:
    subject.start_held(subject.source.hold("a", 0), "a", 0, 8)
    return bool(in_child(lambda: subject.cache.read("a", 0, 8), SILENCE))


FLUSH = _method("flush", "`flush()` drops every block.")
REMOVE = _method("remove", "`remove(key)` drops the blocks of one file.")
VALIDATE = _method("validate", "`validate(key, signature)` drops the blocks of a file that has changed.")
STATS = _method("stats", "`stats()` gives counters.")
CLOSE = _method("close", "`close()` ends the cache.")
PASS_THROUGH = Capability("pass_through", "A size of 0 turns caching off.", _probe(_takes_no_budget))
FILE_SIZE = Capability("file_size", "`read` can be told the file's size.", _probe(_takes_a_file_size))
TTL = Capability("ttl", "Blocks expire after `max_staleness` seconds.", _probe(_takes_a_staleness))
PRUNE = Capability("prune", "Expired blocks are freed without a read.", _probe(_prunes))
OWN_THREADS = Capability(
    "own_threads", "Fetches run on the cache's threads, not a reader's.", _probe(_fetches_on_another_thread)
)
PARALLEL = Capability(
    "parallel", "The blocks of one read are fetched at the same time.", _probe(_overlaps_two_fetches)
)
IN_FLIGHT = Capability(
    "in_flight",
    "Fetches under way count against the budget, as `stats().bytes_in_flight`.",
    _probe(lambda subject: hasattr(subject.call("stats"), "bytes_in_flight")),
)
FORK_SAFE = Capability(
    "fork_safe", "A forked child does not wait for its parent's fetches.", _probe(_forgets_the_parents_fetch)
)
