"""Which device an op runs on, and what becomes of inputs that are elsewhere."""

from __future__ import annotations

import logging
import reprlib
import threading
from collections.abc import Sequence
from enum import StrEnum
from typing import NoReturn

from reference_runtime import dtypes
from reference_runtime.devices.base import Device, Runner, Spec
from reference_runtime.devices.names import DeviceName
from reference_runtime.dtypes import Array
from reference_runtime.errors import InvalidArgumentError
from reference_runtime.ops.definition import OpDef
from reference_runtime.tensor import Tensor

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
        self.devices: list[Device] = []
        self.thread = _ThreadPolicy()
        self._policy = policy
        self._soft = soft

    @property
    def policy(self) -> Placement:
        return self.thread.override or self._policy

    def find(self, name: str | None) -> Device:
        """The one device that `name` names, for an upload or a copy. None and "" are the first."""
        if name is None or (isinstance(name, str) and not name):
            return self.devices[0]
        wanted = DeviceName.parse(name)
        if wanted.type is None or wanted.index is None:
            raise InvalidArgumentError(f"{name!r} does not name one device; give its type and index")
        return self._first(wanted) or self._refuse(name)

    def choose(self, requested: str | None, inputs: Sequence[Spec]) -> Device:
        """An op runs where its variables are, else on the first device that matches the request."""
        wanted = DeviceName.parse("" if requested is None else requested)
        homes = {spec.device.full_name: spec.device for spec in inputs if spec.dtype == dtypes.RESOURCE}
        if len(homes) > 1:
            raise InvalidArgumentError(f"its variables are on different devices: {' and '.join(homes)}")
        if homes:
            return homes.popitem()[1]
        device = self._first(wanted)
        if device is None and self._soft:
            device = self._first(wanted.address_space)
        return device or self._refuse(requested)

    def with_copies(self, run: Runner, op: OpDef, inputs: Sequence[Spec], device: Device) -> Runner:
        """`run`, preceded by a copy of each input that is elsewhere, if the policy of the moment allows."""
        strays = [(index, spec) for index, spec in enumerate(inputs) if spec.device is not device]
        if not strays:
            return run

        def copy_then_run(*values: Array) -> list[Tensor]:
            moved = list(values)
            for index, spec in strays:
                if not op.may_copy:
                    self._permit_copy(op, index, spec, device)
                moved[index] = device.from_host(spec.device.to_host(values[index]))._value
            return run(*moved)

        return copy_then_run

    def _permit_copy(self, op: OpDef, index: int, spec: Spec, device: Device) -> None:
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
        return next((device for device in self.devices if wanted.matches(device.name)), None)

    def _refuse(self, name: str | None) -> NoReturn:
        known = ", ".join(device.full_name for device in self.devices)
        raise InvalidArgumentError(f"unknown device {name!r}; the context has {known}")
