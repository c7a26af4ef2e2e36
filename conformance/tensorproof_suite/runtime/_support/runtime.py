"""The checks that clauses make on a context."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Self

import numpy as np

from tensorproof import Backend, Code, ContextOptions, Severity, StatusError
from tensorproof.checks import Action, Caught, Effect, Harm, Mismatch, expect_status, show_error
from tensorproof.evidence import Answer, allowing
from tensorproof_suite.runtime._support.cases import ACCELERATOR, ASYNC, Mode
from tensorproof_suite.runtime._support.compare import EXACT, Tolerance, agree, expect_array, show_type
from tensorproof_suite.runtime._support.context import Attrs, Context, Inputs, Tensor
from tensorproof_suite.runtime._support.dtypes import Array

INVALID = (Code.INVALID_ARGUMENT,)
INVALID_OR_NOT_FOUND = (Code.INVALID_ARGUMENT, Code.NOT_FOUND)
ANY_ERROR = (*INVALID, *(code for code in Code if code not in (Code.OK, *INVALID)))
# To give no error where these are due is more than to accept what TensorFlow refuses.
_IF_ACCEPTED = {
    Code.DATA_LOSS: Severity.CRITICAL,
    Code.UNAVAILABLE: Severity.MAJOR,
    Code.DEADLINE_EXCEEDED: Severity.MAJOR,
    Code.CANCELLED: Severity.MAJOR,
    Code.RESOURCE_EXHAUSTED: Severity.MAJOR,
}


class Runtime(Context):
    @classmethod
    def in_mode(cls, backend: Backend, mode: Mode) -> Self:
        options = ContextOptions(asynchronous=mode is ASYNC, accelerators=int(mode is ACCELERATOR))
        return cls(backend, options, accelerated=mode is ACCELERATOR)

    def run(
        self, op: str, inputs: Inputs, attrs: Attrs | None = None, *, device: str | None = None
    ) -> Tensor:
        """Execute an op that has one output."""
        return self.execute(op, inputs, attrs, device=device)[0]

    def expect(
        self,
        tensor: Tensor,
        expected: Array | np.generic,
        tolerance: Tolerance = EXACT,
        *,
        on: str | None = None,
        operands: Sequence[Array] = (),
    ) -> None:
        """The tensor is described as `expected` is, downloads as it, and was produced `on` that device."""
        expected = np.asarray(expected)
        info, values = self.describe(tensor), self.download(tensor)
        with _naming_origin(tensor):
            expect_array(values, expected, tolerance, operands=operands)
            if (info.dtype, info.shape) != (expected.dtype, expected.shape):
                wanted = show_type(expected.dtype, expected.shape)
                raise Mismatch(
                    expected=f"describe to give {wanted}",
                    got=show_type(info.dtype, info.shape),
                    evidence=[Answer((info.dtype, info.shape), [(expected.dtype, expected.shape)])],
                )
            if on is not None and (info.device, info.backing_device) != (on, on):
                got = f"device {info.device!r} and backing device {info.backing_device!r}"
                raise Mismatch(
                    expected=f"device and backing device {on!r}",
                    got=got,
                    evidence=[Answer((info.device, info.backing_device), [(on, on)])],
                )

    def expect_unchanged(self, inputs: Sequence[Tensor | list[Tensor]]) -> None:
        """Those of `inputs` that were uploaded still hold the same values."""
        for tensor in flatten(inputs):
            if tensor.uploaded is not None:
                call = f"download({tensor.name}), an input that the op must leave unchanged"
                try:
                    expect_array(self.download(tensor), tensor.uploaded, call=call)
                except Mismatch as mismatch:
                    self._expect_sound_uploads([tensor])
                    mismatch.effect = Effect(Harm.LOST_DATA, "changes its input")
                    raise

    def _expect_sound_uploads(self, inputs: Sequence[Tensor | list[Tensor]]) -> None:
        """An op is not to blame for inputs that were wrong before it ran."""
        for tensor in flatten(inputs):
            if tensor.uploaded is not None and not self.survives_a_round_trip(tensor.uploaded):
                self.expect(self.upload(tensor.uploaded), tensor.uploaded)

    def check(
        self,
        op: str,
        inputs: Inputs,
        expected: Array | np.generic | list[Array],
        attrs: Attrs | None = None,
        *,
        tolerance: Tolerance = EXACT,
        device: str | None = None,
        on: str | None = None,
        operands: Sequence[Array] = (),
    ) -> list[Tensor]:
        """The op gives `expected`, a list unless it has one output, and leaves its inputs as they were."""
        wanted = expected if isinstance(expected, list) else [np.asarray(expected)]
        tensors = self.tensors(inputs)
        results = self.execute(op, tensors, attrs, device=device, outputs=len(wanted))
        for at, (result, values) in enumerate(zip(results, wanted, strict=True)):
            try:
                self.expect(result, values, tolerance, on=on, operands=operands)
            except Mismatch as mismatch:
                self._expect_sound_uploads(tensors)
                if device is None:
                    again = partial(self.rerun, op, tensors, attrs or {}, len(wanted), at)
                    _blame_late_upload(mismatch, tensors, again, values, tolerance)
                raise
        if not results:
            self.settle()
        self.expect_unchanged(tensors)
        return results

    def refuses(
        self,
        op: str,
        inputs: Inputs,
        attrs: Attrs | None = None,
        *,
        codes: Sequence[Code] = INVALID,
        device: str | None = None,
        room: int = 1,
        if_accepted: Severity | None = None,
    ) -> Caught:
        """The op fails with one of `codes`, when it is executed or when an output is downloaded."""
        tensors = self.tensors(inputs)
        with self.refusal(*codes, if_accepted=if_accepted, inputs=tensors) as caught:
            self.settle(self.execute(op, tensors, attrs, device=device, outputs=None, room=room))
        self.expect_unchanged(tensors)
        return caught

    def settle(self, results: Sequence[Tensor] = ()) -> None:
        """Bring out any error that the backend has put off."""
        for result in results:
            if self.describe(result).dtype != object:
                self.download(result)
        if self.options.asynchronous:
            self.optional("barrier")

    @contextmanager
    def refusal(
        self, *codes: Code, if_accepted: Severity | None = None, inputs: Sequence[Tensor | list[Tensor]] = ()
    ) -> Iterator[Caught]:
        """The block must fail with one of `codes`. An executor that this has poisoned is cleared."""
        with self.failure(*codes, if_accepted=if_accepted, inputs=inputs) as caught:
            yield caught
        if self.options.asynchronous:
            with suppress(StatusError):
                self.optional("barrier")

    @contextmanager
    def failure(
        self, *codes: Code, if_accepted: Severity | None = None, inputs: Sequence[Tensor | list[Tensor]] = ()
    ) -> Iterator[Caught]:
        """The block must fail with one of `codes`. Nothing is cleared: the case goes on from what is left.

        If it does not fail, what it changed was asked for. So the case ends, once `inputs` are seen unharmed.
        """
        self.start()
        if_accepted = if_accepted or _IF_ACCEPTED.get(codes[0], Severity.MINOR)
        with expect_status(*codes, if_accepted=if_accepted) as caught, self._expecting_error():
            yield caught
        if caught.error is None:
            self.expect_unchanged(inputs)
            raise Mismatch(expected="an error", got="no error", severity=if_accepted)

    @contextmanager
    def may_refuse(self, *codes: Code) -> Iterator[None]:
        """The block either holds or fails with one of `codes`."""
        self.start()
        try:
            with allowing(*codes), self._expecting_error():
                yield
        except StatusError:
            with self.refusal(*codes):
                raise

    @contextmanager
    def _expecting_error(self) -> Iterator[None]:
        before, self._expects_error = self._expects_error, True
        try:
            yield
        finally:
            self._expects_error = before


@contextmanager
def by_convention(applies: bool = True, *, values: bool = False) -> Iterator[None]:
    """Other runtimes refuse the block, or give another dtype or shape, or other `values`. That is minor."""
    try:
        yield
    except Mismatch as mismatch:
        if applies and (values or mismatch.severity is Severity.MAJOR):
            mismatch.severity = Severity.MINOR
        raise
    except StatusError as error:
        if not applies:
            raise
        raise Mismatch(expected="no error", got=show_error(error), severity=Severity.MINOR) from error


@contextmanager
def lost_if(code: Code) -> Iterator[None]:
    """The block reads what the backend was given. That status says that it is gone."""
    try:
        yield
    except StatusError as error:
        if error.code is not code:
            raise
        raise Mismatch(expected="no error", got=show_error(error), severity=Severity.CRITICAL) from error


def flatten(inputs: Sequence[Tensor | list[Tensor]]) -> list[Tensor]:
    return [tensor for each in inputs for tensor in (each if isinstance(each, list) else [each])]


def _blame_late_upload(
    mismatch: Mismatch,
    inputs: Sequence[Tensor | list[Tensor]],
    rerun: Callable[[bool], Array],
    expected: Array,
    tolerance: Tolerance,
) -> None:
    """An op that is wrong again at once, but right once its inputs have been waited for, is not at fault."""
    uploads = [each.uploaded for each in flatten(inputs) if each.uploaded is not None]
    if mismatch.severity is not Severity.CRITICAL or len(uploads) < len(flatten(inputs)):
        return
    if not any(each.size for each in uploads):
        return
    with suppress(Exception):  # An error proves nothing.
        # Several times over, since a kernel that reads stray memory is right or wrong by chance.
        if all(agree(rerun(wait), expected, tolerance) is wait for wait in [True, False] * 4):
            upload = Action("upload", "upload", ("late",), dtype=uploads[-1].dtype.name)
            mismatch.history = mismatch.history._replace(last=upload)
            mismatch.effect = Effect(Harm.WRONG_DATA, "returns before its values have reached the device")


@contextmanager
def _naming_origin(tensor: Tensor) -> Iterator[None]:
    """Name the call that made the tensor, rather than the download that showed it to be wrong."""
    try:
        yield
    except Mismatch as mismatch:
        mismatch.call = f"{tensor.name} = {tensor.origin()}"
        raise
