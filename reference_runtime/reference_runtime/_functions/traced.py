"""Python functions that are traced once for each signature."""

from __future__ import annotations

import functools
import logging
import re
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from reference_runtime._core.caches import remember
from reference_runtime._core.cancellation import is_cancelled
from reference_runtime._core.dtypes import Shape
from reference_runtime._core.errors import CancelledError, InvalidArgumentError
from reference_runtime._core.function_def import FunctionDef
from reference_runtime._core.host import as_array
from reference_runtime._core.nodes import Node
from reference_runtime._core.tensor import Device, Tensor
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._execution.steps import is_step
from reference_runtime._functions.nests import leaves_of, map_leaves
from reference_runtime._functions.results import Result, closed_over
from reference_runtime._functions.signatures import Signature
from reference_runtime._functions.tracer import AddedFunction, CapturedVariable, Tracer

MAX_TRACES = 256
MAX_STATES = 8
"""For equal arguments. Each trace keeps what they held, and an object may change before every call."""
_log = logging.getLogger("reference_runtime")


@dataclass(frozen=True, eq=False)
class _Trace:
    definition: FunctionDef
    device: str
    captured: list[Tensor]
    result: Result
    assumed: dict[CapturedVariable, Shape | None]
    node_by_node: bool
    one_step: bool
    """Whether, when it runs node by node, a save must wait for all of it."""
    added: list[AddedFunction]

    def holds(self, dispatcher: Dispatcher) -> bool:
        return all(variable.present_shape(dispatcher) == shape for variable, shape in self.assumed.items())


class Function:
    """From `Context.function`. A call runs the ops that the Python function started when it was traced."""

    def __init__(self, dispatcher: Dispatcher, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise InvalidArgumentError(f"expected a function to trace, not {type(function).__name__}")
        functools.update_wrapper(self, function, updated=())
        self._dispatcher = dispatcher
        self._function = function
        self._stem = re.sub(r"[^A-Za-z0-9_]", "", getattr(function, "__name__", ""))[:100]
        self._warned = False
        self._traces: dict[Hashable, dict[Hashable, _Trace]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._dispatcher.tracing:  # its ops join those of the function that is being traced
            args, kwargs = self._uploaded((args, kwargs))
            return self._function(*args, **kwargs)
        trace, signature = self._trace_for(args, kwargs)
        return trace.result.made_from(self._run(trace, signature.tensors + trace.captured), signature.objects)

    def __get__(self, instance: object, owner: object = None) -> Any:
        """As a method, it takes the instance like any other hashable argument."""
        return self if instance is None else types.MethodType(self, instance)

    def definition(self, /, *args: Any, **kwargs: Any) -> FunctionDef:
        """What a call with these arguments runs. Its parameters are their tensors, then what it captured."""
        return self._trace_for(args, kwargs)[0].definition

    def _run(self, trace: _Trace, inputs: list[Tensor]) -> list[Tensor]:
        dispatcher, name = self._dispatcher, trace.definition.name
        if not trace.node_by_node:
            return dispatcher.execute(name, inputs, None, trace.device)

        def run_node(position: int, node: Node, tensors: list[Tensor]) -> list[Tensor]:
            if is_cancelled():
                raise CancelledError("cancelled before it started")
            return dispatcher.execute(node.op.name, tensors, node.attrs, node.device or trace.device)

        body = dispatcher.state.library.find(name).body
        assert body is not None
        if not trace.one_step:
            return body.walk(inputs, run_node)
        # As on a parallel device, it is not queued: a save must find all of it done, or none.
        dispatcher.state.thread.executor.wait()
        with dispatcher.state.thread.diverted(None):
            return dispatcher.state.steps.guarded(body.walk)(inputs, run_node)

    def _trace_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Trace, Signature]:
        self._dispatcher.state.check_open()
        # A trace names its devices, and joining a cluster may rename this process's.
        host = self._dispatcher.state.placer.devices[0].full_name
        try:
            signature = Signature(args, kwargs)
            trace = self._traces[host, signature.key][signature.state]
            if not trace.assumed or trace.holds(self._dispatcher):
                return trace, signature
        except (KeyError, TypeError):  # the signature is new, or has arrays or tensors of no known shape
            pass
        arguments = self._uploaded((args, kwargs))
        try:
            signature = Signature(*arguments)
        except TypeError as error:
            raise InvalidArgumentError(
                f"an argument of a traced function is a tensor, a variable, an array, a hashable value, or a "
                f"list, tuple or dict of those; got an {error}"
            ) from None
        key = host, signature.key
        by_state = self._traces.get(key) or remember(self._traces, key, {}, MAX_TRACES)
        found = by_state.get(signature.state)
        if found is None or not found.holds(self._dispatcher):
            found = self._trace(arguments, signature)
            by_state.pop(signature.state, None)
            if len(by_state) >= MAX_STATES and not self._warned:
                self._warned = True
                _log.warning("%s is traced again and again, as an argument keeps changing", self._stem)
            # If the code changed an argument, a later call that skipped the code would not.
            unchanged = Signature(*arguments).state == signature.state
            remember(by_state, signature.state if unchanged else object(), found, MAX_STATES)
        return found, signature

    def _uploaded(self, arguments: Any) -> Any:
        """A custom device may take no input from elsewhere, so arrays join the tensors that are on one."""
        home: Device | None = None

        def upload(leaf: object) -> object:
            nonlocal home
            if not isinstance(leaf, (np.ndarray, np.generic)):
                return self._checked(leaf)
            if home is None:
                devices = (tensor._spec.device for tensor in leaves_of(arguments, Tensor))
                home = next(
                    (each for each in devices if each.virtual), self._dispatcher.state.placer.devices[0]
                )
            return self._dispatcher.constant(as_array(leaf), home)

        return map_leaves(arguments, upload)

    def _checked(self, leaf: object) -> object:
        if isinstance(leaf, Tensor):
            self._dispatcher.check_owns(leaf, "an argument")
            if leaf._spec.shape is None and not self._dispatcher.tracing:
                leaf = leaf._ready()  # its shape is part of the signature
                leaf._spec.device.learn_shape(leaf)
        return leaf

    def _trace(self, arguments: Any, signature: Signature) -> _Trace:
        dispatcher = self._dispatcher
        tracer = Tracer(dispatcher, self._stem)
        args, kwargs = map_leaves(
            arguments, lambda leaf: tracer.parameter(leaf) if isinstance(leaf, Tensor) else leaf
        )
        outside = closed_over(self._function)
        with tracer.recording():
            result = Result(self._function(*args, **kwargs), signature.objects, outside)
        definition, device = tracer.finish(result.outputs)
        tracer.add_function(definition)
        body, node_by_node = dispatcher.state.library.find(definition.name).body, tracer.spans_devices
        assert body is not None
        one_step = node_by_node and is_step(*body.nodes, replicas=tracer.replicas)
        return _Trace(
            definition, device, tracer.captured, result, tracer.assumed, node_by_node, one_step, tracer.added
        )
