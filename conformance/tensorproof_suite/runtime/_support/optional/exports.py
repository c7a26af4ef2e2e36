"""The checks that the DLPack clauses share."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorproof import Code
from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.context import Tensor
from tensorproof_suite.runtime._support.dtypes import Array
from tensorproof_suite.runtime._support.optional.capsules import HOST, Export, consume, type_fields
from tensorproof_suite.runtime._support.runtime import Runtime

REFUSED = (Code.INVALID_ARGUMENT, Code.UNIMPLEMENTED)


def export(runtime: Runtime, tensor: Tensor) -> Export:
    """The export is deleted when the context closes."""
    exported = consume(runtime.optional("export_dlpack", tensor), max_version=(1, 0))
    runtime.on_close(exported.delete)
    return exported


def expect_exported(exported: Export, values: Array) -> None:
    fields = (exported.device[0], exported.type, exported.shape)
    expect_equal(
        fields, (HOST, type_fields(values.dtype), values.shape), call="the exported device, type, shape"
    )
    expect_array(exported.values(values.dtype), values, call="the exported memory")


@contextmanager
def may_decline(runtime: Runtime) -> Iterator[None]:
    with runtime.may_refuse(*REFUSED), suppress(BufferError):
        yield
