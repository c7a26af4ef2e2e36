"""Checks on options. Each error names the option."""

from __future__ import annotations

import difflib
import operator
import os
import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

KIB = 2**10
MIB = 2**20

DEFAULT_MAX_BYTES = 256 * MIB
DEFAULT_TIMEOUT = 60.0

_LONGEST_TIME = 10**9  # Seconds. Locks refuse waits much longer than this.
_SIZE = re.compile(r"\s*([0-9]{1,20}(?:\.[0-9]{1,20})?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def unknown(names: list[str], known: Iterable[str]) -> TypeError:
    if near := difflib.get_close_matches(names[0], known, 1, cutoff=0.8):
        hint = f"Did you mean {near[0]}?"
    else:
        hint = (
            "The store's options go in target_options, or under gs={...} with blockfs::gs://bucket/key. "
            "A URL such as blockfs+gs://bucket/key takes them as they are."
        )
    return TypeError(f"blockfs has no option {', '.join(names)}. {hint}")


def refuse_unknown(options: dict[str, Any], known: Collection[str], what: str) -> None:
    if others := sorted(name for name, value in options.items() if name not in known and value is not None):
        raise TypeError(f"blockfs has no option {', '.join(others)} for {what} on this store")


def byte_size(name: str, value: object) -> int:
    """A number of bytes, given as an integer or as text: "64kB" is 64,000 and "64KiB" is 65,536."""
    if not isinstance(value, str):
        return count(name, value)
    parsed = _SIZE.fullmatch(value)
    if parsed is None or ("." in parsed[1] and not parsed[2]):
        raise ValueError(f'{name} must be a size such as 4096, "64kB" or "256MiB", not {value!r}')
    number, prefix, binary = parsed.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(Decimal(number) * (1024 if binary else 1000) ** power)


def folder(name: str, value: Any) -> str:
    """Absolute, so that it stays the same when the working directory does not."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be the path of a folder, not {value!r}")
    if not os.fspath(value) or "://" in os.fspath(value):
        raise ValueError(f"{name} must be the path of a local folder")
    return os.path.abspath(os.path.expanduser(value))


def count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < 0:
        raise ValueError(f"{name} cannot be negative, but is {value}")
    return operator.index(value)


def seconds(name: str, value: object, *, zero: bool = True) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}")
    number = float(value)
    if not 0 <= number <= _LONGEST_TIME or (number == 0 and not zero):
        least = "at least" if zero else "above"
        raise ValueError(f"{name} must be {least} 0 and at most {_LONGEST_TIME} seconds, not {value!r}")
    return number
