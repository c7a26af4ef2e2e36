"""The file `checkpoint`, a text-format protobuf that names a folder's latest checkpoint."""

import io
import posixpath
import re
import time
from dataclasses import dataclass, field

import webencodings
from google.protobuf import text_encoding, text_format

from reference_runtime._core.errors import DataLossError
from reference_runtime.checkpoint._format import naming
from reference_runtime.checkpoint._format.messages import CheckpointState
from reference_runtime.checkpoint._format.primitives import Damaged
from reference_runtime.checkpoint._stores.storage import Storage, is_url, read

MAX_SIZE = 16 * 2**20
MAX_LINES = 2**20
"""More than MAX_SIZE holds of fields. A blank line takes protobuf time too."""
MAX_LINE_LENGTH = 2**16
"""protobuf's tokenizer can take a hundred bytes of memory for each character of a line."""

# As typed, with no backslash doubled: in "C:\runs\best", none starts an escape.
_TYPED_WINDOWS_PATH = re.compile(r"""["']([A-Za-z]:|\.{1,2})\\(?![\\0-7])[^"']*""")
# Doubled, or starting no escape. protobuf is given these in octal: it takes quadratic time over a run of the
# first kind, and warns or fails at the second.
_LITERAL_BACKSLASH = re.compile(r"""\\(\\|(?![abfnrtv'"0-7]|x[\da-fA-F]|u[\da-fA-F]{4}|U00[\da-fA-F]{6}))""")
_FIELD_NAME = re.compile(r"^\s*\w+")


@dataclass(frozen=True)
class State:
    latest: str = ""
    history: list[str] = field(default_factory=list)
    """Oldest first."""
    times: list[float] = field(default_factory=list)
    """One for each path of the history, or none. TensorFlow's CheckpointManager keeps them."""
    preserved: float = 0.0

    def with_latest(self, name: str) -> "State":
        """Earlier mentions of that checkpoint, staged or not, are dropped."""
        kept = [at for at, path in enumerate(self.history) if not refers_to(path, naming.unstaged(name))]
        timed = self.times and len(self.times) == len(self.history)
        times = [*(self.times[at] for at in kept), time.time()] if timed else []
        return State(name, [*(self.history[at] for at in kept), name], times, self.preserved)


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
    """Also as people save it: with a byte-order mark, in UTF-16, with any line endings or with capitals."""
    # A byte that is not UTF-8 becomes the escape that stands for it.
    text, _ = webencodings.decode(data, "utf-8", errors="backslashreplace")
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise Damaged(f"it has more lines than the limit of {MAX_LINES}")
    lines = map(_normalized, io.StringIO(text.rstrip("\x1a"), newline=None))
    try:
        message = text_format.MergeLines(lines, CheckpointState())
    except text_format.ParseError as error:
        raise Damaged(
            f'line {error.GetLine()} is not of the form model_checkpoint_path: "ckpt-1", '
            f"with straight quotes. protobuf says {str(error)[-200:]!r}"
        ) from None
    paths = [message.model_checkpoint_path, *message.all_model_checkpoint_paths]
    if any(b"\0" in path for path in paths):
        raise Damaged("a path has a NUL in it")
    latest, *history = (path.decode(errors="surrogateescape") for path in paths)
    return State(
        latest, history, list(message.all_model_checkpoint_timestamps), message.last_preserved_timestamp
    )


def _normalized(line: str) -> str:
    if len(line) > MAX_LINE_LENGTH:
        raise Damaged(f"it has a line longer than the limit of {MAX_LINE_LENGTH} characters")
    line = _FIELD_NAME.sub(lambda name: name[0].lower(), line.rstrip("\n"))
    line = _TYPED_WINDOWS_PATH.sub(lambda path: path[0].replace("\\", r"\134"), line)
    return _LITERAL_BACKSLASH.sub(r"\\134", line)


def render(state: State) -> bytes:
    # Not by MessageToString, which would write each accent in a path of bytes as octal escapes.
    def quoted(path: str) -> str:
        return f'"{text_encoding.CEscape(path.encode(errors="surrogateescape"), as_utf8=True)}"'

    lines = [f"model_checkpoint_path: {quoted(state.latest)}\n"]
    lines += [f"all_model_checkpoint_paths: {quoted(path)}\n" for path in state.history]
    times = CheckpointState(
        all_model_checkpoint_timestamps=state.times, last_preserved_timestamp=state.preserved
    )
    return "".join([*lines, text_format.MessageToString(times)]).encode()
