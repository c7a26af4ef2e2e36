"""Running a function in this process."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby
from typing import Any

from reference_runtime._base.caches import remember
from reference_runtime._base.errors import CancelledError, Error
from reference_runtime._devices.base import Device, Runner, Spec
from reference_runtime._dispatch.plans import RUNNERS_KEPT, plan_op
from reference_runtime._execution.cancellation import current
from reference_runtime._execution.progress import on_thread
from reference_runtime._functions.body import Body, Step
from reference_runtime._functions.stretches import Stretch, Watch, can_join
from reference_runtime._state.receiving import giving_back, keeping
from reference_runtime._values.tensor import Tensor


def interpreter(body: Body, device: Device) -> Runner:
    """Every node runs, in order, on the calling thread, and so state changes just as it would eagerly.

    Each takes the usual road to its own device, or to `device`. Its inputs are copied under any policy.
    """
    placer, receives = device.dispatcher.placer, any(node.op.receives for node in body.nodes)
    runners: list[dict[tuple[Spec, ...], Runner]] = [{} for _ in body.steps]
    room = [None] * (body.size - len(body.definition.parameters))
    stages: list[tuple[list[Step], Stretch | None]] = []
    for joined, group in groupby(body.steps, can_join):
        steps = list(group)
        stages.append((steps, Stretch(body, steps, device) if joined and len(steps) > 1 else None))

    def run_node(step: Step, values: list[Any]) -> None:
        position, node, reads, first_output, last_uses = step
        inputs = [values[number] for number in reads]
        specs = tuple([tensor._spec for tensor in inputs])
        try:
            runner = runners[position].get(specs)
            if runner is None:
                plan = plan_op(placer, replace(node, device=node.device or device.full_name), inputs)
                runner = plan.perform
                if receives and node.op.has_effects and not node.op.receives:
                    runner = keeping(runner, if_it_fails=not node.op.waits)  # a collective is withdrawn
                if plan.reusable and specs == tuple(plan.inputs):
                    remember(runners[position], specs, runner, RUNNERS_KEPT)
            values[first_output : first_output + len(node.output_dtypes)] = runner(*inputs)
        except Error as error:
            raise body.blame(error, position) from None
        for number in last_uses:
            values[number] = None

    def run(*arguments: Tensor) -> list[Tensor]:
        watch = _watch(body)
        values: list[Any] = [*arguments, *room]
        for steps, stretch in stages:
            if stretch is None or not stretch.run(values, watch):
                for step in steps:
                    if watch:
                        watch(step.position)
                    run_node(step, values)
        return [values[number] for number in body.results]

    return giving_back(run) if receives else run


def _watch(body: Body) -> Watch | None:
    """What to do before each node, if the call can be cancelled or another thread waits for it."""
    manager, progress = current.manager, on_thread.progress
    if manager is None and progress is None:
        return None
    if manager and manager.cancelled:
        raise CancelledError(f"function {body.definition.name!r} was cancelled before it started")

    def watch(position: int) -> None:
        if manager and manager.cancelled:
            raise body.blame(CancelledError("cancelled before it started"), position)
        if progress:
            progress.step()

    return watch
