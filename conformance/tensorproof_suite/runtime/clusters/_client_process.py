"""A client in a process of its own, which a case can kill."""

import json
import os
import selectors
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from tensorproof import StatusError, Unsupported
from tensorproof.checks import Mismatch, note_call
from tensorproof.optional import UnsupportedHere
from tensorproof_suite.runtime._support import threads
from tensorproof_suite.runtime._support.context import show_call
from tensorproof_suite.runtime._support.optional.cluster import Cluster

_BOOT = f"import sys; sys.path[:] = sys.argv[1:]; from {__package__}.client_program import serve; serve()"


class ClientProcess:
    """It joins every worker, in the case's mode, and is killed when the case ends.

    The commands are the methods of `client_program.Commands`. The credential goes through a pipe.
    """

    def __init__(self, cluster: Cluster, *, isolated: bool = False) -> None:
        if os.name != "posix":  # Nowhere else can a wait on a pipe have a deadline.
            raise UnsupportedHere("a client in another process needs a POSIX system")
        self._cluster = cluster
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, *sys.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._commands, self._answers = self._process.stdin, self._process.stdout
        cluster.on_close(self.kill)
        options = {"asynchronous": cluster.asynchronous, "isolate_session_state": isolated}
        note_call(f"in a new process: context({options}) and set_cluster")
        self._send("join", cluster.workers.backend, options, asdict(cluster.definition()))
        self.answer()

    def call(self, command: str, *arguments: object) -> Any:
        self.begin(command, *arguments)
        return self.answer()

    def update(self) -> None:
        note_call("in the other process: update_cluster")
        self._send("update", asdict(self._cluster.definition()))
        self.answer()

    def begin(self, command: str, *arguments: object) -> None:
        note_call(f"in the other process: {show_call(command, arguments)}")
        self._send(command, *arguments)

    def answer(self) -> Any:
        """The result of the command that was begun, or its error."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._answers, selectors.EVENT_READ)
            if not selector.select(threads.PATIENCE_SECONDS):
                raise Mismatch(expected="an answer", got=f"none in {threads.PATIENCE_SECONDS:g} s")
        match json.loads(self._answers.readline() or "null"):
            case {"value": value}:
                return value
            case {"status": [code, message]}:
                raise StatusError(code, message)
            case {"unsupported": what}:
                raise Unsupported(what)
            case {"exception": traceback}:
                raise Mismatch(expected="a result or a status", got=traceback)
        status = self._process.wait(threads.PATIENCE_SECONDS)
        raise Mismatch(expected="an answer", got=f"the end of the client's process, with status {status}")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait(threads.PATIENCE_SECONDS)
        self._answers.close()
        with suppress(BrokenPipeError):
            self._commands.close()

    def _send(self, *command: object) -> None:
        with suppress(BrokenPipeError):  # `answer` reports it
            print(json.dumps(command), file=self._commands, flush=True)
