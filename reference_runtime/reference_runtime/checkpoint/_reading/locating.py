"""From whatever a user passes to the checkpoint that they mean, or to an error that says what is there."""

import contextlib
import posixpath
import re
from typing import NamedTuple, NoReturn

from reference_runtime._core.errors import AbortedError, DataLossError, InvalidArgumentError, NotFoundError
from reference_runtime.checkpoint._format import naming, other_formats, state
from reference_runtime.checkpoint._stores.storage import READ_ATTEMPTS, File, Storage

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_V1_SHARD = re.compile(r"-[\d?]{5}-of-\d{5}\Z")
# What is left by completing a name in a shell, or by leaving out what differs among the files.
_UNFINISHED = re.compile(r"(\.|\.?\*|\.data-?)\Z")
_MAX_NAMED = 8


class Found(NamedTuple):
    prefix: str
    index_file: File


def locate(storage: Storage, path: str, *, folder_first: bool) -> Found:
    """The usual cases need no listing, which is slow in a large folder and impossible on a web server."""
    folder, name = posixpath.split(path)
    if (folder_first or storage.is_host_or_bucket(path)) and (found := _in_folder(storage, path)):
        return found
    if storage.is_host_or_bucket(path):
        raise NotFoundError(f"{storage.describe(path)} has no state file and no .index file at its top")
    if found := _find_index(storage, naming.prefix_of(path), path):
        return found
    if name in (naming.STATE_FILE, *_SAVED_MODEL_FILES) and storage.open_if_any(path):
        _refuse_other_format(storage, path)
        found = _in_folder(storage, folder)
    elif not folder_first:
        found = _in_folder(storage, path)
    found = found or _staged(storage, naming.prefix_of(path))
    if not found and name.strip(".*") and (finished := _UNFINISHED.sub("", path)) != path:
        found = _find_index(storage, finished)
    return found or _raise_not_found(storage, path)


def typing_hint(given: str) -> str:
    """To add to an error: what is easy to overlook in a path that was pasted, or read from a file."""
    if given != given.strip().removeprefix("\ufeff"):
        return ". The path starts or ends with a space, a line break or a byte-order mark"
    if given[0] in "\"'\u201c\u2018":
        return ". The path has quotes in it"
    return ". The path has backslashes, where folders are separated by /" if "\\" in given else ""


def _find_index(storage: Storage, *prefixes: str) -> Found | None:
    for prefix in dict.fromkeys(prefixes):
        if index := storage.open_if_any(prefix + naming.INDEX):
            return Found(prefix, index)
    return None


def _staged(storage: Storage, prefix: str) -> Found | None:
    """While a checkpoint is being replaced it has no index, and the new one is whole under another name."""
    folder, name = posixpath.split(prefix)
    missed = set()
    for _ in range(READ_ATTEMPTS):
        # A listing that spans the end of a replacement can show neither index.
        listed = naming.checkpoints_among(_names(storage, folder)).get(name)
        found = _find_index(storage, posixpath.join(folder, listed or name), prefix)
        if found or not listed:
            return found
        missed.add(listed)
    if len(missed) > 1:
        raise AbortedError(f"{storage.describe(prefix)} was replaced each time that it was looked for")
    return None


def _in_folder(storage: Storage, folder: str) -> Found | None:
    recorded = state.load(storage, posixpath.join(folder, naming.STATE_FILE))
    if recorded and recorded.latest:
        return _follow_state_file(storage, folder, recorded.latest)
    variables = posixpath.join(folder, "variables", "variables")
    if found := _find_index(storage, variables):
        return found
    files = _names(storage, folder)
    if "variables" in files and (found := _staged(storage, variables)):
        return found
    checkpoints = naming.checkpoints_among(files)
    if len(checkpoints) > 1:
        raise InvalidArgumentError(
            f"{storage.describe(folder)} has several checkpoints, and no state file that names the latest. "
            f"Give one of them: {_abbreviated(list(checkpoints))}"
        )
    if not checkpoints:
        return None
    ((name, listed),) = checkpoints.items()
    return _find_index(storage, posixpath.join(folder, listed)) or _staged(
        storage, posixpath.join(folder, name)
    )


def _follow_state_file(storage: Storage, folder: str, latest: str) -> Found:
    """An absolute path is tried last: in a folder that was copied, it leads to the original."""
    beside = posixpath.join(folder, state.last_part(latest))
    normalized = re.sub(r"(?<![:/])/{2,}", "/", latest)
    if state.is_absolute(latest):
        paths = [beside, storage.path_of(normalized, folder)]
    else:
        paths = [_join_relative(storage, folder, normalized), beside]
    prefixes = [form for path in paths if path for form in (path, naming.prefix_of(path))]
    # A writer may have begun or finished replacing it since the state file was read.
    published = naming.unstaged(beside)
    if found := _find_index(storage, *prefixes, published) or _staged(storage, published):
        return found
    _refuse_v1(storage, beside)
    raise NotFoundError(
        f"{storage.describe(posixpath.join(folder, naming.STATE_FILE))} names {latest!r} as the latest "
        f"checkpoint, but {_no_index(storage, beside)}"
    )


def _join_relative(storage: Storage, folder: str, relative: str) -> str | None:
    if not storage.remote:
        return posixpath.join(folder, relative.removeprefix("./"))
    relative = posixpath.normpath(relative)
    while relative.startswith("../"):
        folder, relative = posixpath.dirname(folder), relative[3:]
        if not folder or folder.endswith(":"):  # That would be another bucket or host.
            return None
    return None if relative == ".." else posixpath.join(folder, relative)


def _raise_not_found(storage: Storage, path: str) -> NoReturn:
    shown, prefix = storage.describe(path), naming.prefix_of(path)
    if prefix == path:
        _refuse_v1(storage, path)
        if storage.open_if_any(path):
            raise InvalidArgumentError(
                f"{shown} is not a TensorFlow checkpoint: that is a PREFIX.index with its PREFIX.data-* files"
            )
    if files := sorted(_names(storage, path)):
        for name in [name for name in files if name.lower().endswith(other_formats.SUFFIXES)][:_MAX_NAMED]:
            _refuse_other_format(storage, posixpath.join(path, name))
        if any(name in files for name in _SAVED_MODEL_FILES):
            raise NotFoundError(f"the SavedModel {shown} has no variables/variables.index")
        if naming.STATE_FILE in files and storage.open_if_any(posixpath.join(path, naming.STATE_FILE)):
            raise DataLossError(f"{shown} has no .index file, and its state file names no checkpoint")
        raise NotFoundError(
            f"the folder {shown} has no state file and no .index file. It has: {_abbreviated(files)}"
        )
    raise NotFoundError(f"no checkpoint at {shown}: {_no_index(storage, prefix)}")


def _refuse_v1(storage: Storage, path: str) -> None:
    """Or any other file that is known: a V1 checkpoint is at the prefix itself, or in numbered shards."""
    folder, name = posixpath.split(_V1_SHARD.sub("", path))
    shards = sorted(file for file in _names(storage, folder) if _V1_SHARD.sub("", file) == name)
    for candidate in [path, *(posixpath.join(folder, shard) for shard in shards[:1])]:
        _refuse_other_format(storage, candidate)


def _refuse_other_format(storage: Storage, path: str) -> None:
    if (file := storage.open_if_any(path)) and (what := other_formats.identify(file)):
        raise InvalidArgumentError(
            f"{storage.describe(path)} is not a TensorFlow V2 checkpoint. It is {what}"
        )


def _no_index(storage: Storage, prefix: str) -> str:
    """The end of an error's message: what is missing, and what is there instead."""
    folder, name = posixpath.split(prefix)
    files, missing = _names(storage, folder), f"there is no {storage.describe(prefix + naming.INDEX)}"
    if any(file.startswith(f"{name}.data-") for file in files):
        return f"{missing}. Its data is there, so the index was not copied, or its writer did not finish"
    others = list(naming.checkpoints_among(files))
    return f"{missing}. The folder has: {_abbreviated(others)}" if others else missing


def _names(storage: Storage, folder: str) -> list[str]:
    """A listing only widens the search, so it is done without where it is not allowed."""
    # With no folder, list the root of an archive, but not a store's buckets.
    if folder or "::" in storage.describe("").partition("://")[2]:
        with contextlib.suppress(PermissionError):
            return storage.names(folder)
    return []


def _abbreviated(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(map(repr, names[:_MAX_NAMED])) + more
