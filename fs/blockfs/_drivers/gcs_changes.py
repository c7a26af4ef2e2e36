"""Deletes, copies and moves on Google Cloud Storage, each of which takes effect once at most.

A request whose answer was lost is sent again, and another client may have written in between. So each one is
on condition of a generation that it does away with. Without the right to see that, it is not sent again.
"""

from __future__ import annotations

import contextlib
import errno
import json
from typing import TYPE_CHECKING, Any

from blockfs._drivers.gcs_client import OBJECT, Tries
from blockfs._drivers.gcs_upload import kms_key
from blockfs._drivers.terms import Info, os_error, outcome_unknown, refuse_unknown
from blockfs._errors import ObjectChanged

if TYPE_CHECKING:
    from blockfs._drivers.gcs import GcsDriver

_COPY_OPTIONS = ("acl", "if_generation_match", "kms_key_name")
_TRIES_ON_CHANGE = 5


def remove(driver: GcsDriver, path: str, generation: object = None) -> None:
    """An object that is replaced meanwhile stays: it is as if the removal had come just before that."""
    bucket, key, selected = driver.inner.split_path(path)
    if not key:
        driver.rmdir(path)
    elif selected:
        driver.request(f"the removal of {path}", "DELETE", OBJECT, bucket, key, generation=selected)
    else:
        with contextlib.suppress(FileExistsError):
            _delete(driver, path, generation or _generation(driver, path), Tries())


def copy(driver: GcsDriver, source: str, target: str, options: dict[str, Any]) -> Info:
    """Returns the description of what was copied."""
    refuse_unknown(options, _COPY_OPTIONS, "a copy or a move")
    for _ in range(_TRIES_ON_CHANGE):
        old = driver.describe_object(source)
        expected = options.get("if_generation_match")
        if expected is None:
            try:
                expected = _generation(driver, target)
            except FileNotFoundError:
                expected = 0
        tries = Tries(repeatable=expected is not None)
        try:
            _rewrite(driver, old, target, tries, expected, options)
        except (FileExistsError, FileNotFoundError) as error:
            conditional = options.get("if_generation_match") is not None
            if tries.unanswered and conditional:  # Equal bytes would not show who met the condition.
                raise outcome_unknown(f"the copy of {source}") from None
            if tries.unanswered:
                _confirm(driver, old, target, f"the copy of {source}", expected)
            elif isinstance(error, FileExistsError) and conditional:
                break
            elif isinstance(error, FileExistsError) or _generation(driver, source) != old["generation"]:
                continue
            else:
                raise os_error(errno.ENOENT, target) from None  # Its bucket.
        return old
    raise ObjectChanged(f"{source} or {target} is no longer the expected version; nothing was copied")


def move(driver: GcsDriver, source: str, target: str, options: dict[str, Any]) -> None:
    (bucket, key, selected), (new_bucket, new_key, pinned) = map(driver.inner.split_path, (source, target))
    if bucket == new_bucket and not (selected or pinned or options):
        old, tries, what = driver.describe_object(source), Tries(), f"the move of {source}"
        try:
            url, pin = f"{OBJECT}/moveTo/o/{{}}", {"ifSourceGenerationMatch": old["generation"]}
            driver.request(what, "POST", url, bucket, key, new_key, tries=tries, **pin)
            return
        except OSError as error:
            if tries.unanswered and isinstance(error, FileExistsError | FileNotFoundError):
                _confirm(driver, old, target, what)
                return
            if isinstance(error, FileExistsError):
                raise driver.changed(source) from None
            if tries.unanswered:
                raise
            # It was refused outright, as by the many emulators that have no moveTo.
    generation, tries = copy(driver, source, target, options)["generation"], Tries()
    try:
        _delete(driver, source, generation, tries)
    except FileExistsError:
        if not tries.unanswered:
            raise driver.changed(source) from None


def _generation(driver: GcsDriver, path: str) -> object:
    """None for those who may change an object but not look at it."""
    try:
        return driver.describe_object(path)["generation"]
    except PermissionError:
        return None


def _delete(driver: GcsDriver, path: str, generation: object, tries: Tries) -> None:
    bucket, key, _ = driver.inner.split_path(path)
    tries.repeatable = generation is not None
    what = f"the removal of {path}"
    driver.request(what, "DELETE", OBJECT, bucket, key, tries=tries, ifGenerationMatch=generation)


def _rewrite(
    driver: GcsDriver, old: Info, target: str, tries: Tries, expected: object, options: dict[str, Any]
) -> None:
    new_bucket, new_key, pinned = driver.inner.split_path(target)
    if pinned:
        raise ValueError(f"cannot write to one generation of an object: {target}")
    names = *old["name"].split("/", 1), new_bucket, new_key
    parameters = {
        "headers": {"Content-Type": "application/json"},
        "sourceGeneration": old["generation"],
        "ifGenerationMatch": expected,
        "destinationPredefinedAcl": options.get("acl"),
        "destinationKmsKeyName": options.get("kms_key_name", kms_key(old)),  # A rewrite would drop it.
    }
    while True:
        what, url = f"the copy of {old['name']}", f"{OBJECT}/rewriteTo/{OBJECT}"
        progress = json.loads(driver.request(what, "POST", url, *names, tries=tries, **parameters)[-1])
        if progress["done"]:
            return
        parameters["rewriteToken"] = progress["rewriteToken"]


def _confirm(driver: GcsDriver, old: Info, target: str, what: str, replaced: object = None) -> None:
    """After a lost answer and a failed condition: it was our own first try if the bytes have arrived."""
    with contextlib.suppress(FileNotFoundError):
        new = driver.describe_object(target)
        same = old.get("crc32c") and (new.get("crc32c"), new["size"]) == (old["crc32c"], old["size"])
        if same and new["generation"] != replaced:
            return
    raise outcome_unknown(what) from None
