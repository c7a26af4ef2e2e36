"""A function for each built-in op, as in `ops.exp(x)` and `ops.top_k(x, 3).indices`.

Each runs where its first tensor is, and returns the op's output. `help` shows its inputs and attributes.
`cond` and `while_loop` branch and loop on tensors, in traced code too.
"""

from typing import TYPE_CHECKING, Any

from reference_runtime._dispatch.op_functions import op_functions
from reference_runtime._functions.control_flow import cond, while_loop

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


_FUNCTIONS = op_functions()
globals().update(_FUNCTIONS)

__all__ = ["cond", "while_loop"]
__all__ += sorted(_FUNCTIONS)
