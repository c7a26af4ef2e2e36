"""Clusters

One client and its workers share a host. TensorFlow 2.22's worker is a Python process running
`tf.distribute.Server`. Its client calls the generated op wrappers inside one device scope, on a synchronous
and on an asynchronous executor, of which the faster counts. It has streaming RPCs, one thread in each pool
and no oneDNN: its defaults are no faster. Arrays enter and leave its client without a copy. We use a
`LocalCluster` and a context as they come. Inputs are 2x2 float32 unless a row says otherwise.
"""

import functools
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import reference_runtime as rr
from benchmarks import Bench, Measurement, Side, Trial, at_most, faster, flat, installed, loopback_only, row
from benchmarks.groups import _tensorflow
from benchmarks.groups._reducers import Reducers
from benchmarks.groups._tensorflow import internal, tensorflow
from benchmarks.groups._tensorflow_worker import DEVICE, TensorFlowWorker

ENVIRONMENT = {**_tensorflow.ENVIRONMENT, "GRPC_FAIL_FAST": "true"}

TENSORFLOW = [installed("tensorflow"), loopback_only]
MIB = 1 << 20

X = np.array([[1, 2], [3, 4]], np.float32)

_Put = Callable[[Any], Any]
_Add = Callable[[Any, Any], Any]
_Fetch = Callable[[Any], Any]
_Work = Callable[[_Put, _Add, _Fetch], Callable[[], Any]]
"""Given a side's ways to put an array on its worker, to add there and to fetch, the call to time."""


@contextmanager
def _our_worker(host: str = "127.0.0.1") -> Iterator[tuple[rr.LocalCluster, rr.Context]]:
    with rr.LocalCluster(host=host) as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:
        yield cluster, ctx


def _their_put(array: Any) -> Any:
    """Inside the worker's device scope. DLPack spares it a local copy of the array."""
    shared = tensorflow().experimental.dlpack.from_dlpack(array.__dlpack__())
    return internal("ops.gen_array_ops").identity(shared)


def _their_fetch(tensor: Any) -> Any:
    """Its `numpy()` without the copy that this ends with."""
    return tensor._numpy()


def _compare(
    bench: Bench,
    work: _Work,
    expected: Any,
    *,
    batches: int = 1,
    calls: int = 1,
    rounds: int,
    tls: bool = False,
) -> Measurement:
    context, add_v2 = internal("eager.context"), internal("ops.gen_math_ops").add_v2

    def side(name: str, call: Callable[[], Any], mode: int = context.SYNC) -> Side:
        def run(trial: Trial) -> None:
            for _ in range(batches):
                with context.execution_mode(mode), trial.timed(calls):
                    for _ in range(calls):
                        result = call()
                trial.check(result, expected)

        run(Trial(time.perf_counter))  # the first use of an op is slower
        return Side(name, run)

    def ours(name: str, host: str) -> Side:
        cluster, ctx = running.enter_context(_our_worker(host))
        put = functools.partial(ctx.tensor, device=cluster.device(0))
        return side(name, work(put, rr.Tensor.__add__, rr.Tensor.numpy))

    with ExitStack() as running, TensorFlowWorker(), tensorflow().device(DEVICE):
        return bench.compare(
            ours("ours", "127.0.0.1"),
            side("TensorFlow", work(_their_put, add_v2, _their_fetch)),
            side("TensorFlow, asynchronous", work(_their_put, add_v2, _their_fetch), context.ASYNC),
            beside=[ours("ours, with TLS", "0.0.0.0")] if tls else [],
            rounds=rounds,
        )


@row(faster(5), needs=TENSORFLOW)
def op_and_fetch(bench: Bench) -> Measurement:
    """A remote `a + a`, with its result fetched.

    Fourteen runs on an idle machine gave 5.0x to 6.0x, with a median of 5.2x. The trip wakes four threads in
    turn: the client's writer, the worker, the client's reader and the caller. A byte takes 60 µs there and
    back on a bare socket, which wakes two. Writing on the caller's thread would save a fifth of the time, but
    Ctrl-C could then cut a frame, and so end the session.
    """

    def work(put: _Put, add: _Add, fetch: _Fetch) -> Callable[[], Any]:
        a = put(X)
        return lambda: fetch(add(a, a))

    return _compare(bench, work, X + X, batches=5, calls=20, rounds=15)


@row(faster(5), needs=TENSORFLOW)
def chain_of_1000_ops(bench: Bench) -> Measurement:
    """A chain of 1,000 remote ops, with the last result fetched."""

    def work(put: _Put, add: _Add, fetch: _Fetch) -> Callable[[], Any]:
        a = put(X)
        return lambda: fetch(functools.reduce(add, [a] * 1001))

    return _compare(bench, work, X * 1001, rounds=7)


@row(faster(2), needs=TENSORFLOW)
def round_trip_64_mib(bench: Bench) -> Measurement:
    """64 MiB to a worker, `a + a` there, and back.

    The worker with TLS listens beyond loopback, which turns that on, and is reached over loopback too.
    """
    array = np.arange(16 * MIB, dtype=np.float32)

    def work(put: _Put, add: _Add, fetch: _Fetch) -> Callable[[], Any]:
        return lambda: fetch(add(a := put(array), a))

    return _compare(bench, work, array + array, rounds=5, tls=True)


@contextmanager
def _our_team(count: int) -> Iterator[tuple[rr.LocalCluster, rr.ParallelDevice, rr.Tensor]]:
    """Worker n has 64 MiB of float32, each n + 1."""
    with rr.LocalCluster(count) as cluster, rr.Context(gpus=0, cluster=cluster) as ctx:
        team = ctx.parallel_device([cluster.device(number) for number in range(count)])
        ones = [ctx.tensor(np.float32(number + 1), cluster.device(number)) for number in range(count)]
        shape = team.replicate(np.array([16 * MIB]))
        yield cluster, team, ctx.execute("Fill", [shape, team.pack(ones)], device=team.name)[0] * 1


def _distinct(team: rr.ParallelDevice, tensor: rr.Tensor) -> list[list[float]]:
    return [
        sorted({float(array.min()), float(array.max())}) for array in map(np.asarray, team.unpack(tensor))
    ]


def _all_reduce_beside(bench: Bench, library: str) -> Measurement:
    def ours(trial: Trial) -> None:
        with trial.timed():
            total = team.all_reduce(x)
        trial.check(_distinct(team, total), [[10.0]] * 4)

    def theirs(trial: Trial) -> None:
        reducers.tell("prepare")
        with trial.timed():
            reducers.tell("reduce")
        trial.check(reducers.tell("read"), [[10.0]] * 4)

    with _our_team(4) as (_, team, x), Reducers(library, 4, 16 * MIB) as reducers:
        for side in ours, theirs:  # the first one makes the connections
            side(Trial(time.perf_counter))
        return bench.compare(Side("ours", ours), Side(library, theirs), rounds=9)


@row(faster(1), needs=TENSORFLOW)
def all_reduce_beside_tensorflow(bench: Bench) -> Measurement:
    """An all-reduce of 64 MiB on 4 workers, beside TensorFlow's.

    Each of its four processes runs the ring form of CollectiveReduceV2, in a function.
    """
    return _all_reduce_beside(bench, "TensorFlow")


@row(faster(1 / 1.5), needs=[installed("torch"), loopback_only])
def all_reduce_beside_gloo(bench: Bench) -> Measurement:
    """The same, beside PyTorch's Gloo.

    Gloo writes the result over its input, and restoring that input is not timed. We make a new tensor.
    """
    return _all_reduce_beside(bench, "Gloo")


def _socket_bytes(pids: list[int]) -> Any:
    """What each process has sent and received on its open connections, as the kernel counts it."""
    listing = subprocess.run(["ss", "-HtinpO"], capture_output=True, text=True, check=True, timeout=60).stdout
    lines = [[line for line in listing.splitlines() if f"pid={pid}," in line] for pid in pids]
    return np.array(
        [sum(map(int, re.findall(r"bytes_(?:acked|received):(\d+)", " ".join(own)))) for own in lines]
    )


@row(at_most(1.3, "times"), needs=[lambda: None if shutil.which("ss") else "it needs ss, of iproute2"])
def all_reduce_bytes_by_workers(bench: Bench) -> Measurement:
    """Bytes through the busiest worker in that all-reduce, at 16 workers against 4."""

    def busiest(trial: Trial, count: int) -> float:
        with _our_team(count) as (cluster, team, x):
            pids = [cluster.pid(number) for number in range(count)]
            before, total = _socket_bytes(pids), team.all_reduce(x)
            most = float((_socket_bytes(pids) - before).max())
            trial.check(_distinct(team, total), [[count * (count + 1) / 2]] * count)
        trial.note(f"MiB in and out at {count}", most / MIB)
        return most

    return bench.bound(lambda trial: busiest(trial, 16) / busiest(trial, 4), rounds=1)


def _our_result(cluster: rr.LocalCluster, ctx: rr.Context, number: int = 0) -> Any:
    a = ctx.tensor(X, cluster.device(number))
    return (a + a).numpy()


def _their_result() -> Any:
    with tensorflow().device(DEVICE):
        a = _their_put(X)
        return internal("ops.gen_math_ops").add_v2(a, a).numpy()


def _status(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"\n{field}:")[2].split()[0])


def _note_memory(trial: Trial, pid: int, with_parent: bool = False) -> None:
    counted = [pid, _status(pid, "PPid")] if with_parent else [pid]
    trial.note("MiB", sum(_status(each, "VmRSS") for each in counted) / 1024)


def _in_a_fifth_of_the_memory(found: Measurement) -> Measurement:
    return found.provided("in a fifth of the memory", 5 * found.ours.facts["MiB"] <= found.peer.facts["MiB"])


@row(faster(10), needs=TENSORFLOW)
def start_to_first_result(bench: Bench) -> Measurement:
    """From nothing to a worker's first result.

    Each client has imported its library; the time is for starting every other process, joining, one op and
    its result. Memory is resident memory. Ours is that of the worker plus that of the fork server, so the
    pages that the two share count twice. TensorFlow imports JAX and other packages if it finds them, which
    flatters us, so this row and the next ran with only the `tensorflow` extra installed.
    """
    tensorflow()

    def ours(trial: Trial) -> None:
        with ExitStack() as running:
            with trial.timed():
                cluster, ctx = running.enter_context(_our_worker())
                result = _our_result(cluster, ctx)
            _note_memory(trial, cluster.pid(0), with_parent=True)
        trial.check(result, X + X)

    def theirs(trial: Trial) -> None:
        with ExitStack() as running:
            with trial.timed():
                worker = running.enter_context(TensorFlowWorker())
                result = _their_result()
            _note_memory(trial, worker.pid)
        trial.check(result, X + X)

    return _in_a_fifth_of_the_memory(bench.compare(Side("ours", ours), Side("TensorFlow", theirs)))


@row(faster(10), needs=TENSORFLOW)
def replace_to_first_result(bench: Bench) -> Measurement:
    """Replacing a worker, up to the new one's first result."""

    def ours(trial: Trial) -> None:
        old = cluster.pid(0)
        with trial.timed():
            cluster.replace(0)
            ctx.update_cluster(cluster)
            result = _our_result(cluster, ctx)
        _note_memory(trial, cluster.pid(0), with_parent=True)
        trial.check(cluster.pid(0) != old, True)
        trial.check(result, X + X)

    def theirs(trial: Trial) -> None:
        with trial.timed():
            worker.replace()
            result = _their_result()
        _note_memory(trial, worker.pid)
        trial.check(result, X + X)

    with _our_worker() as (cluster, ctx), TensorFlowWorker() as worker:
        found = bench.compare(Side("ours", ours), Side("TensorFlow", theirs), rounds=3)
    return _in_a_fifth_of_the_memory(found)


@row(flat())
def start_by_workers(bench: Bench) -> Measurement:
    """Starting, joining, using and ending a worker, of 2 or of 16.

    The fork server is running already: its cost would be shared out among the workers, and hide their growth.
    """

    def side(server: rr.ForkServer, count: int) -> Side:
        def run(trial: Trial) -> None:
            with (
                trial.timed(count),
                rr.LocalCluster(count, fork_server=server) as cluster,
                rr.Context(gpus=0, cluster=cluster) as ctx,
            ):
                results = [_our_result(cluster, ctx, number) for number in range(count)]
            trial.check(results, np.stack([X + X] * count))

        return Side(f"{count} workers", run)

    with rr.ForkServer() as server:
        return bench.growth(side(server, 2), side(server, 16), rounds=9)


@row(flat())
def chain_by_workers(bench: Bench) -> Measurement:
    """A chain of 100 ops on each of 2 or of 16 workers, and its result."""
    return _on_each_worker(bench, ops=100, chains=32)


@row(flat())
def op_and_fetch_by_workers(bench: Bench) -> Measurement:
    """One op on each of 2 or of 16 workers, and its result.

    The size of the cluster costs nothing: using 2 workers of 64 takes as long as using 2 of 2. But the more
    workers take turns on two cores, the more CPU time the same code takes. From 2 workers to 16, a worker's
    time for one op rises from 130 to 300 µs, and the client's from 220 to 285 µs. The rise is spread over the
    whole interpreter, so cold processor caches are the likely cause. The median of seven runs was 1.68x.
    """
    return _on_each_worker(bench, ops=1, chains=320)


def _on_each_worker(bench: Bench, ops: int, chains: int) -> Measurement:
    def side(running: ExitStack, count: int) -> Side:
        cluster = running.enter_context(rr.LocalCluster(count))
        ctx = running.enter_context(rr.Context(gpus=0, cluster=cluster))
        inputs = [ctx.tensor(X, cluster.device(number)) for number in range(count)]

        def run(trial: Trial) -> None:
            with trial.timed(chains):
                for _ in range(chains // count):
                    ends = [sum([a] * ops, a) for a in inputs]
                    results = [end.numpy() for end in ends]
            trial.check(results, np.stack([X * (ops + 1)] * count))

        return Side(f"{count} workers", run)

    with ExitStack() as running:
        return bench.growth(side(running, 2), side(running, 16), rounds=15)
