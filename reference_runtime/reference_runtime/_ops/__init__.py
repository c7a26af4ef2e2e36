"""The op set. Each module declares its ops with `define`, and importing it registers them."""

from reference_runtime._ops import (  # noqa: F401
    casting,
    communication,
    control,
    creation,
    elementwise,
    layout,
    matrices,
    reductions,
    slicing,
    variables,
)
