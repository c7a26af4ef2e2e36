"""Faults for the disk cache: processes that use it are killed, and its files damaged or deleted."""

import contextlib
import fcntl
import os
import random
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

from history import BLOCK, FORK, NAMES, narrow

from blockfs import disk_cache_usage


def read_until_killed(fs, history, seed, checked, wrong):
    """It takes none of the soak's locks, which it might die holding."""
    rng, parent = random.Random(seed), os.getppid()
    while os.getppid() == parent:
        index = rng.randrange(len(NAMES))
        oldest, name = history.stored[index], NAMES[index]
        fs.invalidate_cache()
        with contextlib.suppress(OSError):
            data = fs.cat_file(f"soak/{name}")
            wrong.value += not narrow(range(oldest, history.begun[index] + 1), name, 0, 12 * BLOCK, data)
            checked.value += 1


def damage(folder, rng):
    with (
        contextlib.suppress(OSError, IndexError, ValueError),
        rng.choice(sorted(folder.glob("*/*"))).open("r+b") as file,
    ):
        file.seek(rng.randrange(file.seek(0, os.SEEK_END)))
        file.write(rng.randbytes(8)) if rng.random() < 0.7 else file.truncate()


def bytes_on_disk(folder):
    """Measured in a writer's turn, when nothing is being added."""
    with contextlib.suppress(OSError, StopIteration):
        turn = os.open(next(folder.iterdir()), os.O_RDONLY)
        try:
            fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return disk_cache_usage(folder).bytes
        finally:
            os.close(turn)
    return 0


def kill_and_damage(fs, history, folder, settings, results):
    rng, counts, peaks, parent = random.Random(settings.seed), Counter(), Counter(), os.getppid()
    checked, wrong, folder = FORK.RawValue("q", 0), FORK.RawValue("q", 0), Path(folder)
    while not history.finished.value and os.getppid() == parent:
        if not (victim := os.fork()):
            try:
                read_until_killed(fs, history, rng.random(), checked, wrong)
            finally:
                os._exit(1)
        time.sleep(rng.uniform(0.05, 0.3))
        os.kill(victim, signal.SIGKILL)
        counts["processes killed"] += 1
        counts["processes that died by themselves"] += os.WIFEXITED(os.waitpid(victim, 0)[1])
        peaks["disk bytes"] = max(peaks["disk bytes"], bytes_on_disk(folder))
        if rng.random() < 0.05:
            counts["folders deleted"] += 1
            shutil.rmtree(folder, ignore_errors=True)
        else:
            counts["files damaged"] += 1
            damage(folder, rng)
    counts.update({"reads of killed processes": checked.value, "wrong reads": wrong.value})
    results.put((counts, peaks))
