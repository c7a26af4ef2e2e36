"""The names of a checkpoint's files."""

import re
import secrets
import time

STATE_FILE = "checkpoint"
INDEX = ".index"
BEGUN = ".begun"
MAX_SHARDS = 99_999
ID = "[0-9a-f]{24}"

_DATA = r"\.data-\d{5,}-of-\d{5,}"
_STAGE = rf"\.staged-({ID})"
_FILE_SUFFIX = re.compile(rf"(\.index|\.meta|{_DATA}|\.data-[\d?*of-]*[?*])\Z", re.IGNORECASE)
_STAGE_SUFFIX = re.compile(rf"{_STAGE}\Z")


def data_file(prefix: str, shard: int, shards: int) -> str:
    return f"{prefix}.data-{shard:05d}-of-{shards:05d}"


def prefix_of(path: str) -> str:
    """Without the suffix of a checkpoint's file, if it has one."""
    return _FILE_SUFFIX.sub("", path)


def new_id() -> str:
    """Later ones sort later."""
    return f"{time.time_ns():016x}{secrets.token_hex(4)}"


def time_of(id: str) -> float:
    return int(id[:16], 16) / 1e9


def new_stage(prefix: str) -> str:
    """Another prefix to write under."""
    return f"{prefix}.staged-{new_id()}"


def stage_id(path: str) -> str:
    """That of a stage or a staged file. Otherwise, the empty string."""
    ids: list[str] = re.findall(_STAGE, path.rpartition("/")[2])
    return ids[-1] if ids else ""


def unstaged(prefix: str) -> str:
    return _STAGE_SUFFIX.sub("", prefix)


def is_data_or_staged(file: str, name: str) -> bool:
    """Whether a file holds data of the checkpoint `name`, or was staged for it."""
    own = rf"{_DATA}|{_STAGE}({_DATA}|\.index|\.begun|\.tmp|\.part-\d+)"
    return file.startswith(name) and re.fullmatch(own, file[len(name) :]) is not None


def checkpoints_among(files: list[str]) -> dict[str, str]:
    """Each checkpoint's name, and the name to read it by: a staged one, if it is being replaced."""
    names = sorted(file.removesuffix(INDEX) for file in files if file.endswith(INDEX))
    return {unstaged(name): name for name in names} | {name: name for name in names if unstaged(name) == name}
