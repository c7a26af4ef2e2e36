"""The bundled server as a case sees it: its own objects, its own faults, and calls that may never answer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorproof import Scratch, Severity, Unsupported
from tensorproof.checks import Mismatch, defer, note_call, note_circumstance
from tensorproof.gcs import Fault, GcsServer, Injection, LoggedRequest
from tensorproof.waits import patience
from tensorproof_suite._children import in_child
from tensorproof_suite._waiting import Call, Calls, wait_until
from tensorproof_suite.filesystem._support.client import CHANGED_BY_ANOTHER, Client, brief
from tensorproof_suite.filesystem._support.folder import Folder
from tensorproof_suite.filesystem._support.server import locate, plant

# Seconds. The clauses' texts and the manual state these.
DEADLINE = 0.5
GRACE = 2.5
SILENCE = 4.0  # Longer than the pause before a retry.
FORK_SILENCE = 3.0


class Cloud:
    """Names are relative to the case's folder, and no fault reaches outside it."""

    def __init__(self, scratch: Scratch, folder: Folder) -> None:
        self._scratch = scratch
        self._folder = folder
        self._rules: list[Injection] = []
        self._calls = Calls()

    @property
    def _server(self) -> GcsServer:
        if self._scratch.subject.server is None:
            raise Unsupported("the subject does not come with a server")
        return self._scratch.subject.server

    def close(self) -> None:
        for rule in self._rules:
            rule.remove()
        self._calls.end()

    def plant(self, name: str, data: bytes, **more: str) -> None:
        """Store an object that the subject has never read, and that no cached listing hides."""
        plant(self._scratch, self._folder, name, data, None, **more)

    def put(self, name: str, data: bytes | None) -> None:
        """Replace an object, or with None delete it, behind the subject's back."""
        note_circumstance(CHANGED_BY_ANOTHER)
        if data is None:
            note_call(f"server.delete({name!r})")
            self._server.delete(*locate(self._folder, name))
        else:
            note_call(f"server.put({name!r}, {brief(data)})")
            self._server.put(*locate(self._folder, name), data)

    def files(self) -> dict[str, bytes]:
        """What the server holds in the folder."""
        bucket, key = locate(self._folder, "")
        names = self._server.names(bucket, f"{key}/")
        return {name.removeprefix(f"{key}/"): self._server.get(bucket, name) for name in names}

    def key(self, name: str) -> str | None:
        """The name of the Cloud KMS key that an object is under."""
        note_call(f"server.kms_key_name({name!r})")
        return self._server.kms_key_name(*locate(self._folder, name))

    def requests(self, name: str) -> list[LoggedRequest]:
        """Those that the server has had about the object."""
        return [
            each for each in self._server.requests if (each.bucket, each.object) == locate(self._folder, name)
        ]

    def downloaded(self, name: str) -> int:
        """How many of the object's bytes the server has sent, all told."""
        return sum(each.bytes_sent for each in self.requests(name) if each.operation == "read")

    def expect_downloaded_once(self, name: str, size: int) -> None:
        if (sent := self.downloaded(name)) > size:
            got = f"repeated downloads: {sent:,} of {size:,} bytes"
            defer(Mismatch(expected="each byte to be downloaded once", got=got, severity=Severity.MINOR))

    def in_child(self, action: Callable[[], bytes]) -> bytes:
        return in_child(action, FORK_SILENCE)

    def inject(self, fault: Fault, name: str | None = None, **which: Any) -> Injection:
        """Strike the requests about one object, or else about anything in the folder."""
        shown = "".join(f", {key}={value!r}" for key, value in {"name": name, **which}.items() if value)
        note_call(f"server.inject({fault!r}{shown})")
        note_circumstance(f"under the fault {type(fault).__name__}")
        bucket, key = locate(self._folder, name or "")
        pattern = key if name else f"{key}*"
        self._rules.append(self._server.inject(fault, bucket=bucket, name=pattern, **which))
        return self._rules[-1]

    def clear_faults(self) -> None:
        """End every fault of this case."""
        note_call("server.clear_faults()")
        for rule in self._rules:
            rule.remove()

    def client_with_deadline(self) -> Client:
        if self._scratch.subject.with_deadline is None:
            raise Unsupported("the subject does not come with `with_deadline`")
        note_call(f"fs = subject.with_deadline({DEADLINE})")
        return Client(self._scratch.subject.with_deadline(DEADLINE), self._folder.path)

    def start(self, action: Callable[[], Any]) -> Call:
        return self._calls.start(action)

    def start_held(self, rule: Injection, action: Callable[[], Any]) -> Call:
        """Start a call, and wait until its request has reached the rule's stall."""
        call = self.start(action)
        self.wait_until(lambda: rule.arrived.is_set() or call.done)
        if not rule.arrived.is_set():
            self.finish(call)
            raise Mismatch(expected="a request for an object that was never read", got="none")
        return call

    def wait_until(self, holds: Callable[[], object]) -> None:
        wait_until(holds, SILENCE, progress=self._requests)

    def settle(self) -> None:
        self._calls.settle(self._requests)

    def finish(self, call: Call) -> Any:
        """The call's result. It may take its time for as long as it keeps making requests."""
        call.expect_done(SILENCE, "a result, an error or another request", self._requests)
        return call.result()

    def run(self, action: Callable[[], Any]) -> Any:
        return self.finish(self.start(action))

    def run_by_deadline(self, action: Callable[[], Any]) -> Any:
        call = self.start(action)
        # Not critical, as a hang is: the server is at fault too, and the call may end when that does.
        if not call.wait(DEADLINE + GRACE):
            got = f"no answer in {patience(DEADLINE + GRACE):g} s"
            raise Mismatch(expected=f"an error soon after the deadline of {DEADLINE} s", got=got)
        return call.result()

    def _requests(self) -> int:
        return len(self._server.requests) + self._server.requests.dropped
