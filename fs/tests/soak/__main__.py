"""Processes of many threads and tasks read through blockfs, under overwrites and every fault.

    python fs/tests/soak --reads 100000

All but the first process share a disk cache. Prints its counts as JSON, and exits
with 1 if a promise was broken. It needs `fork`.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter

from disk_faults import kill_and_damage
from history import BLOCK, FORK, MAX_BYTES, MAX_DISK_BYTES, NAMES, History, content
from readers import read_in_process
from saboteur import FAULT_KINDS, Saboteur

from blockfs import BlockFileSystem
from tensorproof import gcs

# What may be left at rest beyond the first measure: the client keeps up to 100 connections open.
SPARE_ALLOCATIONS = 20_000
SPARE_PEAK_KIB = 32 * 1024


def soak(settings):
    with gcs.GcsServer(buckets=["soak"], log_size=1) as server, tempfile.TemporaryDirectory() as scratch:
        for name in NAMES:
            server.put("soak", name, content(name, 0))
        options = {"block_size": BLOCK, "max_bytes": MAX_BYTES, "timeout": settings.timeout}
        disk = {"cache_dir": f"{scratch}/cache", "max_disk_bytes": MAX_DISK_BYTES}
        plain, sharing = (BlockFileSystem(server.filesystem(), **options, **more) for more in ({}, disk))
        for fs in (plain, sharing):
            Saboteur.attempt(fs.cat_file, f"soak/{NAMES[-1]}")  # The processes inherit a filesystem in use.
        history, results, began = History(), FORK.Queue(), time.monotonic()
        jobs = [
            (read_in_process, (sharing if each else plain, history, each))
            for each in range(settings.processes)
        ]
        jobs.append((kill_and_damage, (sharing, history, disk["cache_dir"])))
        workers = [
            FORK.Process(target=job, args=(*given, settings, results), daemon=True) for job, given in jobs
        ]
        for worker in workers:
            worker.start()
        saboteur = Saboteur(server, history, settings)
        saboteur.run(workers)
        counts, peaks = Counter(), Counter()
        for _ in workers:
            its_counts, its_peaks = results.get(timeout=60 + 2 * settings.grace)
            counts.update(its_counts)
            peaks |= its_peaks
        for worker in workers:
            worker.join(10)
        saboteur.retire_rules(float("inf"))
    counts.update(overwrites=saboteur.overwrites, seconds=round(time.monotonic() - began))
    return {"counts": counts, "most in any process": peaks, "faults": saboteur.fired}


def broken_promises(report):
    counts, peaks = Counter(report["counts"]), Counter(report["most in any process"])
    checks = {
        "a read gave wrong bytes": counts["wrong reads"],
        "a call outran its deadline": counts["late calls"],
        "a failure passed for a missing file": counts["false 'not found'"],
        "the cache outgrew max_bytes": peaks["cache bytes"] > MAX_BYTES,
        "the disk cache outgrew max_disk_bytes": peaks["disk bytes"] > MAX_DISK_BYTES,
        "a process that was to be killed crashed first": counts["processes that died by themselves"],
        "no process was killed while it read": not counts["reads of killed processes"],
        "threads were left behind": peaks["threads gained"],
        "memory grew": peaks["allocations gained"] > SPARE_ALLOCATIONS
        or peaks["peak KiB gained"] > SPARE_PEAK_KIB,
        "a kind of fault never fired": set(+Counter(report["faults"])) != FAULT_KINDS,
        "too few reads succeeded to show anything": counts["reads checked"] <= counts["reads"] / 2,
    }
    return [name for name, broken in checks.items() if broken]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reads", type=int, default=3000)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--threads", type=int, default=16, help="in each process")
    parser.add_argument("--timeout", type=float, default=2.0, help="blockfs's, in seconds")
    parser.add_argument(
        "--grace", type=float, default=1.0, help="seconds that the scheduler may add to a call"
    )
    parser.add_argument("--seed", type=int, default=0)
    report = soak(parser.parse_args())
    report["broken"] = broken_promises(report)
    print(json.dumps(report, indent=1, sort_keys=True))
    return 1 if report["broken"] else 0


if __name__ == "__main__":
    sys.exit(main())
