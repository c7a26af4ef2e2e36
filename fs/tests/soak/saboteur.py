"""The other side of the soak: faults and overwrites."""

import itertools
import random
import time
from collections import Counter

from history import NAMES, content

from blockfs import BlockFileSystem
from tensorproof import gcs

READS_PER_FAULT = 25
READS_PER_OVERWRITE = 50
READ_FAULTS = [
    (gcs.Status(503), {"times": 4}),
    (gcs.Status(429), {"times": 2}),
    (gcs.Status(403), {}),
    (gcs.Disconnect(), {"times": 2}),
    # Nothing delays the stat of a large object, or an Overwrite on it could act after a later version.
    (gcs.Latency(0.05), {"operation": "read", "times": 4}),
    (gcs.Stall(), {"name": "small*"}),
    *[
        (fault, {"operation": "read", "name": "large*"})
        for fault in (gcs.Stall(1), gcs.Trickle(1, 1.0), gcs.CutBody(), gcs.ShortBody(), gcs.IgnoreRange())
    ],
    # A checksum covers a whole object, so no client can notice a flipped bit in a part of one. Bits are
    # therefore flipped only in objects that are always fetched whole: those of one block.
    (gcs.FlipBit(), {"operation": "read", "name": "small*"}),
]
FAULT_KINDS = {type(fault).__name__ for fault, _ in READ_FAULTS} | {"Overwrite", "AppliedThenFailed"}


class Saboteur:
    """Injects faults and overwrites objects, at a pace set by the number of reads."""

    def __init__(self, server, history, settings):
        self.server, self.history, self.settings = server, history, settings
        self.fs = BlockFileSystem(server.filesystem(), timeout=settings.timeout)
        self.rng = random.Random(settings.seed)
        self.faults = itertools.cycle(READ_FAULTS)
        self.ways = itertools.cycle([self.put, self.put_within_a_request, self.put_through_blockfs])
        self.rules = []  # Each with the time to remove it: late enough that a reader it held would be late.
        self.fired, self.overwrites = Counter(), 0

    def inject(self, fault, **where):
        rule = self.server.inject(fault, **{"times": 1, **where})
        hold = 7 * self.settings.timeout + self.settings.grace
        self.rules.append((rule, time.monotonic() + hold))
        return rule

    def retire_rules(self, now):
        while self.rules and (self.rules[0][1] <= now or len(self.rules) > 800):
            rule, _ = self.rules.pop(0)
            rule.remove()
            self.fired[type(rule.fault).__name__] += rule.hits

    def run(self, workers):
        faults = 0
        while all(worker.is_alive() for worker in workers):
            reads = self.history.reads.value
            kinds = {*+self.fired, *(type(rule.fault).__name__ for rule, _ in self.rules if rule.hits)}
            if reads >= self.settings.reads and (kinds == FAULT_KINDS or reads >= 3 * self.settings.reads):
                break
            self.retire_rules(time.monotonic())
            self.history.allowed.value = (self.overwrites + 10) * READS_PER_OVERWRITE
            if faults < reads // READS_PER_FAULT:
                faults += 1
                fault, where = next(self.faults)
                self.inject(fault, **where)
            elif self.overwrites < reads // READS_PER_OVERWRITE:
                self.overwrite(self.rng.randrange(len(NAMES)))
            else:
                time.sleep(0.002)
        self.history.finished.value = 1

    def overwrite(self, index):
        version = self.history.begun[index] = self.history.stored[index] + 1
        next(self.ways)(NAMES[index], content(NAMES[index], version))
        self.history.stored[index] = version
        self.overwrites += 1

    def put(self, name, data):
        self.server.put("soak", name, data)

    def put_within_a_request(self, name, data):
        if "small" in name:
            self.put(name, data)
            return
        with self.inject(gcs.Overwrite(data), operation="stat", name=name, times=None):
            if not any(self.attempt(self.fs.info, f"soak/{name}") for _ in range(100)):
                raise TimeoutError(f"the server never described {name}")
        self.attempt(self.fs.info, f"soak/{name}")  # Lets the requests that it had struck finish.

    def put_through_blockfs(self, name, data):
        self.inject(gcs.AppliedThenFailed(), operation="upload_chunk")
        # With the condition, a write that timed out cannot land after a later one.
        generation = self.server.generation("soak", name)
        if not self.attempt(self.fs.pipe_file, f"soak/{name}", data, if_generation_match=generation):
            self.put(name, data)

    @staticmethod
    def attempt(function, *args, **kwargs):
        try:
            function(*args, **kwargs)
        except OSError:
            return False
        return True
