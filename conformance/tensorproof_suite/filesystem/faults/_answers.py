"""Judging an answer that was given under a fault. It may be an error, but it may not be wrong.

A failure names the kind of wrong answer and no offset or length, which may vary with a subject's read-ahead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorproof import Severity, Unsupported
from tensorproof.checks import Mismatch, show
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.data import KIB, MIB, payload

# An object that is one block to any filesystem, and one that is several to most.
SMALL = 64 * KIB
LARGE = 6 * MIB
PIECE = 4 * KIB


def large(version: int = 0, size: int = LARGE) -> bytes:
    # A period that is prime shows a misplaced block as well as none would, at a fraction of the cost.
    period = payload(100_003, version)
    return (period * (size // len(period) + 1))[:size]


def read_at(fs: Client, name: str, start: int, size: int) -> Any:
    with fs.open(name, "rb") as file:
        file.seek(start)
        return file.read(size)


def outcome(action: Callable[[], Any]) -> Any:
    """The action's result, or the error that the subject raised."""
    try:
        return action()
    except (Mismatch, Unsupported, NotImplementedError):
        raise
    except Exception as error:
        return error


def describe(got: object, *versions: bytes) -> str:
    if not isinstance(got, bytes):
        return show(got)
    if any(version.startswith(got) for version in versions):
        return "wrong bytes: cut short"
    if len(versions) == 2 and got[:PIECE] == versions[0][:PIECE]:
        return "wrong bytes: the old version, continued with something else"
    if got.count(0) > len(got) // 4:
        return "wrong bytes: zeros in place of data"
    return "wrong bytes"


def expect_bytes(got: object, *versions: bytes, expected: str = "the right bytes") -> None:
    if isinstance(got, Exception):
        raise got
    if got not in versions:
        raise Mismatch(expected=expected, got=describe(got, *versions), severity=Severity.CRITICAL)


def expect_bytes_or_error(got: object, *versions: bytes) -> None:
    if not isinstance(got, Exception):
        right = "the right bytes" if len(versions) == 1 else "the whole of one version"
        expect_bytes(got, *versions, expected=f"{right}, or an error")


def expect_not_missing(got: object) -> None:
    """The object is there, and the subject was never told otherwise."""
    if isinstance(got, FileNotFoundError):
        raise Mismatch(expected="the true answer, or another error", got="FileNotFoundError") from got
    if not isinstance(got, Exception) and not got and got is not None:
        raise Mismatch(expected="the true answer, or an error", got=f"the answer {show(got)}")
