"""Status codes, and one exception class for each."""

from enum import IntEnum
from typing import ClassVar


class Code(IntEnum):
    """The status codes of TensorFlow and gRPC."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class Error(Exception):
    """Every error that the runtime reports. `code` is its status code."""

    code: ClassVar[Code] = Code.UNKNOWN


class CancelledError(Error):
    """The op's manager was cancelled, or its context was closed while it waited."""

    code = Code.CANCELLED


class UnknownError(Error):
    """An error that came with a status code which names none."""

    code = Code.UNKNOWN


class InvalidArgumentError(Error):
    """The call is wrong: its values, dtypes, shapes, attributes or devices."""

    code = Code.INVALID_ARGUMENT


class DeadlineExceededError(Error):
    """A wait outlasted its timeout. What it waited for may still happen."""

    code = Code.DEADLINE_EXCEEDED


class NotFoundError(Error):
    """There is no such op, kernel, variable or checkpoint."""

    code = Code.NOT_FOUND


class AlreadyExistsError(Error):
    """The name is taken."""

    code = Code.ALREADY_EXISTS


class PermissionDeniedError(Error):
    """A store refused access."""

    code = Code.PERMISSION_DENIED


class ResourceExhaustedError(Error):
    """Memory or disk space ran out, or a limit was reached."""

    code = Code.RESOURCE_EXHAUSTED


class FailedPreconditionError(Error):
    """The call does not fit the present state, such as a closed context or a variable with no value."""

    code = Code.FAILED_PRECONDITION


class AbortedError(Error):
    """What the call relied on was replaced meanwhile."""

    code = Code.ABORTED


class OutOfRangeError(Error):
    """A value is past the range that is valid for it."""

    code = Code.OUT_OF_RANGE


class UnimplementedError(Error):
    """The device or the format does not offer this."""

    code = Code.UNIMPLEMENTED


class InternalError(Error):
    """A bug, in the runtime or in a user's kernel or hook."""

    code = Code.INTERNAL


class UnavailableError(Error):
    """A worker or a store cannot be reached. Trying again may help."""

    code = Code.UNAVAILABLE


class DataLossError(Error):
    """Stored data is damaged."""

    code = Code.DATA_LOSS


class UnauthenticatedError(Error):
    """The secret or the credentials were refused."""

    code = Code.UNAUTHENTICATED


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}

for _kind in Error, *_BY_CODE.values():
    _kind.__module__ = "reference_runtime"  # tracebacks and pickles give the name that users import


def error_for(code: int, message: str) -> Error:
    """The error of a status code. One that names no error is UNKNOWN."""
    return _BY_CODE.get(code, UnknownError)(message)  # type: ignore[call-overload, no-any-return]


def detached(error: Error, note: str = "") -> Error:
    """The same status without a traceback, whose frames would keep tensors alive."""
    return error_for(error.code, f"{error}{note}")


def attributed(error: BaseException, source: str) -> Error:
    """Any exception as an `Error` whose message starts with the op or call that it came from."""
    if isinstance(error, Error):
        return error_for(error.code, f"{source}: {error}")
    if isinstance(error, MemoryError):
        return ResourceExhaustedError(f"{source}: out of memory. {error}")
    # Only a bug, in the runtime or in a user's kernel or hook, gets here: the traceback is worth keeping.
    return InternalError(f"{source}: {type(error).__name__}: {error}").with_traceback(error.__traceback__)
