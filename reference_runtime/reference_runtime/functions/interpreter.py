"""Running a function in this process."""

from __future__ import annotations

from dataclasses import replace

from reference_runtime.caches import remember
from reference_runtime.cancellation import current
from reference_runtime.devices.base import Device, Runner, Spec
from reference_runtime.errors import CancelledError
from reference_runtime.functions.body import Body
from reference_runtime.ops.binding import Node
from reference_runtime.plans import RUNNERS_KEPT, plan_op
from reference_runtime.progress import on_thread
from reference_runtime.tensor import Tensor


def interpreter(body: Body, device: Device) -> Runner:
    """Every node runs, in order, on the calling thread, and so state changes just as it would eagerly.

    Each takes the usual road to its own device, or to `device`. Its inputs are copied under any policy.
    """
    placer = device.dispatcher.placer
    runners: list[dict[tuple[Spec, ...], Runner]] = [{} for _ in body.nodes]

    def run_node(position: int, node: Node, inputs: list[Tensor]) -> list[Tensor]:
        specs = tuple([tensor._spec for tensor in inputs])
        runner = runners[position].get(specs)
        if runner is None:
            plan = plan_op(placer, replace(node, device=node.device or device.full_name), inputs)
            runner = plan.perform
            if plan.reusable:
                remember(runners[position], specs, runner, RUNNERS_KEPT)
        return runner(*inputs)

    def run(*arguments: Tensor) -> list[Tensor]:
        manager, progress = current.manager, on_thread.progress
        if manager is None and progress is None:
            return body.walk(arguments, run_node)
        if manager and manager.cancelled:
            raise CancelledError(f"function {body.definition.name!r} was cancelled before it started")

        def run_watched(position: int, node: Node, inputs: list[Tensor]) -> list[Tensor]:
            if manager and manager.cancelled:
                raise CancelledError("cancelled before it started")
            if progress:
                progress.step()
            return run_node(position, node, inputs)

        return body.walk(arguments, run_watched)

    return run
