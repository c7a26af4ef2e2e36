"""What a worker's owner chooses when starting it."""

from __future__ import annotations

import os
import reprlib
import sys
from collections.abc import Sequence
from typing import Any, Self, TypeAlias

import msgspec

from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.options import count
from reference_runtime._devices.local import MAX_DEVICES

Places: TypeAlias = Sequence[str | os.PathLike[str]]


class WorkerOptions(msgspec.Struct, frozen=True):
    cpus: int = 1
    gpus: int = 0
    simulated_accelerators: int = 0
    accelerator_memory: int | None = None
    ops: tuple[str, ...] = ()
    checkpoint_places: tuple[str, ...] | None = None

    @classmethod
    def checked(
        cls,
        cpus: int,
        gpus: int,
        simulated_accelerators: int,
        accelerator_memory: int | None,
        ops: Sequence[str],
        checkpoint_places: Places | None,
    ) -> Self:
        memory = accelerator_memory
        return cls(
            count("cpus", cpus, 1, MAX_DEVICES),
            count("gpus", gpus, 0, MAX_DEVICES),
            count("simulated_accelerators", simulated_accelerators, 0, MAX_DEVICES),
            None if memory is None else count("accelerator_memory", memory, 1, sys.maxsize),
            tuple(dict.fromkeys(map(_module_name, _listed("ops", ops)))),
            None if checkpoint_places is None else _places(_listed("checkpoint_places", checkpoint_places)),
        )


def _listed(name: str, values: object) -> Sequence[Any]:
    if not isinstance(values, list | tuple):
        raise InvalidArgumentError(f"{name} must be a list, not a {type(values).__name__}")
    return values


def _module_name(name: object) -> str:
    if not isinstance(name, str) or name.endswith(".py") or not all(map(str.isidentifier, name.split("."))):
        raise InvalidArgumentError(
            f"ops takes names of modules, such as 'mine.ops', not {reprlib.repr(name)}"
        )
    return name


def _places(given: Places) -> tuple[str, ...]:
    from reference_runtime.checkpoint._saving.places import as_place  # most workers never need checkpoints

    return tuple(map(as_place, given))
