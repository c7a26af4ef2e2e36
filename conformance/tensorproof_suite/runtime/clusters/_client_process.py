"""A client in a process of its own, which a case can kill."""

import os
import sys
from multiprocessing.connection import Connection
from typing import Any

from tensorproof import Severity
from tensorproof.checks import Mismatch, note_call
from tensorproof.optional import UnsupportedHere
from tensorproof_suite._children import Child, ChildError, NoAnswer
from tensorproof_suite.runtime._support import threads
from tensorproof_suite.runtime._support.context import show_call
from tensorproof_suite.runtime._support.optional.cluster import Cluster

# It closes what it inherits, which could keep a connection of this process's backend open.
_BOOT = f"""import os, sys; os.closerange(3, 2**16); sys.path[:] = sys.argv[1:]
from {__package__}._client_program import serve; serve()"""


def _spawn(pipe: Connection) -> int:
    """The pipe is its standard input. What its backend prints goes to standard error."""
    streams = [(os.POSIX_SPAWN_DUP2, pipe.fileno(), 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    command = [sys.executable, "-c", _BOOT, *sys.path]
    return os.posix_spawn(sys.executable, command, os.environ, file_actions=streams)


class ClientProcess:
    """It joins every worker, in the case's mode, and is killed when the case ends.

    The commands are the methods of `_client_program.Commands`. The credential goes through a pipe.
    """

    def __init__(self, cluster: Cluster, *, isolated: bool = False) -> None:
        if os.name != "posix":
            raise UnsupportedHere("a client in another process needs a POSIX system")
        self._cluster = cluster
        self._child = Child(_spawn)
        cluster.on_close(self.kill)
        options = {"asynchronous": cluster.asynchronous, "isolate_session_state": isolated}
        note_call(f"in a new process: context({options}) and set_cluster")
        self._child.send(("join", cluster.workers.backend, options, cluster.definition()))
        self.answer()

    def call(self, command: str, *arguments: object) -> Any:
        self.begin(command, *arguments)
        return self.answer()

    def update(self) -> None:
        note_call("in the other process: update_cluster")
        self._child.send(("update", self._cluster.definition()))
        self.answer()

    def begin(self, command: str, *arguments: object) -> None:
        note_call(f"in the other process: {show_call(command, arguments)}")
        self._child.send((command, *arguments))

    def answer(self) -> Any:
        """The result of the command that was begun, or its error."""
        try:
            return self._child.answer(threads.PATIENCE_SECONDS)
        except ChildError as error:
            raise Mismatch(expected="a result or a status", got=str(error)) from None
        except NoAnswer:
            got = f"none in {threads.PATIENCE_SECONDS:g} s"
            if self._child.status is not None:
                got = f"the end of the client's process, with status {self._child.status}"
            raise Mismatch(expected="an answer", got=got, severity=Severity.CRITICAL) from None

    def kill(self) -> None:
        self._child.close()
