"""An op that a client has defined on this worker, to run it by its number."""

from __future__ import annotations

from collections.abc import Sequence

from reference_runtime._base.caches import remember
from reference_runtime._base.errors import InvalidArgumentError
from reference_runtime._cluster.wire.messages import Define
from reference_runtime._cluster.wire.ops import may_wait, node_of
from reference_runtime._devices.base import Device, Runner, Spec
from reference_runtime._dispatch.plans import RUNNERS_KEPT, plan_op
from reference_runtime._values.tensor import Tensor


class DefinedOp:
    def __init__(self, message: Define, device: Device) -> None:
        self._node, self._dtypes = node_of(message, device.full_name)
        self._placer = device.dispatcher.placer
        self._runners: dict[tuple[Spec, ...], Runner] = {}
        self.waits = may_wait(self._node.op)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        specs = tuple([tensor._spec for tensor in inputs])
        runner = self._runners.get(specs)
        if runner is None:
            if [spec.dtype for spec in specs] != self._dtypes:
                raise InvalidArgumentError(f"{self._node.op.name} was defined for other inputs")
            plan = plan_op(self._placer, self._node, inputs)
            runner = remember(self._runners, specs, plan.perform, RUNNERS_KEPT)
        return runner(*inputs)
