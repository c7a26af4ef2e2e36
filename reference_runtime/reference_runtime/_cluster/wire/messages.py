"""Everything that crosses the wire. A change to any of it is a new `VERSION`.

A frame is a MessagePack list of items. Tensors and defined ops on a worker go by numbers that the client
chooses, so it never waits to learn one.
"""

from __future__ import annotations

from typing import Annotated, TypeAlias

import msgspec
import numpy as np

from reference_runtime._core.errors import Error, error_for

VERSION = 6
MAX_TIMEOUT = 1e6

Array: TypeAlias = np.ndarray
_Seconds: TypeAlias = Annotated[float, msgspec.Meta(gt=0, le=MAX_TIMEOUT)]
_Index: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]
_Key: TypeAlias = tuple[str, int, str, str]


class _Message(msgspec.Struct, array_like=True, tag=True, forbid_unknown_fields=True, gc=False):
    pass


# Greetings: the first question on a connection says what it is for.


class Open(_Message):
    """Start a session, which lasts as long as the connection. `task` is the client's name for the worker."""

    task: str
    isolated: bool
    timeout: _Seconds


class Attach(_Message):
    """Another worker connects to a session, to read its values."""

    session: str


class Status(_Message):
    pass


# Notices: handled in order, and not answered.


class Peer(_Message):
    address: str
    session: str


class PeerUpdate(_Message):
    """The client's own task, and its sessions on other workers. None is for one that has left."""

    client: str
    peers: dict[str, Peer | None]


class Put(_Message):
    id: int
    device: _Index
    array: Array


class Copy(_Message):
    """Copy a tensor to another of the worker's devices."""

    id: int
    device: _Index
    source_id: int


class Function(_Message):
    definition: Array
    callees: dict[str, _Index]
    """The positions, among earlier functions, of those that it calls."""


class Define(_Message):
    """One op with its attributes, as a definition's only node, and the functions behind it."""

    id: int
    device: _Index
    op: Array
    functions: list[Function]


class Run(_Message):
    """A question too, if the client waits for it."""

    op: int
    inputs: list[int]
    outputs: list[int]
    cancellable: bool = False
    """Whether it needs a thread of its own, so that a `Cancel` can be heard meanwhile."""


class Cancel(_Message):
    request: int


class Heartbeat(_Message):
    """Still working: tells a busy process from a frozen one."""

    advanced: bool = False
    """Whether it has finished anything since the last one."""


# Questions


class Ping(_Message):
    pass


class Fetch(_Message):
    id: int


class Describe(_Message):
    id: int


class Pull(_Message):
    """Copy a tensor from another worker."""

    id: int
    device: _Index
    source_task: str
    source_id: int


class Peek(_Message):
    """For the oldest value under a key whose serial number is not among `taken`. The value stays."""

    key: _Key
    dtype: str
    taken: list[int]
    timeout: _Seconds


class CopySent(_Message):
    """Peek at the values that a task has sent, and keep a copy as a tensor."""

    id: int
    device: _Index
    holder: str
    peek: Peek


class Drop(_Message):
    """That value has been received."""

    key: _Key
    serial: int


class Member(_Message):
    device: str
    offer: int
    gives: bool


class Exchange(_Message):
    """To the client: who else is in this collective?"""

    key: tuple[int, int]
    member: Member
    group_size: int
    description: str
    timeout: _Seconds


class ReadValue(_Message):
    """To another member: these elements of its flattened value. `reader` is the asker's position."""

    offer: int
    reader: _Index
    start: _Index
    stop: _Index


class ReadMerged(_Message):
    """To another member: the slice of the result that it works out, once it has."""

    offer: int
    reader: _Index
    timeout: _Seconds
    """After this it says instead whom it is waiting for."""


class CheckOffer(_Message):
    """To another member, which is slow to read: is it still in the collective?"""

    offer: int


# Answers


class DeviceInfo(_Message):
    kind: str
    index: _Index
    incarnation: int
    memory: int


class Opened(_Message):
    session: str
    devices: list[DeviceInfo]
    """Other messages name one by its position here."""
    ops: dict[str, str]
    """The signature of each op that the worker's owner has added."""


class Report(_Message):
    pid: int
    sessions: int
    held_bytes: int
    threads: int


class Done(_Message):
    shapes: list[tuple[int, ...]] = []


class Value(_Message):
    array: Array


class Sent(_Message):
    serial: int
    array: Array


class Copied(_Message):
    serial: int
    shape: tuple[int, ...]


class Exchanged(_Message):
    members: list[Member]


class Failure(_Message):
    """A notice too, for an op that nobody waits for. Ops that depend on it fail with the same `serial`."""

    code: int
    message: str
    serial: int = 0

    @classmethod
    def of(cls, error: Error, serial: int = 0) -> Failure:
        return cls(int(error.code), str(error)[:10_000].encode(errors="replace").decode(), serial)

    def error(self) -> Error:
        return error_for(self.code, self.message)


Greeting: TypeAlias = Open | Attach | Status
Read: TypeAlias = ReadValue | ReadMerged
Question: TypeAlias = (
    Greeting | Ping | Run | Fetch | Describe | Pull | Peek | CopySent | Drop | Exchange | Read | CheckOffer
)
Answer: TypeAlias = Opened | Report | Done | Value | Sent | Copied | Exchanged | Failure


class Request(_Message):
    id: int
    question: Question
    parent: int = 0
    """The other side's request on whose behalf this one is made."""


class Reply(_Message):
    id: int
    answer: Answer


Notice: TypeAlias = int | PeerUpdate | Put | Copy | Define | Run | Failure
"""A bare number releases the tensor or defined op that has it."""
Item: TypeAlias = Notice | Request | Reply | Cancel | Heartbeat
