"""The ops by which a worker saves and restores its own variables. They are not for users to call.

What to do comes as a tensor of bytes, not as attributes: it may hold credentials, and attributes are kept in
caches and quoted in errors.
"""

from functools import partial
from importlib import import_module

import numpy as np

from reference_runtime._core.dtypes import RESOURCE, VALUES, Array
from reference_runtime._core.nodes import Arg, Attrs, Kernel
from reference_runtime._ops import shapes
from reference_runtime._ops.attributes import length, type_in, types_in
from reference_runtime._ops.definition import Call, define

SNAPSHOT, SAVE, LOAD, ASSIGN = "_SnapshotValues", "_SaveShard", "_LoadValues", "_AssignValues"

_BYTES = np.dtype("uint8")
_JOB, _VARIABLES = Arg("job", _BYTES), Arg("variables", count="N")
_VALUES = Arg("values", "dtypes", mixed=True)
_TYPES = {"dtypes": types_in(VALUES)}
_ATTRS = {"N": length(1), "T": type_in(frozenset({RESOURCE})), **_TYPES}


def _imported_on_use(name: str) -> Kernel:
    def kernel(call: Call, *inputs: Array) -> object:
        return getattr(import_module("reference_runtime.checkpoint._saving.jobs"), name)(call, *inputs)

    return kernel


def _unknown_shapes(attrs: Attrs, *inputs: object) -> list[None]:
    return [None] * len(attrs["dtypes"])


_define = partial(define, waits=True)
_define(SNAPSHOT, [_JOB, _VARIABLES], [_VALUES], _ATTRS, _unknown_shapes, _imported_on_use("snapshot"))
_define(SAVE, [_JOB, _VALUES], [Arg("shard", _BYTES)], _TYPES, lambda *known: None, _imported_on_use("save"))
_define(LOAD, [_JOB, _VARIABLES], [_VALUES], _ATTRS, _unknown_shapes, _imported_on_use("load"))
_define(ASSIGN, [_JOB, _VARIABLES, _VALUES], [], _ATTRS, shapes.no_outputs, _imported_on_use("assign"))
