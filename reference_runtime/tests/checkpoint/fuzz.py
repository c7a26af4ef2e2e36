"""Fuzzes the checkpoint reader under a memory cap: `python fuzz.py [--seconds N] CORPUS`. Needs atheris.

An input's first byte says what the rest is: a whole index, a block or a Snappy block (given right checksums
here, or no mutation would reach the parser behind them), a data file, or a state file. Anything but a value
or a status that blames the input is a finding. `test_fuzz.py` runs the same target on seeded mutations.
"""

import argparse
import contextlib
import errno
import resource
import sys
from pathlib import Path

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["reference_runtime.checkpoint"]):
        import reference_runtime.checkpoint

import builders
import numpy as np

import reference_runtime as rr
from reference_runtime.checkpoint._format import state, table
from reference_runtime.checkpoint._format.primitives import Damaged
from reference_runtime.checkpoint._reading.locating import Found
from reference_runtime.checkpoint._stores.local import LocalStorage

INDEX, BLOCK, SNAPPY, DATA, STATE = range(5)
MEMORY_CAP = 2**30
REFUSALS = (rr.DataLossError, rr.InvalidArgumentError, rr.NotFoundError, rr.UnimplementedError)

BUNDLE, ARRAYS = builders.assorted()
BUNDLE.add_variants(b"variant", [b"one", b""])
GOOD_INDEX = table.write_table(sorted(BUNDLE.rows.items()), block_size=100)
GOOD_STATE = rb"""model_checkpoint_path: "/old/\303\251\x41\"-2" # latest
all_model_checkpoint_paths: ["a", 'b\u00e9']; all_model_checkpoint_timestamps: 1.5e9
last_preserved_timestamp: 3
"""
SEEDS = [
    bytes([INDEX]) + GOOD_INDEX,
    bytes([BLOCK]) + BUNDLE.block(),
    bytes([BLOCK]) + builders.assorted("big")[0].block(),
    bytes([SNAPPY]) + builders.snappy(BUNDLE.block()),
    bytes([DATA]) + BUNDLE.data,
    bytes([STATE]) + GOOD_STATE,
]


class MemoryFile:
    version = None

    def __init__(self, data):
        self.data, self.size = np.frombuffer(data, np.uint8), len(data)

    def read_into(self, buffer, offset):
        assert offset + len(buffer) <= self.size
        buffer[:] = self.data[offset : offset + len(buffer)]


class MemoryStorage(LocalStorage):
    def __init__(self, files):
        self.files = files

    def open(self, path):
        if path not in self.files:
            raise FileNotFoundError(errno.ENOENT, "missing", path)
        return MemoryFile(self.files[path])


def check(case):
    """Returns how many values were read."""
    kind, payload = case[0] % 5 if case else INDEX, case[1:]
    if kind == STATE:
        return check_state(payload)
    index = {INDEX: payload, DATA: GOOD_INDEX}.get(kind) or builders.index_around(
        [payload], int(kind == SNAPPY)
    )
    data = payload if kind == DATA else BUNDLE.data
    storage = MemoryStorage({"m.index": index, "m.data-00000-of-00001": data})
    try:
        checkpoint = rr.checkpoint.Checkpoint("m", storage, Found("m", storage.open("m.index")))
    except REFUSALS:
        return 0
    problems, count = checkpoint.verify(), 0
    for name in checkpoint:
        try:
            array = checkpoint[name]
        except rr.UnimplementedError:
            continue
        except REFUSALS:
            assert name in problems
            continue
        assert name not in problems
        assert (array.shape, array.dtype) == (checkpoint.shape(name), checkpoint.dtype(name))
        assert array.size <= len(data)
        if kind == DATA:
            assert array.tolist() == ARRAYS[name].tolist()
        count += 1
    return count


def check_state(payload):
    with contextlib.suppress(Damaged):
        parsed = state.parse(payload)
        again = state.parse(state.render(parsed))
        assert (again.latest, again.history) == (parsed.latest, parsed.history)
        return 1
    return 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder for the corpus and the findings")
    parser.add_argument("--seconds", type=int, default=600)
    args = parser.parse_args()
    args.corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS):
        (args.corpus / f"seed-{number}").write_bytes(seed)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    flags = [f"-max_total_time={args.seconds}", "-timeout=10", f"-artifact_prefix={args.corpus}/"]
    atheris.Setup([sys.argv[0], str(args.corpus), *flags], lambda case: check(case) and None)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
