"""A backend's context as the clauses call it: each call is noted, each answer vetted, each handle tracked."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import count
from typing import Any, Self, TypeAlias

import numpy as np

from tensorproof import Backend, BackendContext, ContextOptions, Handle, TensorInfo, Unsupported
from tensorproof.checks import Action, expect, note_call
from tensorproof_suite.runtime._support.compare import show_array
from tensorproof_suite.runtime._support.dtypes import Array


class Wrapper:
    """Stands for an object of the backend's, which `unwrap` gives back."""

    handle: Any


@dataclass(eq=False, repr=False)
class Tensor(Wrapper):
    """A handle, with what a failure report needs in order to say where it came from."""

    handle: Handle
    name: str
    origin: Callable[[], str]
    uploaded: Array | None = None
    made_by: Action | None = None
    """Blamed for what a look at it shows. An upload has none, since any later call may have changed it."""

    def __repr__(self) -> str:
        return self.name if self.uploaded is None else show_array(self.uploaded)


Input: TypeAlias = Tensor | Array | np.generic
"""An array is uploaded on the way."""
Inputs: TypeAlias = Sequence[Input | list[Input]]
Attrs: TypeAlias = Mapping[str, object]

# The modes of a case call these, whatever it is about. A barrier only brings out the errors of earlier ops.
_NEVER_AT_FAULT = ("barrier", "accelerator_devices")

# The place of the input whose dtype names the kernel, where that is not the first.
_DATA_AT = {
    **dict.fromkeys(["Concat", "Conv2DBackpropInput", "Fill", "ScatterNd", "Select", "SelectV2", "Split"], 1),
    "OneHot": 2,
}


class Context:
    def __init__(self, backend: Backend, options: ContextOptions, *, accelerated: bool = False) -> None:
        """If `accelerated`, uploads and ops that name no device go to the first accelerator."""
        self._backend = backend
        self.options = options
        self._accelerated = accelerated
        self._opened: BackendContext | None = None
        self._tensors: dict[Tensor, None] = {}
        self._numbers = count(1)
        self._cleanup = ExitStack()
        self._expects_error = False

    @property
    def _context(self) -> BackendContext:
        if self._opened is None:
            self._opened = self._open_now()
        return self._opened

    def _open_now(self) -> BackendContext:
        note_call(lambda: f"context({_show_options(self.options)})", _action("context"))
        context = self._backend.context(self.options)
        expect(callable(getattr(context, "close", None)), expected="a BackendContext", got=context)
        self._cleanup.callback(context.close)
        self._cleanup.callback(self._release_all)
        return context

    def start(self) -> None:
        """Open now, so that a failure to open is not taken for the error of a later call."""
        _ = self._context

    def open(self, **options: Any) -> Self:
        """Another context, with these options changed. It is closed with this one at the latest."""
        other = type(self)(self._backend, replace(self.options, **options), accelerated=self._accelerated)
        self._cleanup.callback(other.close)
        return other

    def close(self) -> None:
        self._cleanup.close()

    def on_close(self, action: Callable[[], object]) -> None:
        self._cleanup.callback(action)

    def forget_handles(self) -> None:
        """Leave the handles made so far unreleased."""
        self._tensors.clear()

    def abandon(self) -> None:
        """Never close: threads are stuck inside the backend, and freeing what they use could crash it."""
        self._cleanup.pop_all()

    def optional(self, method: str, *arguments: object) -> Any:
        """Call a method of an optional protocol."""
        found = self._method(method)
        action = None if method in _NEVER_AT_FAULT else _action(method, changes=True)
        note_call(lambda: show_call(method, arguments), action)
        return found(*map(unwrap, arguments))

    def offers(self, method: str) -> bool:
        return getattr(self._context, method, None) is not None

    def _method(self, name: str) -> Any:
        found = getattr(self._context, name, None)
        if found is None:
            raise Unsupported(f"the context has no {name}()")
        return found

    def devices(self) -> Sequence[str]:
        context = self._context
        note_call("devices()")
        names = context.devices()
        is_list = isinstance(names, Sequence) and not isinstance(names, str)
        expect(is_list and all(isinstance(n, str) for n in names), expected="a list of names", got=names)
        return names

    def cpu(self, index: int = 0) -> str:
        """The full name under which the context lists that CPU."""
        names = self.devices()
        found = [name for name in names if name.endswith(f"/device:CPU:{index}")]
        expect(found, expected=f"a device whose name ends in /device:CPU:{index}", got=names)
        return found[0]

    def custom_name(self, index: int = 0) -> str:
        """A full name, beside the first CPU's, under which to register a custom or parallel device."""
        return f"{self.cpu().removesuffix('CPU:0')}CUSTOM:{index}"

    def accelerator(self, index: int = 0) -> str:
        names = self.optional("accelerator_devices")
        asked = max(self.options.accelerators, self.options.gpus)
        expect(len(names) >= asked, expected=f"at least {asked} accelerator(s)", got=names)
        return str(names[index])

    def _placed(self, device: str | None) -> str | None:
        return self._usual_device if device is None else device

    @cached_property
    def _usual_device(self) -> str | None:
        return self.accelerator() if self._accelerated else None

    def default_device(self) -> str | None:
        """Where an unplaced op must run: the first CPU, or None if the backend may prefer an accelerator."""
        return self.cpu() if all("/device:CPU:" in name for name in self.devices()) else None

    def _is_in_table(self, device: str | None) -> bool:
        """The report's table of ops is about valid calls, on the device that the run is about."""
        return device is None and not (self._expects_error or self.options.accelerators or self.options.gpus)

    def upload(self, array: Array, device: str | None = None) -> Tensor:
        dtype = array.dtype.name if self._is_in_table(device) else ""
        context, values, device = self._context, array.copy(), self._placed(device)
        layout = "" if array.flags.carray else f" with {_show_layout(array)}"
        # A fault's example is best in float32 or int32, and worst in bfloat16, which NumPy lacks.
        rarity = 0 if values.itemsize == 4 else 2000 if values.dtype.kind == "V" else 500
        action = Action("upload", "upload", size=values.size + rarity, dtype=dtype)
        name, origin = self._note(lambda: f"upload({show_array(values)}{layout}, device={device!r})", action)
        return self._track(context.upload(array, device), name, origin, values)

    def download(self, tensor: Tensor) -> Array:
        note_call(lambda: f"download({tensor.name})", tensor.made_by)
        values = self._context.download(tensor.handle)
        expect(isinstance(values, np.ndarray), expected="a NumPy array (0-d for a scalar)", got=values)
        return values

    def survives_a_round_trip(self, values: Array) -> bool:
        """Not noted, since it only tells which call to blame. An error proves nothing."""
        with suppress(Exception):
            handle = self._context.upload(values.copy(), self._placed(None))
            try:
                with np.errstate(all="ignore"):
                    return repr(self._context.download(handle).tolist()) == repr(values.tolist())
            finally:
                self._context.release(handle)
        return True

    def rerun(self, op: str, inputs: Inputs, attrs: Attrs, outputs: int, at: int, wait: bool) -> Array:
        """One output of the op on new uploads of `inputs`, which are first read back if it is to `wait`.

        Not noted, since it only tells which call to blame.
        """
        context, device = self._context, self._placed(None)
        with ExitStack() as cleanup:

            def upload(tensor: Any) -> Handle:
                if isinstance(tensor, list):
                    return [upload(each) for each in tensor]
                cleanup.callback(context.release, handle := context.upload(tensor.uploaded.copy(), device))
                if wait:
                    context.download(handle)
                return handle

            results = context.execute(op, upload(list(inputs)), dict(attrs), device, outputs)
            for handle in results:
                cleanup.callback(context.release, handle)
            return context.download(results[at])

    def describe(self, tensor: Tensor) -> TensorInfo:
        note_call(lambda: f"describe({tensor.name})", tensor.made_by)
        info = self._context.describe(tensor.handle)
        sound = isinstance(info, TensorInfo) and isinstance(info.dtype, np.dtype)
        expected = "a TensorInfo with a NumPy dtype, and a tuple for its shape"
        expect(sound and isinstance(info.shape, tuple), expected=expected, got=info)
        return info

    def copy_to(self, tensor: Tensor, device: str) -> Tensor:
        name, origin = self._note(lambda: f"copy_to({tensor!r}, {device!r})", _action("copy_to"))
        return self._track(
            self._context.copy_to(tensor.handle, device), name, origin, None, _action("copy_to")
        )

    def release(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            note_call(f"release({tensor.name})", _action("release"))
            self._context.release(self.hand_over(tensor))

    def hand_over(self, tensor: Tensor) -> Handle:
        """Give up the handle, and every reference to it: a backend may free a tensor only with the last."""
        del self._tensors[tensor]
        handle, tensor.handle = tensor.handle, None
        return handle

    def unowned(self, handle: Handle) -> Tensor:
        """A handle that the backend still owns, and that is not ours to release."""
        return Tensor(handle, f"given{next(self._numbers)}", lambda: "a handle that the backend passed in")

    def obtain(self, method: str, *arguments: object) -> Tensor:
        """Call a method of an optional protocol that returns a handle."""
        found = self._method(method)
        name, origin = self._note(lambda: show_call(method, arguments), _action(method))
        return self._track(found(*map(unwrap, arguments)), name, origin, None, _action(method))

    def obtain_several(self, count: int | None, method: str, *arguments: object) -> list[Tensor]:
        found = self._method(method)
        return self.collect(
            lambda: show_call(method, arguments), lambda: found(*map(unwrap, arguments)), count, method
        )

    def tensors(self, inputs: Inputs, device: str | None = None) -> list[Any]:
        """`inputs`, with each array replaced by a tensor on `device`."""

        def convert(value: Input | list[Input]) -> Any:
            if isinstance(value, list):
                return [convert(member) for member in value]
            return value if isinstance(value, Tensor) else self.upload(np.array(value, order="C"), device)

        return [convert(value) for value in inputs]

    def execute(
        self,
        op: str,
        inputs: Inputs,
        attrs: Attrs | None = None,
        *,
        device: str | None = None,
        outputs: int | None = 1,
        room: int | None = None,
        manager: Wrapper | None = None,
    ) -> list[Tensor]:
        """Run an op that has that many `outputs` (None: any number), with just enough `room` unless told."""
        run, opening = self._context.execute, "execute("
        if manager is not None:
            run = partial(self._method("execute_cancellable"), manager.handle)
            opening = f"execute_cancellable({manager!r}, "
        tensors, given = self.tensors(inputs), dict(attrs or {})
        dtype = _kernel_dtype(op, tensors, given) if self._is_in_table(device) else ""
        device = self._placed(device)
        slots = (outputs or 0) if room is None else room
        return self.collect(
            lambda: f"{opening}{op!r}, {tensors}, {given}, device={device!r}, num_outputs={slots})",
            lambda: run(op, unwrap(tensors), dict(given), device, slots),
            outputs,
            op,
            dtype,
        )

    def collect(
        self,
        origin: Callable[[], str],
        produce: Callable[[], object],
        outputs: int | None,
        blamed: str = "execute",
        dtype: str = "",
    ) -> list[Tensor]:
        """Make a call that returns a list of handles, and take charge of them. `blamed` names the call."""
        action = _action(blamed, changes=outputs == 0, dtype=dtype)
        name, _ = self._note(origin, action)
        handles: Any = produce()
        expect(isinstance(handles, Sequence), expected="a list of handles", got=handles)
        names = [name] if len(handles) == 1 else [f"{name}[{at}]" for at in range(len(handles))]
        tensors = [
            self._track(handle, each, origin, None, action)
            for handle, each in zip(handles, names, strict=True)
        ]
        expect(outputs in (None, len(tensors)), expected=f"a list of {outputs} handle(s)", got=handles)
        return tensors

    def _note(self, origin: Callable[[], str], action: Action) -> tuple[str, Callable[[], str]]:
        name = f"t{next(self._numbers)}"
        note_call(lambda: f"{name} = {origin()}", action)
        return name, origin

    def _track(
        self,
        handle: Handle,
        name: str,
        origin: Callable[[], str],
        uploaded: Array | None,
        made_by: Action | None = None,
    ) -> Tensor:
        is_handle = handle is not None and not isinstance(handle, list | tuple)
        expect(is_handle, expected="a handle, which is not None, a list or a tuple", got=handle)
        tensor = Tensor(handle, name, origin, uploaded, made_by)
        self._tensors[tensor] = None
        return tensor

    def _release_all(self) -> None:
        while self._tensors:
            self._context.release(self.hand_over(next(reversed(self._tensors))))


@cache
def _action(name: str, *, changes: bool = False, dtype: str = "") -> Action:
    return Action(name, name, changes=changes, dtype=dtype)


def _kernel_dtype(op: str, inputs: Sequence[Tensor | list[Tensor]], attrs: Attrs) -> str:
    """That of the op's data. It is empty for a function, and where only the backend could tell."""
    if isinstance(dtype := attrs.get("dtype"), np.dtype):
        return dtype.name
    if op.startswith("StatelessRandom"):  # Their inputs are only a shape and a seed.
        return "float32"
    data: Any = list(inputs[_DATA_AT.get(op, 0) :])
    while data and isinstance(data, list):
        data = data[0]
    if not (isinstance(data, Tensor) and op[:1].isupper()):
        return ""
    if data.uploaded is not None:
        return data.uploaded.dtype.name
    return data.made_by.dtype if data.made_by and data.made_by.name == "VarHandleOp" else ""


def unwrap(argument: object) -> Any:
    """The argument as the backend takes it, with handles in place of tensors."""
    if isinstance(argument, list) and any(isinstance(each, Wrapper | list) for each in argument):
        return [unwrap(each) for each in argument]
    return argument.handle if isinstance(argument, Wrapper) else argument


def show_call(method: str, arguments: Sequence[object]) -> str:
    return f"{method}({', '.join(map(repr, arguments))})"


def _show_options(options: ContextOptions) -> str:
    defaults = vars(ContextOptions())
    changed = [f"{name}={value}" for name, value in vars(options).items() if value != defaults[name]]
    return f"ContextOptions({', '.join(changed)})"


def _show_layout(array: Array) -> str:
    flags = array.flags
    return f"strides={array.strides}, aligned={flags.aligned}, writeable={flags.writeable}"
