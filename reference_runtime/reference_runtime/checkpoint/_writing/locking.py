"""The lock under which the writers of a folder publish, one at a time, from any thread, process or host.

It needs only what every store has: a listing that shows each file that was finished before it began.

- A writer makes a lock file with a new name, and then lists the folder. It has the lock if no other lock file
  is active; otherwise it removes its own and tries again. Of two writers, at least one sees the other.
- A lock file is active until its writer is known to have ended, or until it expires: its writer keeps
  rewriting it, and a waiter that sees no change for `LEASE_SECONDS` puts an `.expired` marker beside it. No
  two hosts' clocks are compared for that.
- The writer of an expired lock file may only have been suspended, and a store cannot be told to refuse its
  next change. So a writer looks for the marker after every change, and if it is there takes the lock again
  and repeats all of its work. Its staged files are kept for that, for `KEEP_STAGED_SECONDS`.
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
from reference_runtime.checkpoint._stores.storage import Storage, read, retry_if_replaced

LEASE_SECONDS = 15.0
KEEP_STAGED_SECONDS = 24 * 3600.0

_RENEWALS_IN_A_LEASE = 5
_ATTEMPTS = 3
_FIRST_DELAY, _LONGEST_DELAY = 0.004, 1.0
_EXPIRED = ".expired"
_LOCK_FILE = re.compile(
    rf"checkpoint\.lock-(?P<id>{naming.ID})-(?P<stage>{naming.ID})-(?P<machine>[0-9a-f]{{16}})-(?P<pid>\d{{1,9}})"
)
_UNNAMED_MACHINE = secrets.token_bytes(16)

logger = logging.getLogger("reference_runtime.checkpoint")
_in_use: dict[str, int] = {}  # The lock files that this process has now, and the thread of each.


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
        self._lock_file = ""
        self._created_at = 0.0
        self._markers: list[str] = []
        self._last_change: dict[str, tuple[bytes, float]] = {}  # Of each other lock file: content and time.

    def run(self, work: Callable[[], None]) -> None:
        """`work` calls `check` around each change to a file that others use. It may be started again."""
        try:
            for _ in range(_ATTEMPTS):
                self._acquire()
                with contextlib.suppress(_Expired):
                    return self._renewing(work)
                self._release()
            raise AbortedError(f"other writers took over {self._shown} {_ATTEMPTS} times: write again")
        finally:
            try:
                self._release()
                self._storage.map(self._storage.remove, self._markers)
            except OSError as error:
                logger.warning("A lock file was left in %s, and will expire: %s", self._shown, error)

    def check(self) -> None:
        marker = self._path(self._lock_file + _EXPIRED)
        if self._storage.open_if_any(marker) or time() > self._created_at + KEEP_STAGED_SECONDS:
            self._markers.append(marker)
            raise _Expired

    @property
    def _shown(self) -> str:
        return self._storage.describe(self._folder)

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)

    def _acquire(self) -> None:
        deadline, delay, others = monotonic() + LEASE_SECONDS + self._timeout, _FIRST_DELAY, list[str]()
        while True:
            if not others:
                self._lock_file = (
                    f"checkpoint.lock-{naming.new_id()}-{self._stage_id}-{self._machine}-{os.getpid()}"
                )
                self._created_at = time()
                _in_use[self._lock_file] = threading.get_ident()
                self._storage.put_unsynced(self._path(self._lock_file), b"0")
            others = self._other_lock_files()
            if not others and self._lock_file in self.files:
                return
            self._release()
            if threading.get_ident() in map(_in_use.get, others):
                raise AbortedError(
                    f"this thread is already writing to {self._shown}: in a signal handler, only set a flag"
                )
            if is_cancelled():
                raise CancelledError(f"cancelled while waiting for another writer of {self._shown}")
            if monotonic() > deadline:
                cause = f"another writer has {others[0]}" if others else "it does not list a new file"
                raise DeadlineExceededError(
                    f"cannot lock {self._shown} within {LEASE_SECONDS + self._timeout:g} s: {cause}"
                )
            sleep(random.SystemRandom().uniform(0, delay))  # Writers may all have seeded `random` alike.
            delay = min(2 * delay, _LONGEST_DELAY)

    def _release(self) -> None:
        lock_file, self._lock_file = self._lock_file, ""
        _in_use.pop(lock_file, None)
        if lock_file:
            self._try_remove(lock_file)

    def _other_lock_files(self) -> list[str]:
        self.files = self._storage.names(self._folder)
        self.kept_stages = set()
        names = {name.removesuffix(_EXPIRED) for name in self.files} - {self._lock_file}
        matches = map(_LOCK_FILE.fullmatch, sorted(names))
        return [match[0] for match in matches if match and self._is_active(match)]

    def _is_active(self, lock_file: re.Match[str]) -> bool:
        name = lock_file[0]
        if name + _EXPIRED not in self.files:
            if lock_file["machine"] == self._machine and _has_ended(name, int(lock_file["pid"])):
                self._try_remove(name)
                return False
            if not self._is_unchanged_for_a_lease(name):
                return True
            self._storage.put_unsynced(self._path(name + _EXPIRED), b"0")
            self._try_remove(name)
        elif time() > naming.time_of(lock_file["id"]) + KEEP_STAGED_SECONDS:
            self._try_remove(name)
            self._try_remove(name + _EXPIRED)
            return False
        self.kept_stages.add(lock_file["stage"])
        return False

    def _is_unchanged_for_a_lease(self, name: str) -> bool:
        def read_content() -> bytes:
            file = self._storage.open_if_any(self._path(name))
            return read(file, 0, 32) if file else b"gone"

        asked = monotonic()
        content = retry_if_replaced(read_content)
        if name not in self._last_change or self._last_change[name][0] != content:
            self._last_change[name] = content, monotonic()
        return asked - self._last_change[name][1] >= LEASE_SECONDS

    def _try_remove(self, name: str) -> None:
        """A writer that may not delete files is only slowed by those that stay."""
        with contextlib.suppress(PermissionError):
            self._storage.remove(self._path(name))

    def _renewing(self, work: Callable[[], None]) -> None:
        path, done = self._path(self._lock_file), threading.Event()

        def renew() -> None:
            for count in itertools.count(1):
                if done.wait(LEASE_SECONDS / _RENEWALS_IN_A_LEASE):
                    return
                with contextlib.suppress(OSError):  # If the lock expires for that, `check` will raise.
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


def _has_ended(lock_file: str, pid: int) -> bool:
    if pid == os.getpid():
        return lock_file not in _in_use
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
