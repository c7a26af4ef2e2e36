"""Reading checkpoints

TensorFlow 2.22 writes the files, which are on a local disk and in the page cache. Each turn opens the
checkpoint anew, and both sides verify the checksum of every tensor that they read. TensorFlow has two readers
that take a name, `tf.train.load_checkpoint` and the `RestoreV2` op, and the faster one counts. The op is
given all its names and dtypes at once, and may use every core; ours uses one.
"""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

import reference_runtime as rr
from benchmarks import Bench, Measurement, Side, Trial, faster, flat, installed, row
from benchmarks.groups._tensorflow import tensorflow

ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}

TENSORFLOW = [installed("tensorflow")]
MANY = 5_000
SMALL, LARGE = (4, 4), (1024, 1024)

Tensors: TypeAlias = dict[str, npt.NDArray[np.float32]]
Reader: TypeAlias = Callable[[str, Sequence[str]], Sequence[object]]


def _tensors(count: int, shape: tuple[int, int]) -> Tensors:
    values = np.random.default_rng(0).random((count, *shape), np.float32)
    return {f"model/layer_{number}/kernel": value for number, value in enumerate(values)}


def _save_with_tensorflow(prefix: str, tensors: Tensors) -> None:
    tensorflow().raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=list(tensors.values()),
    )


@contextmanager
def _saved(tensors: Tensors, save: Callable[[str, Tensors], object]) -> Iterator[str]:
    with tempfile.TemporaryDirectory(prefix="benchmarks-") as folder:
        save(prefix := os.path.join(folder, "ckpt"), tensors)
        yield prefix


def _read(prefix: str, names: Sequence[str]) -> list[object]:
    with rr.checkpoint.open(prefix) as checkpoint:
        return [array for _, array in checkpoint.read_many(names)]


def _load_checkpoint(prefix: str, names: Sequence[str]) -> list[object]:
    reader = tensorflow().train.load_checkpoint(prefix)
    return [reader.get_tensor(name) for name in names]


def _restore_op(prefix: str, names: Sequence[str]) -> list[object]:
    tf, count = tensorflow(), len(names)
    restored: list[object] = tf.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=names, shape_and_slices=[""] * count, dtypes=[tf.float32] * count
    )
    return restored


def _side(name: str, read: Reader, prefix: str, wanted: Tensors, units: int = 1) -> Side:
    names = list(wanted)

    def run(trial: Trial) -> None:
        for _ in range(2):
            with trial.timed(units):
                got = read(prefix, names)
            for array, expected in zip(got, wanted.values(), strict=True):
                trial.check(array, expected)
            del got

    return Side(name, run)


def _against_tensorflow(bench: Bench, stored: Tensors, wanted: Tensors, rounds: int) -> Measurement:
    readers = {"reference": _read, "load_checkpoint": _load_checkpoint, "RestoreV2": _restore_op}
    with _saved(stored, _save_with_tensorflow) as prefix:
        sides = [_side(name, read, prefix, wanted) for name, read in readers.items()]
        return bench.compare(*sides, rounds=rounds)


@row(faster(1), needs=TENSORFLOW)
def open_and_read_large_tensors(bench: Bench) -> Measurement:
    """Opening a checkpoint of 64 tensors of 4 MiB and reading them all."""
    tensors = _tensors(64, LARGE)
    return _against_tensorflow(bench, tensors, tensors, rounds=6)


@row(faster(0.5), needs=TENSORFLOW)
def open_and_read_small_tensors(bench: Bench) -> Measurement:
    """Opening a checkpoint of 5,000 small tensors and reading them all.

    Of our time a tenth is opening, a third decoding entries with protobuf, and the rest one system call for
    each tensor and a dozen small Python calls that check and shape it.
    """
    tensors = _tensors(MANY, SMALL)
    return _against_tensorflow(bench, tensors, tensors, rounds=9)


@row(faster(0.5), needs=TENSORFLOW)
def open_and_read_one_tensor(bench: Bench) -> Measurement:
    """Opening a checkpoint of 5,000 small tensors and reading one.

    Opening decodes every row of the index, so that names out of order, or a row that does not fit, are
    DATA_LOSS at once and cannot hide a tensor. That loop in Python is nine tenths of our time; the checksums
    and the tensor itself are the rest. `RestoreV2` bisects to its one name and checks no other row. Matching
    it would take giving that check up, or compiled code. `load_checkpoint` lists every name, as we do.
    """
    tensors = _tensors(MANY, SMALL)
    name = list(tensors)[MANY // 2]
    return _against_tensorflow(bench, tensors, {name: tensors[name]}, rounds=21)


@row(flat())
def time_for_each_tensor(bench: Bench) -> Measurement:
    """Opening and reading, for each tensor, among ten times as many."""
    usual, larger = _tensors(MANY, SMALL), _tensors(10 * MANY, SMALL)
    with _saved(usual, rr.checkpoint.write) as first, _saved(larger, rr.checkpoint.write) as second:
        return bench.growth(
            _side(f"{len(usual):,} tensors", _read, first, usual, len(usual)),
            _side(f"{len(larger):,} tensors", _read, second, larger, len(larger)),
            rounds=3,
        )
