"""The functions of `reference_runtime.ops`, made from the ops' definitions."""

from __future__ import annotations

import collections
import inspect
import keyword
import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from reference_runtime._core import dtypes
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import REQUIRED, Arg, OpDef
from reference_runtime._core.tensor import Device, Tensor
from reference_runtime._core.variable import Variable
from reference_runtime._ops.definition import OPS
from reference_runtime._ops.summaries import SUMMARIES

_PLACEMENT = """\
device: where it runs. By default that is with its first tensor or variable, axes, sizes and indices apart.
context: needed only if no input is a tensor or a variable."""


def _name(op: str) -> str:
    """In snake case, and without its version unless there is an older op."""
    unversioned = re.sub(r"V\d$", "", op)
    name = re.sub(
        r"(?<=[a-z])(?=[A-Z])|(?<=\dD)(?=[A-Z])|(?<=\dd)(?=[A-Z])",
        "_",
        op if unversioned in OPS else unversioned,
    ).lower()
    return name + "_" * keyword.iskeyword(name)


def _defaults(op: OpDef) -> dict[str, Any]:
    """Of the attributes that do not follow from the inputs. A variable's `dtype` has None."""
    inferred = {name for arg in op.inputs for name in (arg.type, arg.count) if isinstance(name, str)}
    defaults = {name: attr.default for name, attr in op.attrs.items() if name not in inferred}
    if "dtype" in defaults and any(arg.type is dtypes.RESOURCE for arg in op.inputs):
        defaults["dtype"] = None
    return defaults


def _signature(op: OpDef) -> inspect.Signature:
    make, defaults = inspect.Parameter, {**_defaults(op), "device": None, "context": None}
    required = [arg.name for arg in op.inputs] + [name for name in defaults if defaults[name] is REQUIRED]
    optional = [
        make(name, make.KEYWORD_ONLY, default=defaults[name]) for name in defaults if name not in required
    ]
    return inspect.Signature([make(name, make.POSITIONAL_OR_KEYWORD) for name in required] + optional)


def _help(op: OpDef) -> str:
    def kind(arg: Arg) -> str:
        dtype = arg.type if isinstance(arg.type, str) else dtypes.name(arg.type)
        return "a variable" if dtype == "resource" else f"a list of {dtype}" if arg.is_list else dtype

    def listed(args: Sequence[Arg]) -> str:
        return ", ".join(f"{arg.name} ({kind(arg)})" for arg in args) or "none"

    lines = [f"Inputs: {listed(op.inputs)}.", f"Outputs: {listed(op.outputs)}."]
    for name, attr in op.attrs.items():
        if (
            choices := dtypes.names(attr.allowed - op.no_kernel)
            if attr.allowed
            else ", ".join(map(repr, attr.options))
        ):
            lines.append(f"{name}: {choices}.")
    details = "\n".join(textwrap.fill(line, 100, subsequent_indent="    ") for line in lines)
    return f"{SUMMARIES.get(op.name, '')} It runs the op {op.name}.\n\n{details}\n{_PLACEMENT}".lstrip()


def _home(op: OpDef, inputs: Sequence[Any]) -> Device | None:
    """That of the first tensor. One of axes, sizes or indices, or a packed one, is the last resort."""
    found = [
        (leaf.handle if isinstance(leaf, Variable) else leaf, bool(arg.read) or arg.type == "Tindices")
        for arg, item in zip(op.inputs, inputs, strict=True)
        for leaf in (item if arg.is_list and isinstance(item, list | tuple) else [item])
        if isinstance(leaf, Tensor | Variable)
    ]
    first = min(found, key=lambda each: (each[0]._spec.device.composite, each[1]), default=None)
    return first and first[0]._spec.device


def _function(op: OpDef) -> Callable[..., Any]:
    name, signature, from_variable = (
        _name(op.name),
        _signature(op),
        _defaults(op).get("dtype", REQUIRED) is None,
    )
    several = (
        collections.namedtuple(op.name, [arg.name for arg in op.outputs]) if len(op.outputs) > 1 else None
    )

    def function(*args: Any, **kwargs: Any) -> Any:
        try:
            attrs = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{name}{signature}: {error}") from None
        inputs = [attrs.pop(arg.name) for arg in op.inputs]
        device, context, home = attrs.pop("device", None), attrs.pop("context", None), _home(op, inputs)
        if from_variable and attrs.get("dtype") is None and isinstance(inputs[0], Variable):
            attrs["dtype"] = inputs[0].dtype
        if device is None and home is not None and not home.composite:
            device = home.full_name
        runner: Any = home.dispatcher if context is None and home is not None else context
        if not hasattr(runner, "execute"):
            raise InvalidArgumentError(f"{name} needs a tensor among its inputs, or a Context as context=")
        outputs = runner.execute(op.name, inputs, attrs, device)
        if several:
            return several(*outputs)
        return outputs[0] if op.has_one_output else outputs if op.outputs else None

    function.__name__ = function.__qualname__ = name
    function.__module__ = "reference_runtime.ops"
    function.__doc__, vars(function)["__signature__"] = _help(op), signature
    return function


def op_functions() -> dict[str, Callable[..., Any]]:
    return {_name(name): _function(op) for name, op in OPS.items() if not name.startswith("_")}
