"""The op set. Each module declares its ops with `define`, and importing it registers them."""

from reference_runtime._ops import (  # noqa: F401
    casting,
    communication,
    control,
    control_flow,
    convolution,
    creation,
    elementwise,
    erf,
    layers,
    layout,
    matrices,
    pooling,
    random,
    rearranging,
    reductions,
    scattering,
    slicing,
    variables,
)
