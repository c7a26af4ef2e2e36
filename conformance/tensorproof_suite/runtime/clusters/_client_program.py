"""What a client in a process of its own runs. It imports little, so that it starts when its backend does."""

import os
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from tensorproof import ContextOptions, Handle, StatusError, Unsupported, load_backend
from tensorproof.optional import ClusterDef
from tensorproof_suite._children import ChildError

_FLOAT32 = np.dtype("float32")


class Commands:
    """Variables are float32 vectors with one value throughout, or scalars. Every handle is kept."""

    def __init__(self) -> None:
        self._context: Any = None
        self._handles: list[Handle] = []

    def join(self, backend: str, options: dict[str, Any], cluster: ClusterDef) -> None:
        self._context = load_backend(backend).context(ContextOptions(**options))
        self._context.set_cluster(cluster, None)

    def update(self, cluster: ClusterDef) -> None:
        self._context.update_cluster(cluster, None)

    def upload(self, device: str, value: float, shape: Sequence[int]) -> None:
        self._upload(device, value, shape)
        self._context.barrier()

    def assign(self, device: str, name: str, value: float, shape: Sequence[int]) -> None:
        inputs = [self._variable(device, name, shape), self._upload(device, value, shape)]
        self._context.execute("AssignVariableOp", inputs, {}, None, 0)
        self._context.barrier()

    def count(self, device: str, name: str, times: int) -> None:
        inputs = [self._variable(device, name, []), self._upload(device, 1, [])]
        for _ in range(times):
            self._context.execute("AssignAddVariableOp", inputs, {}, None, 0)
        self._context.barrier()

    def read(self, device: str, name: str) -> Any:
        value = self._run("ReadVariableOp", [self._variable(device, name, [])], {"dtype": _FLOAT32}, None)
        self._context.barrier()
        return self._context.download(value).tolist()

    def _upload(self, device: str, value: float, shape: Sequence[int]) -> Handle:
        self._handles.append(self._context.upload(np.full(shape, value, _FLOAT32), device))
        return self._handles[-1]

    def _variable(self, device: str, name: str, shape: Sequence[int]) -> Handle:
        attrs = {"dtype": _FLOAT32, "shape": tuple(shape), "shared_name": name}
        return self._run("VarHandleOp", [], attrs, device)

    def _run(self, op: str, inputs: list[Handle], attrs: dict[str, Any], device: str | None) -> Handle:
        self._handles += self._context.execute(op, inputs, attrs, device, 1)
        return self._handles[-1]


def serve() -> None:
    """Until its input ends, as it does when the suite's process dies."""
    # A copy, so that the pipe stays open until the process has its exit status.
    pipe, commands = Connection(os.dup(0)), Commands()
    with suppress(EOFError, OSError):
        while True:
            name, *arguments = pipe.recv()
            try:
                pipe.send(getattr(commands, name)(*arguments))
            except StatusError as error:
                pipe.send(StatusError(error.code, error.message))
            except Unsupported as error:
                pipe.send(Unsupported(str(error)))
            except Exception:
                pipe.send(ChildError(traceback.format_exc()))
    os._exit(0)
