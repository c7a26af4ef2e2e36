"""Checks on the options that users give by name."""

import reprlib
import threading

import numpy as np

from reference_runtime._core.errors import InvalidArgumentError


def count(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not low <= int(value) <= high:
        raise InvalidArgumentError(
            f"{name} must be an integer from {low} to {high}, not {reprlib.repr(value)}"
        )
    return int(value)


def switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidArgumentError(f"{name} must be True or False, not {reprlib.repr(value)}")
    return value


def seconds(name: str, value: object) -> float:
    if not isinstance(value, int | float) or not 0 < value <= threading.TIMEOUT_MAX:
        raise InvalidArgumentError(
            f"{name} must be a positive, finite time in seconds, not {reprlib.repr(value)}"
        )
    return float(value)
