"""An op or a function call as a `Define`, with all that a worker needs to run it. No code is sent."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from reference_runtime._cluster.wire.messages import Array, Define, Function
from reference_runtime._core.dtypes import RESOURCE, DType
from reference_runtime._core.errors import NotFoundError, attributed
from reference_runtime._core.function_def import FunctionDef, FunctionNode
from reference_runtime._core.nodes import Arg, Body, Node, OpDef
from reference_runtime._ops.binding import Binding
from reference_runtime._ops.definition import OPS
from reference_runtime._ops.functions import function_op


def kernels_of(op: OpDef) -> Iterator[OpDef]:
    """The op itself or, for a function, the ops in it and in those that it calls."""
    if op.body is None:
        yield op
    for body in _bodies(op, {}):
        yield from (node.op for node in body.nodes if node.op.body is None)


def may_wait(op: OpDef) -> bool:
    return any(each.waits for each in kernels_of(op))


def signature_of(op: OpDef) -> str:
    """What a client and a worker must agree on, for a user's op."""

    def listed(args: Sequence[Arg]) -> str:
        return ", ".join(f"{arg.name}: {'resource' if arg.type is RESOURCE else arg.type}" for arg in args)

    return f"{op.name}[{', '.join(sorted(op.attrs))}]({listed(op.inputs)}) -> ({listed(op.outputs)})"


def definition_of(id: int, device: int, node: Node, inputs: Sequence[DType]) -> Define:
    """Every node of a function is to run on `device`, whatever name it has for it."""
    positions = _bodies(node.op, {})
    functions = [
        Function(
            _packed(replace(body.definition, nodes=[replace(n, device=None) for n in body.definition.nodes])),
            {inner.op.name: positions[inner.op.body] for inner in body.nodes if inner.op.body},
        )
        for body in positions
    ]
    call = FunctionDef("call", list(inputs), [FunctionNode(node.op.name, (), node.attrs)], [])
    return Define(id, device, _packed(call), functions)


def node_of(message: Define, device: str, user_ops: Mapping[str, OpDef]) -> tuple[Node, list[DType]]:
    """The op, and the dtypes of its inputs. It is checked like any op of a local caller's."""
    functions: list[OpDef] = []
    for function in message.functions:
        callees = {name: functions[position] for name, position in function.callees.items()}
        functions.append(function_op(_unpacked(function.definition), partial(_find, {**user_ops, **callees})))
    call = _unpacked(message.op)
    (given,) = call.nodes
    binding = Binding(functions[-1] if functions else _find(user_ops, given.op))
    for name, value in given.attrs.items():
        binding.set_attr(name, value)
    for dtype in call.parameters:
        binding.add_input(dtype)
    return binding.finish(device), list(call.parameters)


def _bodies(op: OpDef, found: dict[Body, int]) -> dict[Body, int]:
    """Each function once, numbered, after those that it calls."""
    if op.body is not None and op.body not in found:
        for node in op.body.nodes:
            _bodies(node.op, found)
        found[op.body] = len(found)
    return found


def _find(added: Mapping[str, OpDef], name: str) -> OpDef:
    if name.startswith("_") and name not in added:
        try:  # Importing it defines the checkpoint's ops, which most workers never need.
            import reference_runtime.checkpoint._saving.worker_ops  # noqa: F401
        except Exception as error:  # Any other kind of error would end the session.
            raise attributed(error, "loading the worker's checkpoint ops") from None
    if op := added.get(name) or OPS.get(name):
        return op
    raise NotFoundError(f"the worker has no op named {name!r}")


def _packed(definition: FunctionDef) -> Array:
    """As an array, so that large constants do not count against the size of a frame."""
    return np.frombuffer(definition.to_bytes(), np.uint8)


def _unpacked(array: Array) -> FunctionDef:
    return FunctionDef.from_bytes(array.tobytes())
