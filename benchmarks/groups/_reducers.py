"""Processes of a peer that all-reduce a tensor among themselves, each time that they are told to."""

import json
import select
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from typing import Self

_PATIENCE = 180

_TENSORFLOW = """
cluster = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": rank}}
os.environ["TF_CONFIG"] = json.dumps(cluster)
import tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
x = tf.constant(values)

def prepare():
    pass

@tf.function
def reduce():
    return tf.raw_ops.CollectiveReduceV2(
        input=x, group_size=len(addresses), group_key=77, instance_key=77, ordering_token=[],
        merge_op="Add", final_op="Id", communication_hint="ring",
    )
"""
_GLOO = """
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
import torch, torch.distributed
torch.set_num_threads(1)
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=len(addresses))
x = torch.empty(size)

def prepare():
    x.copy_(torch.from_numpy(values))

def reduce():
    torch.distributed.all_reduce(x)
    return x
"""
_PROGRAM = """
import json, os, sys
import numpy as np
answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
rank, addresses, folder, size = json.loads(sys.argv[1])
values = np.full(size, rank + 1, np.float32)
{library}
for command in map(str.strip, sys.stdin):
    if command == "prepare":
        result = prepare()
    elif command == "reduce":
        result = reduce()
    print(np.unique(result.numpy()).tolist() if command == "read" else [], file=answers, flush=True)
os._exit(0)
"""
LIBRARIES = {"TensorFlow": _TENSORFLOW, "Gloo": _GLOO}


class Reducers:
    """Member n has `size` float32 elements, each n + 1."""

    def __init__(self, library: str, count: int, size: int) -> None:
        with ExitStack() as probes:
            listeners = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
            addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in listeners]
        program = _PROGRAM.format(library=LIBRARIES[library])
        self._members: list[subprocess.Popen[bytes]] = []
        with ExitStack() as running:
            folder = running.enter_context(tempfile.TemporaryDirectory())
            for rank in range(count):
                command = [sys.executable, "-c", program, json.dumps([rank, addresses, folder, size])]
                member = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
                self._members.append(running.enter_context(member))
                running.callback(member.kill)
            self._running = running.pop_all()

    def tell(self, command: str) -> list[list[float]]:
        """To prepare, reduce or read. For the last, each answers with the distinct values of its result."""
        answers = []
        for member in self._members:
            assert member.stdin is not None
            member.stdin.write(f"{command}\n".encode())
        for member in self._members:
            assert member.stdout is not None
            if not select.select([member.stdout], [], [], _PATIENCE)[0]:
                raise TimeoutError(f"a member did not {command} within {_PATIENCE} s")
            answers.append(json.loads(member.stdout.readline()))
        return answers

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()
