"""Running a function in this process."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby
from typing import Any

from reference_runtime._core.caches import remember
from reference_runtime._core.cancellation import current
from reference_runtime._core.errors import CancelledError, Error
from reference_runtime._core.nodes import Body, BodyNode
from reference_runtime._core.tensor import Device, Runner, Spec, Tensor
from reference_runtime._dispatch.dispatcher import Dispatcher
from reference_runtime._dispatch.planning import RUNNERS_KEPT
from reference_runtime._execution.progress import on_thread
from reference_runtime._functions.fusion import BeforeNode, FusedNodes, can_fuse
from reference_runtime._resources.receiving import committing, transactional


def interpreter(body: Body, device: Device, dispatcher: Dispatcher) -> Runner:
    """Every node runs, in order, on the calling thread, and so state changes just as it would eagerly.

    Each takes the usual road to its own device, or to `device`. Its inputs are copied under any policy.
    """
    planner, receives = dispatcher.planner, any(node.op.receives for node in body.nodes)
    runners: list[dict[tuple[Spec, ...], Runner]] = [{} for _ in body.numbered]
    unset = [None] * (body.value_count - len(body.definition.parameters))
    stages: list[tuple[list[BodyNode], FusedNodes | None]] = []
    for fusable, group in groupby(body.numbered, can_fuse):
        nodes = list(group)
        stages.append((nodes, FusedNodes(body, nodes, device) if fusable and len(nodes) > 1 else None))

    def run_node(numbered: BodyNode, values: list[Any]) -> None:
        position, node, reads, first_output, last_uses = numbered
        inputs = [values[number] for number in reads]
        specs = tuple([tensor._spec for tensor in inputs])
        try:
            runner = runners[position].get(specs)
            if runner is None:
                plan = planner.plan(replace(node, device=node.device or device.full_name), inputs)
                runner = plan.perform
                if receives and node.op.has_effects and not node.op.receives:
                    runner = committing(runner, if_it_fails=not node.op.waits)  # a collective is withdrawn
                if plan.reusable and specs == tuple(plan.inputs):
                    remember(runners[position], specs, runner, RUNNERS_KEPT)
            values[first_output : first_output + len(node.output_dtypes)] = runner(*inputs)
        except Error as error:
            raise body.at_node(error, position) from None
        for number in last_uses:
            values[number] = None

    def run(*arguments: Tensor) -> list[Tensor]:
        before_node = _before_node(body)
        values: list[Any] = [*arguments, *unset]
        for nodes, fused in stages:
            if fused is None or not fused.run(values, before_node):
                for each in nodes:
                    if before_node:
                        before_node(each.position)
                    run_node(each, values)
        return [values[number] for number in body.results]

    return transactional(run) if receives else run


def _before_node(body: Body) -> BeforeNode | None:
    """What to do before each node, if the call can be cancelled or another thread waits for it."""
    manager, progress = current.manager, on_thread.progress
    if manager is None and progress is None:
        return None
    if manager and manager.cancelled:
        raise CancelledError(f"function {body.definition.name!r} was cancelled before it started")

    def before_node(position: int) -> None:
        if manager and manager.cancelled:
            raise body.at_node(CancelledError("cancelled before it started"), position)
        if progress:
            progress.step()

    return before_node
