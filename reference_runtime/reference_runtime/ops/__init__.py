"""The op set. Each module declares its ops with `define`, and importing it registers them."""

import difflib
import reprlib

from reference_runtime.errors import NotFoundError
from reference_runtime.ops import (  # noqa: F401
    casting,
    control,
    creation,
    elementwise,
    layout,
    matrices,
    reductions,
    slicing,
    variables,
)
from reference_runtime.ops.definition import OPS, OpDef


def find_op(name: str) -> OpDef:
    if isinstance(name, str) and name in OPS:
        return OPS[name]
    close = difflib.get_close_matches(name[:80], OPS, n=1) if isinstance(name, str) else []
    hint = f"; did you mean {close[0]!r}?" if close else ""
    raise NotFoundError(f"there is no op named {reprlib.repr(name)}{hint}")
