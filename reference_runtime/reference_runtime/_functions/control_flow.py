"""Branches and loops over Python code. Eagerly they are Python's own, and in a trace the ops If and While."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Number
from typing import Any

from reference_runtime._core.dtypes import BOOL
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.function_def import FunctionDef, Parameter
from reference_runtime._core.host import as_array
from reference_runtime._core.operators import Operand
from reference_runtime._core.tensor import Tensor
from reference_runtime._dispatch.dispatcher import dispatcher_of
from reference_runtime._functions.nests import map_leaves
from reference_runtime._functions.tracer import Tracer


def cond(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then()` if the one element of `condition` is true, and else `otherwise()`.

    In traced code the choice is made at each call, so both must return like nests of tensors, of like dtypes.
    """
    if isinstance(condition, Operand):
        condition = condition._as_tensor()
    if not isinstance(condition, Tensor) or (outer := _tracer(condition)) is None:
        return _values(then() if condition else otherwise())
    results: list[Any] = []

    def branch(function: Callable[[], Any]) -> list[Tensor]:
        results.append(_values(function()))
        return _in_order_of(results[0], results[-1])

    scalar = condition.reshape(())
    functions, captured, device = _trace(outer, scalar, [], [lambda: branch(then), lambda: branch(otherwise)])
    names = dict(zip(("then_branch", "else_branch"), map(outer.add_function, functions), strict=True))
    outputs = iter(dispatcher_of(scalar).execute("If", [scalar, captured], names, device))
    return map_leaves(
        results[0], lambda leaf: _beside(leaf, next(outputs)) if isinstance(leaf, Tensor) else leaf
    )


def _in_order_of(first: Any, second: Any) -> list[Tensor]:
    """The tensors of `second`. All else must be equal, since the trace keeps only what `first` has."""
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        if first.dtype == second.dtype:
            return [second]
    elif type(first) is not type(second):
        pass
    elif isinstance(first, dict):
        if first.keys() == second.keys():
            return [each for key in first for each in _in_order_of(first[key], second[key])]
    elif isinstance(first, list | tuple):
        if len(first) == len(second):
            return [each for pair in zip(first, second, strict=True) for each in _in_order_of(*pair)]
    elif first is second or (isinstance(first, str | bytes | Number) and repr(first) == repr(second)):
        return []
    shown = (reprlib.repr(map_leaves(each, _dtype_or_itself)) for each in (first, second))
    raise InvalidArgumentError(
        "the branches of cond must return like tensors, and otherwise the same values, not {} and {}".format(
            *shown
        )
    )


def _dtype_or_itself(leaf: object) -> object:
    return leaf.dtype if isinstance(leaf, Tensor) else leaf


def _beside(original: Tensor, output: Tensor) -> Tensor:
    """If and While leave every output on their own device, which eager code would not."""
    return output if output.device == original.device else output.to(original.device)


def while_loop(
    condition: Callable[..., Any], body: Callable[..., Any], values: Sequence[Any]
) -> tuple[Tensor, ...]:
    """Repeats `values = body(*values)` while `condition(*values)` is true, and returns the last values.

    One of the values must be a tensor, whose device the others get. Each keeps its dtype and shape.
    """
    given = _values(list(values) if isinstance(values, list | tuple) else [])
    if (first := next((each for each in given if isinstance(each, Tensor)), None)) is None:
        raise InvalidArgumentError("the values of while_loop must be a list with a tensor in it")
    start = [
        x if isinstance(x, Tensor) else dispatcher_of(first).constant(as_array(x), first._spec.device)
        for x in given
    ]

    def holds(*current: Tensor) -> list[Tensor]:
        return [first._as_operand(condition(*current), BOOL, "while_loop").reshape(())]

    def step(*current: Tensor) -> list[Tensor]:
        following = body(*current)
        if not isinstance(following, list | tuple) or len(following) != len(current):
            raise InvalidArgumentError(f"the body of while_loop must return a list of {len(current)} values")
        return list(map(_like, current, following))

    if (outer := _tracer(first)) is None:
        while holds(*start)[0]:
            start = step(*start)
        return tuple(start)
    (test, turn), captured, device = _trace(outer, first, start, [holds, step])
    turn = replace(turn, outputs=[*turn.outputs, *map(Parameter, range(len(start), len(turn.parameters)))])
    names = {"cond": outer.add_function(test), "body": outer.add_function(turn)}
    return tuple(
        map(_beside, start, dispatcher_of(first).execute("While", [start + captured], names, device))
    )


def _like(old: Tensor, value: object) -> Tensor:
    """Traced code may have relied on the shape of `old`."""
    new = old._as_operand(value, old.dtype, "while_loop")
    if new.dtype != old.dtype:
        raise InvalidArgumentError(f"the body of while_loop turns a value of {old.dtype} into {new.dtype}")
    shape = old._spec.shape
    return (
        new if shape in (None, new._spec.shape) else new._execute("EnsureShape", [new], {"shape": shape})[0]
    )


def _tracer(tensor: Tensor) -> Tracer | None:
    sink = dispatcher_of(tensor).state.thread.sink
    return sink if isinstance(sink, Tracer) else None


def _values(nest: Any) -> Any:
    return map_leaves(nest, lambda leaf: leaf._as_tensor() if isinstance(leaf, Operand) else leaf)


def _trace(
    outer: Tracer,
    leader: Tensor,
    arguments: Sequence[Tensor],
    functions: Sequence[Callable[..., list[Tensor]]],
) -> tuple[list[FunctionDef], list[Tensor], str]:
    """Definitions with the same parameters: the arguments, and then the tensors that any of them captured.

    Last comes the op's device: that of the first result that is no scalar, which so stays where it is.
    """
    for argument in arguments:
        with suppress(InvalidArgumentError):
            _ = argument.shape  # one that follows from a variable's is known only once it is asked for
    traces, captured = [], list[Tensor]()
    for function in functions:
        tracer = outer.nested()
        parameters = [tracer.parameter(each) for each in arguments]
        for tensor in captured:
            tracer.symbol(tensor)
        with tracer.recording():
            outputs = function(*parameters)
        for tensor in outputs:
            tracer.symbol(tensor)
        traces.append((tracer, outputs))
        captured = tracer.captured
    if not leader._spec.device.virtual:
        if parallel := [each.device for each in (*arguments, *captured) if each._spec.device.replicas]:
            raise InvalidArgumentError(
                f"a traced branch or loop that uses {parallel[0]} needs its condition, or its first value, "
                f"there too, not on {leader.device}; pack or replicate it"
            )
        results = arguments or traces[0][1]
        leader = next((x for x in results if x._spec.shape != () and not x._spec.device.composite), leader)
    definitions = [tracer.finish(outputs, leader.device)[0] for tracer, outputs in traces]
    return (
        [replace(each, parameters=definitions[-1].parameters) for each in definitions],
        captured,
        leader.device,
    )
