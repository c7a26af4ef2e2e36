"""Checkpoints as the clauses open, save and restore them, and the places where they keep them."""

import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias
from uuid import uuid4

import numpy as np

from tensorproof import Code, Severity, Unsupported
from tensorproof.checks import Mismatch, defer, expect, expect_equal, note_call, show
from tensorproof.gcs import GcsServer
from tensorproof.optional import NamedVariable
from tensorproof_suite.runtime._support.compare import expect_array
from tensorproof_suite.runtime._support.dtypes import Array
from tensorproof_suite.runtime._support.runtime import Runtime, lost_if
from tensorproof_suite.runtime._support.variables import Variable
from tensorproof_suite.runtime.checkpoints._bundle_parser import parse
from tensorproof_suite.runtime.checkpoints._bundles import Bundle

Tensors: TypeAlias = Mapping[str, Array]


class Reader:
    def __init__(self, runtime: Runtime, location: str | Path) -> None:
        self._reader = runtime.optional("open_checkpoint", str(location))
        runtime.on_close(self._reader.close)

    def names(self) -> list[str]:
        note_call("reader.names()")
        return list(self._reader.names())

    def describe(self, name: str) -> Any:
        note_call(f"reader.describe({name!r})")
        return self._reader.describe(name)

    def read(self, name: str) -> Array:
        note_call(f"reader.read({name!r})")
        values: Array = self._reader.read(name)
        expect(isinstance(values, np.ndarray), expected="a NumPy array (0-d for a scalar)", got=values)
        return values

    def expect(self, name: str, values: Array) -> None:
        expect_equal(self.describe(name), (values.dtype, values.shape))
        got = self.read(name)
        if values.dtype == object:
            expect_equal(
                (got.dtype, got.shape, got.tolist()),
                (values.dtype, values.shape, values.tolist()),
                severity=Severity.CRITICAL,
            )
        else:
            expect_bits(got, values)

    def expect_all(self, tensors: Tensors) -> None:
        expect_equal(sorted(self.names()), sorted(tensors))
        for name, values in tensors.items():
            self.expect(name, values)


def expect_bits(got: Array, expected: Array, call: str | None = None) -> None:
    expect_array(got, expected, call=call)
    expect_equal(got.tobytes(), expected.tobytes(), call=call)


class Model:
    """Variables, by the names of their tensors."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.variables: dict[str, Variable] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    @classmethod
    def holding(cls, runtime: Runtime, tensors: Tensors, devices: Mapping[str, str] | None = None) -> "Model":
        model = cls.unassigned(runtime, tensors, devices)
        model.assign(tensors)
        return model

    @classmethod
    def unassigned(cls, runtime: Runtime, like: Tensors, devices: Mapping[str, str] | None = None) -> "Model":
        model = cls(runtime)
        for name, values in like.items():
            model.declare(name, values, (devices or {}).get(name))
        return model

    def declare(self, name: str, like: Array, device: str | None, shared_name: str | None = None) -> None:
        self._shapes[name] = like.shape
        unique = shared_name or uuid4().hex  # on a worker it may outlive the case
        self.variables[name] = Variable.named(self.runtime, unique, like.dtype, like.shape, device=device)

    def assign(self, tensors: Tensors) -> None:
        for name, values in tensors.items():
            self.variables[name].assign(values)

    def save(self, prefix: str | Path) -> None:
        self.runtime.optional("save_variables", str(prefix), self._named())

    def restore(self, location: str | Path) -> None:
        self.runtime.optional("restore_variables", str(location), self._named())

    def values(self) -> dict[str, Array]:
        return {name: self.runtime.download(variable.read()) for name, variable in self.variables.items()}

    def expect(self, tensors: Tensors) -> None:
        with lost_if(Code.FAILED_PRECONDITION):
            expect_tensors(self.values(), tensors, "the variables")

    def _named(self) -> list[NamedVariable]:
        return [
            NamedVariable(name, variable.handle.handle, variable.dtype, self._shapes[name])
            for name, variable in self.variables.items()
        ]


def expect_tensors(got: Tensors, expected: Tensors, where: str) -> None:
    if got.keys() != expected.keys():
        wanted, came, call = show(sorted(expected)), show(sorted(got)), f"the names in {where}"
        severity = Severity.CRITICAL if expected.keys() - got.keys() else Severity.MAJOR
        defer(Mismatch(expected=wanted, got=came, call=call, severity=severity))
    for name, values in expected.items():
        if name in got:
            expect_bits(got[name], values, call=f"{name!r} in {where}")


def zeros_like(tensors: Tensors) -> dict[str, Array]:
    return {name: np.zeros_like(values) for name, values in tensors.items()}


class Place(ABC):
    """A folder that the case can see and fill without the subject. It ends with the case."""

    location: str

    def __truediv__(self, name: str) -> str:
        return f"{self.location}/{name}"

    @abstractmethod
    def files(self) -> dict[str, bytes]: ...

    @abstractmethod
    def put(self, name: str, data: bytes) -> None: ...

    def store(self, bundle: Bundle, name: str = "ckpt", index: bytearray | None = None) -> str:
        for file, data in bundle.files(name, index).items():
            self.put(file, data)
        return self / name

    def make_latest(self, path: str) -> None:
        self.put(
            "checkpoint", f'model_checkpoint_path: "{path}"\nall_model_checkpoint_paths: "{path}"\n'.encode()
        )

    def latest(self) -> str:
        """The name of the checkpoint that the state file gives."""
        state = self.files().get("checkpoint", b"")
        found = re.findall(rb'^model_checkpoint_path: "(.*)"$', state, re.MULTILINE)
        expect(len(found) == 1, expected="a state file with one model_checkpoint_path", got=state)
        return str(found[0].decode().removeprefix(f"{self.location}/"))

    def saved(self, name: str | None = None) -> dict[str, Array]:
        """What a checkpoint here holds; by default the latest."""
        return parse(self.files(), name or self.latest())

    def expect_saved(self, tensors: Tensors, name: str | None = None) -> None:
        expect_tensors(self.saved(name), tensors, f"the saved checkpoint {name or self.latest()!r}")


class Folder(Place):
    def __init__(self, runtime: Runtime, below: str = "") -> None:
        """`below` names folders that do not exist yet."""
        root = tempfile.mkdtemp(prefix="tensorproof-")
        runtime.on_close(lambda: shutil.rmtree(root, ignore_errors=True))
        self.path = Path(root, below)
        self.location = str(self.path)

    def files(self) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in self.path.glob("*") if path.is_file()}

    def put(self, name: str, data: bytes) -> None:
        (self.path / name).write_bytes(data)


def opened(runtime: Runtime, bundle: Bundle, index: bytearray | None = None) -> Reader:
    return Reader(runtime, Folder(runtime).store(bundle, index=index))


class Bucket(Place):
    location = "gs://bucket/run"

    def __init__(self, runtime: Runtime) -> None:
        if not runtime.offers("use_gcs_server"):
            raise Unsupported("the context has no use_gcs_server()")
        self.server = GcsServer(buckets=["bucket"])
        runtime.on_close(self.server.stop)
        self.server.start()
        runtime.optional("use_gcs_server", self.server.url)

    def files(self) -> dict[str, bytes]:
        names = self.server.names("bucket", "run/")
        return {name.removeprefix("run/"): self.server.get("bucket", name) for name in names}

    def put(self, name: str, data: bytes) -> None:
        self.server.put("bucket", f"run/{name}", data)

    def replace_files(self, files: Mapping[str, bytes]) -> None:
        for name in self.server.names("bucket"):
            self.server.delete("bucket", name)
        for name, data in files.items():
            self.put(name, data)
