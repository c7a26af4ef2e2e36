"""Device names, whole or partial."""

from __future__ import annotations

import re
import reprlib
from dataclasses import dataclass
from typing import Any

from reference_runtime._core.errors import InvalidArgumentError

_NUMBER = r"[0-9]{1,9}|\*"
_WORD = r"[A-Za-z][A-Za-z0-9_]*|\*"
_SHORT = re.compile(rf"(?P<type>{_WORD}):(?P<index>{_NUMBER})")
_PARTS = (
    re.compile(rf"job:(?P<job>{_WORD})"),
    re.compile(rf"replica:(?P<replica>{_NUMBER})"),
    re.compile(rf"task:(?P<task>{_NUMBER})"),
    re.compile(rf"device:(?P<type>{_WORD})(?::(?P<index>{_NUMBER}))?"),
    re.compile(rf"(?P<type>cpu|gpu|CPU|GPU):(?P<index>{_NUMBER})"),
)
_MAX_LENGTH = 1024


@dataclass(frozen=True, slots=True)
class DeviceName:
    """The `job`, `replica`, `task`, `type` and `index` of `/job:worker/replica:0/task:1/device:CPU:0`.

    None matches anything.
    """

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    type: str | None = None
    index: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.job, str) and ":" in self.job:
            raise InvalidArgumentError(f"{self.job!r} is no job; DeviceName.parse takes a device's name")

    @classmethod
    def parse(cls, text: str) -> DeviceName:
        """Fields come in any order, and may be left out or `*`. `CPU:1` and `/cpu:1` are `/device:CPU:1`."""
        if not isinstance(text, str) or len(text) > _MAX_LENGTH:
            raise _malformed(reprlib.repr(text))
        found: dict[str, str | None] = {}
        if text.startswith("/") and text != "/":
            for part in text[1:].split("/"):
                match = next(filter(None, (pattern.fullmatch(part) for pattern in _PARTS)), None)
                if match is None or found.keys() & match.groupdict().keys():
                    raise _malformed(repr(text))
                found |= match.groupdict()
        elif match := _SHORT.fullmatch(text):
            found = match.groupdict()
        elif text not in ("", "/"):
            raise _malformed(repr(text))
        fields: dict[str, Any] = {
            field: int(value) if value.isdigit() else value
            for field, value in found.items()
            if value is not None and value != "*"
        }
        if fields.get("type") in ("cpu", "gpu"):
            fields["type"] = fields["type"].upper()
        return cls(**fields)

    @property
    def address_space(self) -> DeviceName:
        """The job, replica and task: the process that the device is in."""
        return DeviceName(self.job, self.replica, self.task)

    @property
    def is_full(self) -> bool:
        """Whether all five fields are set."""
        return all(getattr(self, field) is not None for field in self.__slots__)

    def on_task(self, type: str, index: int) -> DeviceName:
        """The name of a device in the same process."""
        return DeviceName(self.job, self.replica, self.task, type, index)

    def matches(self, name: DeviceName) -> bool:
        """Whether every field set here has the same value in `name`."""
        return all(getattr(self, field) in (None, getattr(name, field)) for field in self.__slots__)

    def __str__(self) -> str:
        process = {"job": self.job, "replica": self.replica, "task": self.task}
        text = "".join(f"/{field}:{value}" for field, value in process.items() if value is not None)
        if self.type is None and self.index is None:
            return text
        return f"{text}/device:{self.type or '*'}:{'*' if self.index is None else self.index}"


LOCAL_TASK = DeviceName("localhost", 0, 0)


def full_name(text: str) -> DeviceName:
    name = DeviceName.parse(text)
    if not name.is_full:
        example = LOCAL_TASK.on_task(name.type or "CPU", name.index or 0)
        raise InvalidArgumentError(f"{text!r} is not a full device name, such as '{example}'")
    return name


def _malformed(shown: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"malformed device name {shown}; write 'CPU:0', '/device:CPU:0' or "
        "'/job:localhost/replica:0/task:0/device:CPU:0'"
    )
