"""The lock under which the writers of a folder publish, one at a time, from any thread, process or host.

It needs only what every store has: a listing that shows each file that was finished before it began.

- A writer makes a *claim*, a file with a new name, and then lists the folder. It has the lock if no other
  claim counts; otherwise it removes its own and tries again. Of two writers, at least one sees the other.
- A claim does not count once its writer is known to have ended, or once it has *expired*: its holder keeps
  rewriting it, and a waiter who sees no change for `LEASE` seconds puts a mark beside it. No two hosts'
  clocks are compared for that.
- The holder of an expired claim may only have been suspended, and a store cannot be told to refuse its next
  change. So a holder looks for the mark after every change, and if it is there takes the lock again and
  repeats all of its work. Its staged files are kept for that, for `KEEP` seconds.
"""

import contextlib
import hashlib
import itertools
import logging
import os
import posixpath
import random
import re
import secrets
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from time import monotonic, sleep, time

from reference_runtime._core.cancellation import is_cancelled
from reference_runtime._core.errors import AbortedError, CancelledError, DeadlineExceededError
from reference_runtime.checkpoint._format import naming
from reference_runtime.checkpoint._stores.storage import Storage, afresh, read

LEASE = 15.0
KEEP = 24 * 3600.0

_RENEWALS_IN_A_LEASE = 5
_ATTEMPTS = 3
_FIRST_DELAY, _LONGEST_DELAY = 0.004, 1.0
_MARK = ".expired"
_CLAIM = re.compile(
    rf"checkpoint\.lock-(?P<id>{naming.ID})-(?P<stage>{naming.ID})-(?P<machine>[0-9a-f]{{16}})-(?P<pid>\d{{1,9}})"
)
_UNNAMED_MACHINE = secrets.token_bytes(16)

logger = logging.getLogger("reference_runtime.checkpoint")
_in_use: dict[str, int] = {}  # The claims that this process has made and not given up, and on which threads.


class _Expired(Exception):
    pass


class FolderLock:
    def __init__(self, storage: Storage, stage: str, timeout: float) -> None:
        self.files: list[str] = []
        """What the folder had when the lock was taken."""
        self.kept_stages: set[str] = set()
        """The IDs of the stages whose writers may come back for them."""
        self._storage = storage
        self._folder = posixpath.dirname(stage)
        self._stage_id = naming.stage_id(stage)
        self._timeout = timeout
        self._machine = _machine()
        self._claim = ""
        self._claimed_at = 0.0
        self._marks: list[str] = []
        self._watched: dict[str, tuple[bytes, float]] = {}  # What each other claim has said, and since when.

    def run(self, work: Callable[[], None]) -> None:
        """`work` calls `check` around each change to a file that others use. It may be started again."""
        try:
            for _ in range(_ATTEMPTS):
                self._acquire()
                with contextlib.suppress(_Expired):
                    return self._renewing(work)
                self._withdraw()
            raise AbortedError(f"other writers took over {self._shown} {_ATTEMPTS} times: write again")
        finally:
            try:
                self._withdraw()
                self._storage.map(self._storage.remove, self._marks)
            except OSError as error:
                logger.warning("A lock file was left in %s, and will expire: %s", self._shown, error)

    def check(self) -> None:
        mark = self._path(self._claim + _MARK)
        if self._storage.open_if_any(mark) or time() > self._claimed_at + KEEP:
            self._marks.append(mark)
            raise _Expired

    @property
    def _shown(self) -> str:
        return self._storage.describe(self._folder)

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)

    def _acquire(self) -> None:
        deadline, delay, others = monotonic() + LEASE + self._timeout, _FIRST_DELAY, list[str]()
        while True:
            if not others:
                self._claim = (
                    f"checkpoint.lock-{naming.new_id()}-{self._stage_id}-{self._machine}-{os.getpid()}"
                )
                self._claimed_at = time()
                _in_use[self._claim] = threading.get_ident()
                self._storage.put_unsynced(self._path(self._claim), b"0")
            others = self._other_claims()
            if not others and self._claim in self.files:
                return
            self._withdraw()
            if threading.get_ident() in map(_in_use.get, others):
                raise AbortedError(
                    f"this thread is already writing to {self._shown}: in a signal handler, only set a flag"
                )
            if is_cancelled():
                raise CancelledError(f"cancelled while waiting for another writer of {self._shown}")
            if monotonic() > deadline:
                cause = f"another writer has {others[0]}" if others else "it does not list a new file"
                raise DeadlineExceededError(
                    f"cannot lock {self._shown} within {LEASE + self._timeout:g} s: {cause}"
                )
            sleep(random.SystemRandom().uniform(0, delay))  # Writers may all have seeded `random` alike.
            delay = min(2 * delay, _LONGEST_DELAY)

    def _withdraw(self) -> None:
        claim, self._claim = self._claim, ""
        _in_use.pop(claim, None)
        if claim:
            self._discard(claim)

    def _other_claims(self) -> list[str]:
        self.files = self._storage.names(self._folder)
        self.kept_stages = set()
        names = {name.removesuffix(_MARK) for name in self.files} - {self._claim}
        return [claim[0] for claim in map(_CLAIM.fullmatch, sorted(names)) if claim and self._counts(claim)]

    def _counts(self, claim: re.Match[str]) -> bool:
        name = claim[0]
        if name + _MARK not in self.files:
            if claim["machine"] == self._machine and _has_ended(name, int(claim["pid"])):
                self._discard(name)
                return False
            if not self._is_silent(name):
                return True
            self._storage.put_unsynced(self._path(name + _MARK), b"0")
            self._discard(name)
        elif time() > naming.time_of(claim["id"]) + KEEP:
            self._discard(name)
            self._discard(name + _MARK)
            return False
        self.kept_stages.add(claim["stage"])
        return False

    def _is_silent(self, name: str) -> bool:
        def content() -> bytes:
            file = self._storage.open_if_any(self._path(name))
            return read(file, 0, 32) if file else b"gone"

        asked = monotonic()
        said = afresh(content)
        if name not in self._watched or self._watched[name][0] != said:
            self._watched[name] = said, monotonic()
        return asked - self._watched[name][1] >= LEASE

    def _discard(self, name: str) -> None:
        """A writer that may not delete files is only slowed by those that stay."""
        with contextlib.suppress(PermissionError):
            self._storage.remove(self._path(name))

    def _renewing(self, work: Callable[[], None]) -> None:
        path, done = self._path(self._claim), threading.Event()

        def renew() -> None:
            for count in itertools.count(1):
                if done.wait(LEASE / _RENEWALS_IN_A_LEASE):
                    return
                with contextlib.suppress(OSError):  # If the claim expires for that, `check` will tell.
                    self._storage.put_unsynced(path, b"%d" % count)

        thread = threading.Thread(target=renew, name="checkpoint-lock", daemon=True)
        try:
            thread.start()
            work()
        except OSError:
            self.check()  # A change that failed may have been made all the same.
            raise
        finally:
            done.set()
            if thread.is_alive():
                thread.join(self._timeout)


def _machine() -> str:
    """The same for processes that have the same process IDs. Outside Linux, only for those of one fork."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text("ascii")
        identity = repr((boot, os.readlink("/proc/self/ns/pid"), socket.gethostname())).encode()
    except OSError:
        identity = _UNNAMED_MACHINE
    return hashlib.sha256(identity).hexdigest()[:16]


def _has_ended(claim: str, pid: int) -> bool:
    if pid == os.getpid():
        return claim not in _in_use
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
