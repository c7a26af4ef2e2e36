"""An op that a client has defined on this worker, to run it by its number."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from reference_runtime._cluster.wire.messages import Define
from reference_runtime._cluster.wire.ops import may_wait, node_of
from reference_runtime._core.caches import remember
from reference_runtime._core.errors import InvalidArgumentError
from reference_runtime._core.nodes import OpDef
from reference_runtime._core.tensor import Runner, Spec, Tensor
from reference_runtime._devices.arrays import ArrayDevice
from reference_runtime._dispatch.planning import RUNNERS_KEPT


class DefinedOp:
    def __init__(self, message: Define, device: ArrayDevice, user_ops: Mapping[str, OpDef]) -> None:
        self._node, self._dtypes = node_of(message, device.full_name, user_ops)
        self._planner = device.dispatcher.planner
        self._runners: dict[tuple[Spec, ...], Runner] = {}
        self.waits = may_wait(self._node.op)

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        specs = tuple([tensor._spec for tensor in inputs])
        runner = self._runners.get(specs)
        if runner is None:
            if [spec.dtype for spec in specs] != self._dtypes:
                raise InvalidArgumentError(f"{self._node.op.name} was defined for other inputs")
            plan = self._planner.plan(self._node, inputs)
            runner = remember(self._runners, specs, plan.perform, RUNNERS_KEPT)
        return runner(*inputs)
