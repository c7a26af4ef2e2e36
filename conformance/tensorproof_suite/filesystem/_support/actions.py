"""A call to a filesystem or an open file, as the cause of a failure would name it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from tensorproof.checks import Action

_CHANGING = re.compile(
    r"_?(cp|copy|delete|get|makedirs?|mkdirs?|move|mv|pipe|put|rename|rm|rmdir|touch|upload|write)"
    r"(_file|_bytes|_text)?"
)
_CHANGING_A_FILE = ("write", "writelines", "truncate")
# They choose the form of an answer, and not what is done.
_PLAIN_KEYWORDS = ("detail", "start", "end", "mode", "on_error")
_NAME_TRAITS = {"pattern": r"[*?]", "brackets": r"\[", "odd name": r"[^a-zA-Z0-9_./-]"}
_MODE_TRAITS = {"a": "append", "x": "exclusive", "c": "exclusive"}


def filesystem_action(
    fs: object,
    method: str,
    shown: str,
    paths: Sequence[object],
    rest: Sequence[object],
    options: Mapping[str, object],
) -> Action:
    """`paths` are the arguments that name files of the subject, and `rest` are the other positional ones."""
    opens = method in ("open", "open_async")
    mode = str(options.get("mode", rest[0] if opens and rest else "rb"))
    is_text = method.endswith("_text") or (method == "open" and "b" not in mode)
    names = [name for each in paths for name in (each if isinstance(each, list | dict) else [each])]
    if mode[:1] in _MODE_TRAITS:
        traits = [_MODE_TRAITS[mode[0]]]
    elif "+" in mode:
        traits = ["update"]
    else:
        keywords = [key for key, value in options.items() if value and key not in _PLAIN_KEYWORDS]
        traits = [*_path_traits(paths, names), *keywords, *_value_traits([*rest, *options.values()])]
        # Any other trait says more.
        traits = [each for each in traits if each != "recursive"] or traits
    in_transaction = bool(getattr(fs, "_intrans", False))
    return Action(
        method,
        shown,
        (*sorted(traits), *["transaction"] * in_transaction),
        changes=bool(_CHANGING.fullmatch(method)) or (opens and (mode[:1] != "r" or "+" in mode)),
        # A download changes none of them.
        files=() if method.removeprefix("_").startswith("get") else tuple(map(str, names)),
        size=_size(rest),
        # What a text wrapper writes depends on the subject's own file.
        method=None
        if is_text
        else (type(fs), "transaction_type" if in_transaction and method == "open" else method),
    )


def file_action(opened: Action, file: object, method: str, shown: str, arguments: Sequence[object]) -> Action:
    """`opened` is the call that made the file. Whatever a writer does is put down to how it was opened."""
    changes = method in _CHANGING_A_FILE or (opened.changes and method == "close")
    traits = (*opened.traits, *_value_traits(arguments))
    if not (opened.changes or changes):
        return Action(method, shown, traits, method=(type(file), method))
    name = opened.name if opened.changes else method
    owner = opened.method if "transaction" in traits else (type(file), method)
    return Action(name, f"{opened.shown}.{shown}", traits, changes, opened.files, _size(arguments), owner)


def _path_traits(paths: Sequence[object], names: Sequence[object]) -> Iterator[str]:
    if any(isinstance(each, list) for each in paths):
        yield "list"
    text = "".join(map(str, names))
    yield from [trait for trait, pattern in _NAME_TRAITS.items() if re.search(pattern, text)][:1]
    if len(paths) == 2:
        source, target = (str(each).rstrip("/") for each in paths)
        if target in (source, source.rpartition("/")[0]):
            yield "onto itself"
        elif target.startswith(f"{source}/"):
            yield "into itself"


def _value_traits(values: Sequence[object]) -> Iterator[str]:
    numbers = [each for each in values if type(each) is int]
    if len(numbers) == 2 and numbers[0] >= numbers[1] >= 0:
        yield "empty range"
    elif any(number < 0 for number in numbers):
        yield "negative"
    if any(isinstance(each, bytearray | memoryview) for each in values):
        yield "buffer"


def _size(values: Sequence[object]) -> int:
    return sum(len(each) for each in values if isinstance(each, bytes | bytearray))
