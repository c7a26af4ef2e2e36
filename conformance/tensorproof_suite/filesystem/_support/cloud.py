"""The GCS server or the proxy as a case sees it: its objects, its faults, and calls that may never answer."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

from tensorproof import FaultProxy, Scratch, Severity, Unsupported
from tensorproof.checks import Mismatch, defer, note_call, note_circumstance
from tensorproof.gcs import Fault, GcsServer, Injection, LoggedRequest, Overwrite, Stall, Status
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
        self._proxy = scratch.subject.proxy if scratch.subject.server is None else None

    @property
    def _server(self) -> GcsServer:
        if self._scratch.subject.server is None:
            raise Unsupported("the subject does not come with a server")
        return self._scratch.subject.server

    @property
    def _injector(self) -> GcsServer | FaultProxy:
        return self._server if self._proxy is None else self._proxy

    @cached_property
    def _store(self) -> Folder:
        """The case's folder, as a client sees it that does not go through the proxy."""
        if self._scratch.subject.other_client is None:
            raise Unsupported("the subject comes with a proxy, but no `other_client`")
        return Folder(self._scratch.subject.other_client, self._folder.path)

    def _ending(self, name: str) -> str:
        """How an object's name ends. A store may have any path before the folder, whose name is random."""
        return self._folder.full(name).removeprefix(self._scratch.folder)

    def close(self) -> None:
        for rule in self._rules:
            rule.remove()
        self._calls.end()

    def plant(self, name: str, data: bytes, **more: str) -> None:
        """Store an object that the subject has never read, and that no cached listing hides."""
        if self._proxy is None:
            plant(self._scratch, self._folder, name, data, None, **more)
        else:
            self._store.create({name: data})
            self._folder.fs.invalidate_cache()

    def put(self, name: str, data: bytes | None) -> None:
        """Replace an object, or with None delete it, behind the subject's back."""
        note_circumstance(CHANGED_BY_ANOTHER)
        if self._proxy is not None:
            note_call(f"# another client {'removes' if data is None else 'writes'} {name!r}")
            self._store.fs.invalidate_cache()
            if data is None:
                self._store.remove(name)
            else:
                self._store.create({name: data})
        elif data is None:
            note_call(f"server.delete({name!r})")
            self._server.delete(*locate(self._folder, name))
        else:
            note_call(f"server.put({name!r}, {brief(data)})")
            self._server.put(*locate(self._folder, name), data)

    def files(self, below: str = "") -> dict[str, bytes]:
        """What the server holds in the folder, or in a directory of it."""
        if self._proxy is not None:
            return Folder(self._store.fs, self._folder.full(below)).files()
        bucket, key = locate(self._folder, below)
        names = self._server.names(bucket, f"{key}/")
        return {name.removeprefix(f"{key}/"): self._server.get(bucket, name) for name in names}

    def key(self, name: str) -> str | None:
        """The name of the Cloud KMS key that an object is under."""
        note_call(f"server.kms_key_name({name!r})")
        return self._server.kms_key_name(*locate(self._folder, name))

    def requests(self, name: str) -> list[LoggedRequest]:
        """Those that the server has had about the object."""
        return [each for each in self._injector.requests if f"/{each.object}".endswith(self._ending(name))]

    def requests_below(self, directory: str) -> list[tuple[str, LoggedRequest]]:
        """Each with what follows the directory in its object's name, or in the prefix that it lists."""
        ending = self._ending(directory)
        named = ((each.object or each.query.get("prefix", ""), each) for each in self._injector.requests)
        return [(name.partition(ending)[2], each) for name, each in named if ending in name]

    def requests_since_the_fault(self) -> list[LoggedRequest]:
        """The latest that met a fault, and all that followed it."""
        log = list(self._injector.requests)
        return log[max((at for at, each in enumerate(log) if each.faults), default=len(log)) :]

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
        return self.inject_unnoted(fault, name, **which)

    def inject_unnoted(self, fault: Fault, name: str | None, **which: Any) -> Injection:
        """For a case that tries many faults, and reports one."""
        pattern = f"*{self._ending(name)}" if name else f"*{self._ending('')}*"
        self._rules.append(self._injector.inject(fault, name=pattern, **which))
        return self._rules[-1]

    def throttling(self) -> Status:
        """What tells a client to slow down: 429 from GCS, and 503 from S3 and Azure."""
        return Status(429 if self._proxy is None else 503)

    def run_replacing(self, name: str, data: bytes, skip: int, action: Callable[[], Any]) -> Any:
        """As `run`. The object is replaced just before a request for its bytes, once `skip` have passed."""
        if self._proxy is None:
            self.inject(Overwrite(data), name, operation="read", skip=skip, times=1)
            return self.run(action)
        rule = self.inject(Stall(), name, operation="read", skip=skip, times=1)
        call = self.start(action)
        self.wait_until(lambda: rule.arrived.is_set() or call.done)
        if rule.arrived.is_set():
            self.put(name, data)
        rule.release()
        return self.finish(call)

    def require_a_fair_fault(self, name: str) -> None:
        """Through a proxy, some faults fail to happen, and some leave no sign that a client could notice."""
        for each in self.requests(name) if self._proxy is not None else ():
            if "ShortBody" in each.faults and each.status == 200:
                raise Unsupported(
                    "the subject asked for no range, so nothing in the reply says that it is short"
                )
            if "IgnoreRange" in each.faults and each.status != 200:
                raise Unsupported(
                    "the store checks a signature that covers the range, so it cannot be left out"
                )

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
        return len(self._injector.requests) + self._injector.requests.dropped
