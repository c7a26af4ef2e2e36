"""Parametrisation with explicit IDs, which become part of each case's name."""

from collections.abc import Iterable, Mapping

import pytest

from tensorproof_suite.runtime._support.dtypes import DType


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


SHAPES = {
    "scalar": (),
    "single": (1,),
    "matrix": (3, 5),
    "rank5": (2, 1, 3, 2, 4),
    "empty": (0,),
    "empty_inner": (2, 0, 3),
}
each_shape = cases("shape", SHAPES)
