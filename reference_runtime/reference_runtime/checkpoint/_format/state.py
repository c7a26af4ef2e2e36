"""The file `checkpoint`, a text-format protobuf that names a folder's latest checkpoint."""

import codecs
import posixpath
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from reference_runtime._core.errors import DataLossError
from reference_runtime.checkpoint._format import naming
from reference_runtime.checkpoint._format.wire import Damaged
from reference_runtime.checkpoint._stores.storage import Storage, is_url, read

MAX_SIZE = 16 * 2**20

_LATEST = "model_checkpoint_path"
_HISTORY = "all_model_checkpoint_paths"
_TIMES = "all_model_checkpoint_timestamps"
_PRESERVED = "last_preserved_timestamp"

_GAP = r"(?:\s|\#[^\n]*+)*+"
_STRING = r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_SPACE = re.compile(_GAP)
_NAME = re.compile(rf"(\w++){_GAP}:{_GAP}(\[?){_GAP}")
_VALUE = re.compile(rf"({_STRING}|[\w.+-]++){_GAP}[,;]?{_GAP}")
_END_OF_LIST = re.compile(rf"\]{_GAP}[,;]?{_GAP}")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|[0-7]{1,2}|x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|.)")
_ESCAPED = dict(zip(b"abfnrtv\\'\"?", b"\a\b\f\n\r\t\v\\'\"?", strict=True))
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f\x7f"\\\udc80-\udcff]')
_UNESCAPED_WINDOWS_PATH = re.compile(r"([A-Za-z]:|\.{1,2})\\(?![\\0-7])")


@dataclass(frozen=True)
class State:
    latest: str = ""
    history: list[str] = field(default_factory=list)
    """Oldest first."""
    times: list[float] = field(default_factory=list)
    """One for each path of the history, or none. TensorFlow's CheckpointManager keeps them."""
    preserved: float | None = None

    def with_latest(self, name: str) -> "State":
        """Earlier mentions of that checkpoint, staged or not, give way to the new one."""
        kept = [
            place for place, path in enumerate(self.history) if not refers_to(path, naming.unstaged(name))
        ]
        timed = self.times and len(self.times) == len(self.history)
        times = [*(self.times[place] for place in kept), time.time()] if timed else []
        return State(name, [*(self.history[place] for place in kept), name], times, self.preserved)


def is_absolute(path: str) -> bool:
    return is_url(path) or re.match(r"[/\\]|[A-Za-z]:[/\\]", path) is not None


def last_part(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def refers_to(path: str, name: str) -> bool:
    """Whether a path in a state file leads to `name`, or a stage of it, in the file's own folder."""
    path = last_part(path) if is_absolute(path) else posixpath.normpath(path)
    return naming.unstaged(naming.prefix_of(path)) == name


def load(storage: Storage, path: str) -> State | None:
    file = storage.open_if_any(path)
    if file is None:
        return None
    try:
        if file.size > MAX_SIZE:
            raise Damaged(f"it is larger than the limit of {MAX_SIZE // 2**20} MiB")
        return parse(read(file, 0, file.size))
    except Damaged as damage:
        raise DataLossError(f"{storage.describe(path)} is not a valid state file: {damage}") from None


def parse(data: bytes) -> State:
    """Also as editors save it: with a byte-order mark, in UTF-16, or with any line endings."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        text = data.decode("utf-8-sig", errors="surrogateescape")
    paths: dict[str, list[str]] = {_LATEST: [], _HISTORY: []}
    times: dict[str, list[float]] = {_TIMES: [], _PRESERVED: []}
    for name, value in _fields(re.sub(r"\r\n?", "\n", text).rstrip("\x1a")):
        if name in paths:
            paths[name].append(_unquote(name, value))
        elif name in times:
            times[name].append(_number(name, value))
        else:
            raise Damaged(f"it has the unknown field {name[:80]!r}")
    latest, preserved = paths[_LATEST] or [""], times[_PRESERVED]
    return State(latest[-1], paths[_HISTORY], times[_TIMES], preserved[-1] if preserved else None)


def _fields(text: str) -> Iterator[tuple[str, str]]:
    def expect(pattern: re.Pattern[str], at: int) -> re.Match[str]:
        if match := pattern.match(text, at):
            return match
        line = text.count("\n", 0, min(at, len(text.rstrip()))) + 1
        raise Damaged(f'line {line} is not of the form {_LATEST}: "ckpt-1", with straight quotes')

    at = expect(_SPACE, 0).end()
    while at < len(text):
        head = expect(_NAME, at)
        name, is_list, at = head[1].lower(), head[2], head.end()
        while not (is_list and text.startswith("]", at)):
            value = expect(_VALUE, at)
            at = value.end()
            yield name, value[1]
            if not is_list:
                break
        else:
            at = expect(_END_OF_LIST, at).end()


def _number(name: str, value: str) -> float:
    try:
        return float(value)
    except ValueError:
        raise Damaged(f"{name} is {value[:80]!r}, not a number") from None


def _unquote(name: str, value: str) -> str:
    if value[0] not in "\"'":
        raise Damaged(f"the value of {name} needs quotes")
    path = value[1:-1]
    if not _UNESCAPED_WINDOWS_PATH.match(path):
        path = _ESCAPE.sub(_unescape, path.encode(errors="surrogateescape")).decode(errors="surrogateescape")
    if "\0" in path:
        raise Damaged(f"{name} has a NUL in it")
    return path


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    if code[0] in b"01234567":
        return bytes([int(code, 8)])
    if len(code) == 1:
        return bytes([_ESCAPED[code[0]]]) if code[0] in _ESCAPED else match[0]
    number = int(code[1:], 16)
    return bytes([number]) if code.startswith(b"x") else chr(number).encode(errors="replace")


def render(state: State) -> bytes:
    lines = [f"{_LATEST}: {_quote(state.latest)}"]
    lines += [f"{_HISTORY}: {_quote(path)}" for path in state.history]
    lines += [f"{_TIMES}: {seconds!r}" for seconds in state.times]
    if state.preserved is not None:
        lines.append(f"{_PRESERVED}: {state.preserved!r}")
    return "".join(f"{line}\n" for line in lines).encode()


def _quote(path: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return f"\\{match[0]}" if match[0] in '"\\' else f"\\{ord(match[0]) & 0xFF:03o}"

    return f'"{_NEEDS_ESCAPE.sub(escape, path)}"'
