"""The reading side of the soak: one process, its threads, and what they measure."""

import asyncio
import gc
import itertools
import os
import random
import resource
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from history import BLOCK, NAMES, content, narrow

from blockfs import FetchTimeout, ObjectChanged


class Reader:
    """One thread's reads, and its verdicts on them."""

    def __init__(self, fs, history, seed, settings):
        self.fs, self.history, self.settings = fs, history, settings
        self.rng = random.Random(seed)
        self.counts, self.peaks = Counter(), Counter()

    def run(self, goal):
        parent = os.getppid()
        while self.history.reads.value < goal and not self.history.finished.value and os.getppid() == parent:
            if self.history.reads.value > self.history.allowed.value:
                time.sleep(0.02)
                continue
            index = self.rng.randrange(len(NAMES))
            try:
                self.rng.choice([self.cat, self.use_handle, self.use_tasks])(index)
            except (ObjectChanged, FetchTimeout, PermissionError) as error:
                self.counts[f"raised {type(error).__name__}"] += 1
            except FileNotFoundError:
                self.counts["false 'not found'"] += 1
            except OSError:
                self.counts["raised another OSError"] += 1
            stats = self.fs.cache_stats()
            self.peak("cache bytes", stats.bytes_cached + stats.bytes_in_flight)
            self.peak("threads", threading.active_count())

    def cat(self, index):
        oldest, name = self.history.stored[index], NAMES[index]
        start, size = self.rng.choice([(0, 12 * BLOCK), self.some_range(name)])
        # It waits for the version and then for the blocks, and starts again at most twice.
        data = self.read(6, self.fs.cat_file, f"soak/{name}", start, start + size)
        self.judge(range(oldest, self.history.begun[index] + 1), name, start, size, data)

    def use_handle(self, index):
        oldest, name = self.history.stored[index], NAMES[index]
        # It may wait for the disk and for another process, a quarter of the timeout each.
        with self.timed(1.5, self.fs.open, f"soak/{name}") as file:
            versions = range(oldest, self.history.begun[index] + 1)
            for _ in range(self.rng.randint(1, 12)):
                start, size = self.some_range(name)
                if self.rng.random() < 0.5 or file.tell() >= file.size:
                    file.seek(start % file.size)
                start = file.tell()
                versions = self.judge(versions, name, start, size, self.read(1, file.read, size))

    def use_tasks(self, index):
        """A call and a stream at once, beside a call that is cancelled at some point."""
        oldest, name = self.history.stored[index], NAMES[index]
        start, size = self.some_range(name)

        async def stream():
            async with await self.fs.open_async(f"soak/{name}") as file:
                file.seek(start)
                return await file.read(size)

        async def main():
            doomed = asyncio.create_task(self.fs._cat_file(f"soak/{name}"))
            asyncio.get_running_loop().call_later(self.rng.uniform(0, 0.02), doomed.cancel)
            calls = [self.fs._cat_file(f"soak/{name}", start, start + size), stream(), doomed]
            *results, last = await asyncio.gather(*calls, return_exceptions=True)
            self.counts["tasks cancelled"] += isinstance(last, asyncio.CancelledError)
            return results

        self.counts["reads"] += 1
        results = self.read(6, asyncio.run, main())
        for data in sorted(results, key=lambda each: isinstance(each, BaseException)):
            if isinstance(data, BaseException):
                raise data
            self.counts["reads by tasks"] += 1
            self.judge(range(oldest, self.history.begun[index] + 1), name, start, size, data)

    def some_range(self, name):
        return self.rng.randrange(BLOCK if "small" in name else 8 * BLOCK), self.rng.randint(1, 2 * BLOCK)

    def read(self, *call):
        self.counts["reads"] += 1
        with self.history.reads.get_lock():
            self.history.reads.value += 1
        return self.timed(*call)

    def timed(self, waits, function, *args):
        began = time.monotonic()
        try:
            return function(*args)
        finally:
            took = time.monotonic() - began
            late = took - waits * self.settings.timeout
            self.counts["late calls"] += late > self.settings.grace
            self.peak("ms past a deadline", round(1000 * late))
            self.peak("ms in one call", round(1000 * took))

    def judge(self, versions, name, start, size, data):
        versions = narrow(versions, name, start, size, data)
        self.counts.update({"reads checked": 1, "bytes checked": len(data), "wrong reads": int(not versions)})
        return versions

    def peak(self, what, value):
        self.peaks[what] = max(self.peaks[what], value)


def at_rest(settings):
    """The threads, live allocations and peak KiB of a process, once its idle threads have had time to end."""
    deadline = time.monotonic() + 10 + settings.grace
    while time.monotonic() < deadline and any(t.name.startswith("blockfs") for t in threading.enumerate()):
        time.sleep(0.05)
    content.cache_clear()
    gc.collect()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (1024 if sys.platform == "darwin" else 1)
    return threading.active_count(), sys.getallocatedblocks(), peak


def read_in_process(fs, history, number, settings, results):
    readers = [
        Reader(fs, history, f"{settings.seed} {number} {n}", settings) for n in range(settings.threads)
    ]
    measures = []
    for goal in (settings.reads // 5, float("inf")):
        with ThreadPoolExecutor(settings.threads) as pool:
            list(pool.map(Reader.run, readers, itertools.repeat(goal)))
        measures.append(at_rest(settings))
    growth = [after - before for before, after in zip(*measures, strict=True)]
    counts, peaks = Counter(), Counter()
    for reader in readers:
        counts.update(reader.counts)
        peaks |= reader.peaks
    peaks |= dict(zip(["threads gained", "allocations gained", "peak KiB gained"], growth, strict=True))
    stats = fs.cache_stats()
    counts.update({"fetches": stats.fetches, "hits": stats.hits, "evictions": stats.evictions})
    results.put((counts, peaks))
