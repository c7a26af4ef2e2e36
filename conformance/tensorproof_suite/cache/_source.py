"""What a cache under test fetches from: files in memory, a log of fetches, and ways to hold or fail one."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from tensorproof.checks import note_call, note_circumstance

_LONGEST_HOLD = 60.0  # Seconds. A case releases its gates as it ends; this is for one that is cut short.


class FetchFailed(OSError):
    """Raised by a fetch on purpose."""


@dataclass(eq=False)
class Gate:
    """Holds the fetches that take in one byte of one file, until it is opened."""

    key: str
    offset: int
    times: int | None
    arrived: threading.Event = field(default_factory=threading.Event)
    opened: threading.Event = field(default_factory=threading.Event)
    reply: Callable[[bytes], bytes] = bytes

    def open(self, error: BaseException | None = None) -> None:
        """Let the fetches go on: they raise `error`, or give what the file held when they began."""
        note_call(f"# the fetch of {self.key!r} at {self.offset} {f'raises {error!r}' if error else 'ends'}")

        def fail(_: bytes) -> bytes:
            assert error is not None
            raise error

        if error:
            note_circumstance("when a fetch fails")
            self.reply = fail
        self.opened.set()


class Source:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.fetches: list[tuple[str, int, int]] = []
        self._gates: list[Gate] = []
        self._lock = threading.Lock()  # Guards the gates' counts.
        self._versions = 0

    def put(self, key: str, size: int) -> bytes:
        """Make or replace a file. No byte of it is 0, or equal to the one that it replaces."""
        self._versions += 1
        if old := self.files.get(key):
            note_call(f"# {key!r} is replaced")
            note_circumstance("when the file is replaced")
        data = bytes(byte % 255 + 1 for byte in random.Random(self._versions).randbytes(size))
        if old:
            data = bytes(byte % 255 + 1 for byte in old[:size]) + data[len(old) :]
        self.files[key] = data
        return data

    def fetch(self, key: str, offset: int, size: int) -> bytes:
        data = self.files[key][offset : offset + size]
        with self._lock:
            self.fetches.append((str(key), offset, size))
            gate = next((g for g in self._gates if _catches(g, key, range(offset, offset + size))), None)
            if gate is None:
                return data
            if gate.times is not None:
                gate.times -= 1
        gate.arrived.set()
        gate.opened.wait(_LONGEST_HOLD)
        return gate.reply(data)

    def hold(self, key: str, offset: int, *, times: int | None = 1) -> Gate:
        note_call(f"# {'the next' if times else 'every'} fetch of {key!r} at {offset} is held")
        note_circumstance("with a fetch under way")
        return self._add(Gate(key, offset, times))

    def fail(self, key: str, offset: int, error: BaseException) -> None:
        self._add(Gate(key, offset, 1)).open(error)

    def reply_with(self, key: str, offset: int, reply: bytes) -> None:
        note_call(f"# the next fetch of {key!r} at {offset} gives {len(reply)} bytes")
        note_circumstance("when a fetch has the wrong length")
        self._add(Gate(key, offset, 1, reply=lambda _: reply)).opened.set()

    def open_all(self) -> None:
        for gate in self._gates:
            gate.opened.set()

    def _add(self, gate: Gate) -> Gate:
        with self._lock:
            self._gates.append(gate)
        return gate


def _catches(gate: Gate, key: str, wanted: range) -> bool:
    return gate.times != 0 and gate.key == key and gate.offset in wanted


class Clock:
    """Stands still until it is set."""

    def __init__(self, now: float = 1000.0) -> None:
        self.now = now

    def __call__(self) -> float:
        return self.now

    def advance(self, seconds: float) -> None:
        note_call(f"# the clock advances by {seconds:g} s")
        note_circumstance("as time passes")
        self.now += seconds
