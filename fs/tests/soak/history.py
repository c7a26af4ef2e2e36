"""The objects of the soak, and what each of their versions holds."""

import functools
import multiprocessing
import random

FORK = multiprocessing.get_context("fork")
BLOCK = 4096
MAX_BYTES = 64 * BLOCK
MAX_DISK_BYTES = 128 * BLOCK
NAMES = [f"small{number}" for number in range(6)] + [f"large{number}" for number in range(12)]


@functools.lru_cache(maxsize=128)
def content(name, version):
    rng = random.Random(f"{name} {version}")
    # A size lasts for two versions, so that half of the overwrites leave it unchanged.
    size = random.Random(f"{name} {version // 2}").randint(2, BLOCK if "small" in name else 12 * BLOCK)
    return rng.randbytes(size)


def narrow(versions, name, start, size, data):
    """Those of the versions of which `data` is the asked-for range."""
    return [version for version in versions if content(name, version)[start : start + size] == data]


class History:
    """For each object, the last version known to be stored and the last that may be. Shared by processes."""

    def __init__(self):
        self.stored, self.begun = (FORK.RawArray("q", len(NAMES)) for _ in range(2))
        self.reads = FORK.Value("q", 0)
        self.allowed = FORK.RawValue("q", 0)  # Readers pause here, so that they cannot outrun the faults.
        self.finished = FORK.RawValue("b", 0)
