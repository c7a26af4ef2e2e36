"""The cases of a test: its modes and its parameters, which make an ID such as `add[async-float32-edges]`.

Which cases exist depends on each one's own ID and on the decorators of its test, never on other tests.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import product
from typing import Any, TypeVar
from zlib import crc32

import pytest

import tensorproof
from tensorproof_suite.runtime._support.dtypes import FLOAT32, INT32, INT64, DType

Test = TypeVar("Test", bound=Callable[..., object])
Parameters = Mapping[str, Any]


class Mode(StrEnum):
    SYNC = "sync"
    ASYNC = "async"
    ACCELERATOR = "accelerator"
    """Synchronous, with every upload and op that names no device sent to the first accelerator."""


SYNC, ASYNC, ACCELERATOR = EVERY_MODE = tuple(Mode)
ON_HOST = (SYNC, ASYNC)

# Of 100 cases of a `sampled` test. A kernel depends more on its device than on its executor.
_SHARES = {SYNC: 100, ASYNC: 15, ACCELERATOR: 33}


def cases(arguments: str, by_id: Mapping[str, object]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize(arguments, list(by_id.values()), ids=list(by_id))


def each(argument: str, names: Iterable[str]) -> pytest.MarkDecorator:
    """One case for each name, which is both its value and its ID."""
    return cases(argument, {name: name for name in names})


def each_dtype(dtypes: Iterable[DType], argument: str = "dtype") -> pytest.MarkDecorator:
    return cases(argument, {dtype.name: dtype for dtype in dtypes})


def each_op_and_dtype(dtypes_by_op: Mapping[str, Iterable[DType]]) -> pytest.MarkDecorator:
    pairs = {f"{op}-{dtype.name}": (op, dtype) for op, dtypes in dtypes_by_op.items() for dtype in dtypes}
    return cases("op, dtype", pairs)


def each_call(dtypes: Iterable[DType], usual: object, others: Mapping[str, object]) -> pytest.MarkDecorator:
    """The usual arguments in each dtype, and once with int64 indices, and then the others in float32."""
    calls = {dtype.name: (dtype, INT32, usual) for dtype in dtypes} | {
        "float32-int64": (FLOAT32, INT64, usual)
    }
    return cases(
        "dtype, index, call", calls | {f"float32-{name}": (FLOAT32, INT32, x) for name, x in others.items()}
    )


SHAPES = {
    "scalar": (),
    "single": (1,),
    "matrix": (3, 5),
    "rank5": (2, 1, 3, 2, 4),
    "empty": (0,),
    "empty_inner": (2, 0, 3),
}
each_shape = cases("shape", SHAPES)


def sampled(test: Test) -> Test:
    """For a large matrix: run all of it synchronously, and a fixed share of it in the other modes."""
    vars(test)["proof_sampled"] = True
    return test


def only(*modes: Mode) -> Callable[[Test], Test]:
    """Run this test in fewer modes than the rest of its clause."""

    def restrict(test: Test) -> Test:
        vars(test)["proof_modes"] = modes
        return test

    return restrict


def runs(*ops: str | Callable[[Parameters], Iterable[str]]) -> Callable[[Test], Test]:
    """The ops that this test's cases run, besides the one in a parameter called `op`. `--ops` goes by this.

    Where they vary, give a function of a case's parameters. Ops that are only scaffolding are left out.
    """

    def declare(test: Test) -> Test:
        vars(test).setdefault("proof_runs", []).extend(ops)
        return test

    return declare


@dataclass(frozen=True, kw_only=True)
class Clause(tensorproof.Clause):
    """A runtime clause. It must be its test's outermost decorator, since it adds the mode to the parameters.

    Unless `modes` says otherwise it runs in both executors' modes, and a clause of OPS on the accelerator
    too. A basic clause is synchronous only, because a backend may decline the rest.

    `--device` runs the synchronous cases of OPS, VAR and HND, except those of a clause that is `about_cpu`.
    """

    modes: Sequence[Mode] = ()
    about_cpu: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.id.startswith(("OPS-", "VAR-", "HND-")) and not self.about_cpu:
            object.__setattr__(self, "on_device", True)

    def __call__(self, test: Test) -> Test:
        marks = vars(test).get("pytestmark", [])
        axes = [mark for mark in marks if mark.name == "parametrize"]
        vars(test)["pytestmark"] = [mark for mark in marks if mark.name != "parametrize"]
        points = list(product(*map(_points, axes)))
        rows = {}
        for mode in vars(test).get("proof_modes") or self.modes or self._usual_modes():
            share = _SHARES[mode] if "proof_sampled" in vars(test) else 100
            for point in points:
                case = "-".join([mode, *(name for name, _ in point)])
                if crc32(f"{test.__name__}[{case}]".encode()) % 100 < share:
                    rows[case] = [mode, *(value for _, values in point for value in values)]
        names = ["mode", *(name for axis in axes for name in _arguments(axis))]
        pytest.mark.parametrize(names, list(rows.values()), ids=list(rows))(test)
        vars(test)["proof_on_device"] = lambda parameters: parameters["mode"] is SYNC
        # A function, since few runs need them.
        vars(test)["proof_ops"] = lambda: {
            f"{self.id}/{test.__name__.removeprefix('test_')}[{case}]": _ops(
                test, dict(zip(names, row, strict=True))
            )
            for case, row in rows.items()
        }
        return super().__call__(test)

    def _usual_modes(self) -> Sequence[Mode]:
        if self.basic:
            return [SYNC]
        return EVERY_MODE if self.id.startswith("OPS-") else ON_HOST


def _ops(test: object, parameters: Parameters) -> set[str]:
    ops = {parameters["op"]} if "op" in parameters else set()
    return ops.union(*(op(parameters) if callable(op) else [op] for op in vars(test).get("proof_runs", [])))


def _arguments(axis: pytest.Mark) -> list[str]:
    return [name.strip() for name in axis.args[0].split(",")]


def _points(axis: pytest.Mark) -> Iterator[tuple[str, Sequence[Any]]]:
    """The ID and the values of each case of one `cases` decorator."""
    single = len(_arguments(axis)) == 1
    for name, value in zip(axis.kwargs["ids"], axis.args[1], strict=True):
        yield name, [value] if single else value
