"""Which device an op runs on, and what becomes of inputs that are elsewhere."""

from __future__ import annotations

import itertools
import logging
import reprlib
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NoReturn

from reference_runtime._core import dtypes
from reference_runtime._core.errors import AlreadyExistsError, InvalidArgumentError
from reference_runtime._core.names import DeviceName
from reference_runtime._core.nodes import OpDef
from reference_runtime._core.tensor import Device, Spec

_log = logging.getLogger("reference_runtime")


class Placement(StrEnum):
    """An input on another device than its op's is refused, or copied with a logged warning or without."""

    EXPLICIT = "explicit"
    WARN = "warn"
    SILENT = "silent"
    SILENT_FOR_INT32 = "silent_for_int32"


def as_placement(value: object) -> Placement:
    if isinstance(value, str) and value in list(Placement):
        return Placement(value)
    raise InvalidArgumentError(f"placement must be one of {', '.join(Placement)}, not {reprlib.repr(value)}")


class _ThreadPolicy(threading.local):
    override: Placement | None = None


class Placer:
    """One context's devices, in order of preference, and its rules for choosing among them."""

    def __init__(self, policy: Placement, soft: bool) -> None:
        self.devices: tuple[Device, ...] = ()
        """Those that a partial name can select."""
        self.named: dict[DeviceName, Device] = {}
        """All of them. Both are replaced and never changed, so they can be read without a lock."""
        self.thread = _ThreadPolicy()
        self._policy = policy
        self._soft = soft

    @property
    def policy(self) -> Placement:
        return self.thread.override or self._policy

    def change(self, add: Sequence[Device], remove: Sequence[Device], task: DeviceName | None) -> None:
        """Those in `add` go last, even if they were there. The others, unless virtual, move to `task`."""
        moving = {*add, *remove}
        names = {
            device: name if task is None or device.virtual else replace(name, job=task.job, task=task.task)
            for name, device in self.named.items()
            if device not in moving
        }
        named: dict[DeviceName, Device] = {}
        for device, name in (names | {device: device.name for device in add}).items():
            if named.setdefault(name, device) is not device:
                raise AlreadyExistsError(f"there is a device named {name} already")
        for device, name in names.items():
            device.name, device.full_name = name, str(name)
        self.named = named
        self.devices = tuple(device for device in named.values() if device.listed)

    def has(self, device: Device) -> bool:
        """False once the device has left, even if another has its name."""
        return self.named.get(device.name) is device

    def unused_name(self, type: str) -> DeviceName:
        """A name for a new device of that type, on the task of the first."""
        names = (self.devices[0].name.on_task(type, index) for index in itertools.count())
        return next(name for name in names if name not in self.named)

    def find(self, name: str | None) -> Device:
        """The one device that `name` names, for an upload or a copy. None and "" are the first."""
        if name is None or (isinstance(name, str) and not name):
            return self.devices[0]
        wanted = DeviceName.parse(name)
        if wanted.type is None or wanted.index is None:
            raise InvalidArgumentError(f"{name!r} does not name one device; give its type and index")
        return self._first(wanted) or self._refuse(name)

    def choose(
        self,
        op: OpDef,
        requested: str | None,
        inputs: Sequence[Spec],
        claims: Callable[[Device], bool | None] = lambda device: None,
    ) -> Device:
        """In order: a virtual device that its inputs draw the op to, one that is requested, the device of
        its variables, the first match of the request. A function is not drawn to physical variables.
        """
        wanted = DeviceName.parse("" if requested is None else requested)
        homes = [
            spec.device for spec in inputs if spec.dtype == dtypes.RESOURCE and not spec.device.composite
        ]
        holder = _only(
            "inputs are on different custom devices", (s.device for s in inputs if s.device.virtual)
        )
        if holder is not None:
            claimed = claims(holder)
            if claimed or (claimed is None and (holder in homes or not (homes or str(wanted)))):
                return holder
        device = self._first(wanted)
        if not op.runs_functions and not (device and device.virtual):
            physical = (home for home in homes if not home.virtual)
            device = _only("variables are on different devices", physical) or device
        if device is None and self._soft:
            device = self._first(wanted.address_space)
        return device or self._refuse(requested)

    def permit_copy(self, op: OpDef, index: int, spec: Spec, device: Device) -> None:
        """Apply the calling thread's policy to an input that is not on its op's device."""
        policy = self.policy
        if policy is Placement.SILENT or (
            policy is Placement.SILENT_FOR_INT32 and spec.dtype == dtypes.INT32
        ):
            return
        conflict = f"{op.name} runs on {device.full_name} but input #{index} is on {spec.device.full_name}"
        if policy is not Placement.WARN:
            raise InvalidArgumentError(f"{conflict}, and placement is '{policy}'; copy it with Tensor.to")
        _log.warning("%s; copying it", conflict)

    def _first(self, wanted: DeviceName) -> Device | None:
        among = self.devices if wanted.type is None or wanted.index is None else self.named.values()
        return self.named.get(wanted) or next((each for each in among if wanted.matches(each.name)), None)

    def _refuse(self, name: str | None) -> NoReturn:
        known = ", ".join(device.full_name for device in self.named.values())
        raise InvalidArgumentError(f"unknown device {name!r}; the context has {known}")


def _only(conflict: str, devices: Iterable[Device]) -> Device | None:
    distinct = list(dict.fromkeys(devices))
    if len(distinct) > 1:
        raise InvalidArgumentError(f"its {conflict}: {' and '.join(each.full_name for each in distinct)}")
    return distinct[0] if distinct else None
