"""Contents and trees that several clauses share, and ways to judge an operation that may be refused."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import MappingProxyType

import pytest

from tensorproof import Severity, Unsupported
from tensorproof.checks import Mismatch, defer, note_circumstance, show_error
from tensorproof.evidence import allowing
from tensorproof_suite.filesystem._support.folder import Tree

KIB = 2**10
MIB = 2**20

DIGITS = b"0123456789"

# A file `f`, a directory `d` and no `n`, each beside a name that starts the same way and must be left alone.
TREE: Tree = MappingProxyType({"f": DIGITS, "d/g": b"in d", "f2": b"by f", "d2/g": b"by d", "n2": b"by n"})


def payload(size: int, seed: int = 0) -> bytes:
    """Bytes with no period, so that a misplaced block shows."""
    return random.Random(seed * 2**32 + size).randbytes(size)


def labelled(*names: str) -> dict[str, bytes]:
    """A tree in which each file holds its own name."""
    return {name: name.encode() for name in names}


def without(tree: Tree, *names: str) -> dict[str, bytes]:
    return {name: data for name, data in tree.items() if name not in names}


def cases(names: str, table: Mapping[str, object]) -> pytest.MarkDecorator:
    """Parametrise over a table whose keys are the case IDs."""
    return pytest.mark.parametrize(names, list(table.values()), ids=list(table))


def ranges(bounds: Iterable[tuple[int | None, int | None]]) -> pytest.MarkDecorator:
    """Parametrise `start` and `end`, with IDs written as slices."""
    return cases("start, end", {f"{start}:{end}".replace("None", ""): (start, end) for start, end in bounds})


def attempt(action: Callable[[], object], *refusals: type[Exception]) -> Exception | None:
    """Run something that the subject may either do or refuse with one of `refusals`; return the refusal.

    An error of another class is a minor failure, and the case goes on to check its files.
    """
    try:
        with allowing(*refusals):
            action()
    except (Mismatch, Unsupported):
        raise
    except refusals as refusal:
        return refusal
    except NotImplementedError:
        raise
    except Exception as error:
        expected = " or ".join(["no error", *(kind.__name__ for kind in refusals)])
        defer(Mismatch(expected=expected, got=show_error(error), severity=Severity.MINOR), error)
        return error
    return None


@contextmanager
def deferring() -> Iterator[None]:
    """A wrong answer in the block fails the case, which still goes on to check its bytes."""
    try:
        yield
    except Mismatch as mismatch:
        defer(mismatch, mismatch.__cause__)


class Interrupted(Exception):
    """Raised by a case itself, part of the way through a write."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        note_circumstance("when the block raises")
