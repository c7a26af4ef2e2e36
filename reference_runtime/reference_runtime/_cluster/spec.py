"""Where a cluster's workers are, as plain data."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Protocol

from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.names import DeviceName
from reference_runtime._core.options import count

MIN_SECRET_LENGTH = 16
MAX_WORKERS = 1024

_MAX_TASK = 10**9 - 1
_ADDRESS = re.compile(r"(?:\[(?P<v6>[0-9A-Fa-f:.]+)\]|(?P<host>[\w.-]{1,253})):(?P<port>[0-9]{1,5})", re.A)
_JOB = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,127}")


@dataclass(frozen=True, init=False)
class ClusterSpec:
    """Workers by address. `tasks` is a list of `host:port`, or a mapping from task numbers.

    They share a `secret` and a `job`. `client_job` and `client_task` name the devices of the context that
    joins them. It can be pickled.
    """

    tasks: dict[int, str]
    _: KW_ONLY
    secret: str = field(repr=False)
    job: str
    client_job: str
    client_task: int

    def __init__(
        self,
        tasks: Sequence[str] | Mapping[int, str],
        *,
        secret: str,
        job: str = "worker",
        client_job: str = "localhost",
        client_task: int = 0,
    ) -> None:
        vars(self).update(
            tasks=_checked_tasks(tasks),
            secret=checked_secret(secret),
            job=checked_job(job),
            client_job=checked_job(client_job),
            client_task=count("client_task", client_task, 0, _MAX_TASK),
        )
        if job == client_job and client_task in self.tasks:
            raise InvalidArgumentError(f"{self.client} cannot be both the client and a worker")

    @property
    def client(self) -> DeviceName:
        """The task of the context that joins them."""
        return DeviceName(self.client_job, 0, self.client_task)

    def task(self, number: int) -> str:
        """Its name, such as `/job:worker/replica:0/task:1`."""
        return str(DeviceName(self.job, 0, known_task(number, self.tasks)))

    def device(self, number: int, cpu: int = 0) -> str:
        """The full name of one of a task's CPUs."""
        return f"{self.task(number)}/device:CPU:{count('cpu', cpu, 0, _MAX_TASK)}"

    def spec(self) -> ClusterSpec:
        """Itself, so that a context can take it wherever it takes a cluster."""
        return self


class Joinable(Protocol):
    """What a context takes as its cluster: a `ClusterSpec`, a `LocalCluster` or a `RayCluster`."""

    def spec(self) -> ClusterSpec: ...


def known_task(number: int, tasks: Mapping[int, object]) -> int:
    if count("a worker's number", number, 0, _MAX_TASK) not in tasks:
        raise InvalidArgumentError(f"there is no worker {number}; the cluster has {reprlib.repr([*tasks])}")
    return int(number)


def checked_job(job: object) -> str:
    if not isinstance(job, str) or not _JOB.fullmatch(job):
        raise InvalidArgumentError(
            f"{reprlib.repr(job)} cannot name a job: use ASCII letters, digits and _, starting with a letter"
        )
    return job


def checked_secret(secret: object) -> str:
    """Without the blanks and byte order mark that a file adds. No message shows it."""
    if isinstance(secret, str):
        secret = secret.removeprefix("\ufeff").strip()
        if MIN_SECRET_LENGTH <= len(secret) <= 4096 and secret.isprintable():
            return secret
    raise InvalidArgumentError(f"the secret must be one line of text, {MIN_SECRET_LENGTH} to 4096 characters")


def split_address(address: str) -> tuple[str, int]:
    typed = address.removeprefix("\ufeff").strip().removesuffix("/") if isinstance(address, str) else ""
    match = _ADDRESS.fullmatch(typed)
    if match is None or not 0 < int(match["port"]) < 65536:
        raise InvalidArgumentError(
            f"{reprlib.repr(address)} is not an address, such as '127.0.0.1:2222' or '[::1]:2222'"
        )
    return (match["v6"] or match["host"]).lower(), int(match["port"])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _checked_tasks(tasks: object) -> dict[int, str]:
    if isinstance(tasks, list | tuple):
        tasks = dict(enumerate(tasks))
    if not isinstance(tasks, Mapping) or len(tasks) > MAX_WORKERS:
        raise InvalidArgumentError(f"tasks must be a list or a mapping of at most {MAX_WORKERS} addresses")
    numbers: dict[str, int] = {}
    for number, given in tasks.items():
        address = join_address(*split_address(given))
        if address in numbers:
            raise InvalidArgumentError(f"tasks {numbers[address]} and {number} are both at {address}")
        numbers[address] = count("a task's number", number, 0, _MAX_TASK)
    return dict(sorted((number, address) for address, number in numbers.items()))
