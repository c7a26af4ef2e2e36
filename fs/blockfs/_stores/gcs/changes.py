"""Deletes, copies and moves on Google Cloud Storage, each of which takes effect once at most.

A request whose answer was lost is sent again, and another client may have written in between. So each one is
on condition of a generation that it does away with. Without the right to see that, it is not sent again.
"""

from __future__ import annotations

import contextlib
import errno
import json
from typing import Any

from blockfs._base.errors import ObjectChanged, changed, os_error, outcome_unknown
from blockfs._base.options import refuse_unknown
from blockfs._stores.gcs.client import OBJECT, GcsClient
from blockfs._stores.gcs.upload import kms_key
from blockfs._stores.retries import Tries
from blockfs._stores.types import Info

_COPY_OPTIONS = ("acl", "if_generation_match", "kms_key_name")
_TRIES_ON_CHANGE = 5


async def remove(client: GcsClient, path: str, generation: object = None) -> None:
    """An object that is replaced meanwhile stays: it is as if the removal had come just before that."""
    bucket, key, selected = client.split_path(path)
    if selected:
        await client.request(f"the removal of {path}", "DELETE", OBJECT, bucket, key, generation=selected)
    else:
        with contextlib.suppress(FileExistsError):
            await _delete(client, path, generation or await _generation(client, path), Tries())


async def copy(client: GcsClient, source: str, target: str, options: dict[str, Any]) -> Info:
    """Returns the description of what was copied."""
    refuse_unknown(options, _COPY_OPTIONS, "a copy or a move")
    for _ in range(_TRIES_ON_CHANGE):
        old = await client.describe(source)
        expected = options.get("if_generation_match")
        if expected is None:
            try:
                expected = await _generation(client, target)
            except FileNotFoundError:
                expected = 0
        tries = Tries(repeatable=expected is not None)
        try:
            await _rewrite(client, old, target, tries, expected, options)
        except (FileExistsError, FileNotFoundError) as error:
            conditional = options.get("if_generation_match") is not None
            if tries.unanswered and conditional:  # Equal bytes would not show who met the condition.
                raise outcome_unknown(f"the copy of {source}") from None
            if tries.unanswered:
                await _confirm(client, old, target, f"the copy of {source}", expected)
            elif isinstance(error, FileExistsError) and conditional:
                break
            elif isinstance(error, FileExistsError) or await _generation(client, source) != old["generation"]:
                continue
            else:
                raise os_error(errno.ENOENT, target) from None  # Its bucket.
        return old
    raise ObjectChanged(f"{source} or {target} is no longer the expected version; nothing was copied")


async def move(client: GcsClient, source: str, target: str, options: dict[str, Any]) -> None:
    (bucket, key, selected), (new_bucket, new_key, pinned) = map(client.split_path, (source, target))
    if bucket == new_bucket and not (selected or pinned or options):
        old, tries, what = await client.describe(source), Tries(), f"the move of {source}"
        try:
            url, pin = f"{OBJECT}/moveTo/o/{{}}", {"ifSourceGenerationMatch": old["generation"]}
            await client.request(what, "POST", url, bucket, key, new_key, tries=tries, **pin)
            return
        except OSError as error:
            if tries.unanswered and isinstance(error, FileExistsError | FileNotFoundError):
                await _confirm(client, old, target, what)
                return
            if isinstance(error, FileExistsError):
                raise changed(source) from None
            if tries.unanswered:
                raise
            # It was refused outright, as by the many emulators that have no moveTo.
    generation, tries = (await copy(client, source, target, options))["generation"], Tries()
    try:
        await _delete(client, source, generation, tries)
    except FileExistsError:
        if not tries.unanswered:
            raise changed(source) from None


async def _generation(client: GcsClient, path: str) -> object:
    """None for those who may change an object but not look at it."""
    try:
        return (await client.describe(path))["generation"]
    except PermissionError:
        return None


async def _delete(client: GcsClient, path: str, generation: object, tries: Tries) -> None:
    bucket, key, _ = client.split_path(path)
    tries.repeatable = generation is not None
    what = f"the removal of {path}"
    await client.request(what, "DELETE", OBJECT, bucket, key, tries=tries, ifGenerationMatch=generation)


async def _rewrite(
    client: GcsClient, old: Info, target: str, tries: Tries, expected: object, options: dict[str, Any]
) -> None:
    new_bucket, new_key, pinned = client.split_path(target)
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
        progress = json.loads(
            (await client.request(what, "POST", url, *names, tries=tries, **parameters))[-1]
        )
        if progress["done"]:
            return
        parameters["rewriteToken"] = progress["rewriteToken"]


async def _confirm(client: GcsClient, old: Info, target: str, what: str, replaced: object = None) -> None:
    """After a lost answer and a failed condition: it was our own first try if the bytes have arrived."""
    with contextlib.suppress(FileNotFoundError):
        new = await client.describe(target)
        same = old.get("crc32c") and (new.get("crc32c"), new["size"]) == (old["crc32c"], old["size"])
        if same and new["generation"] != replaced:
            return
    raise outcome_unknown(what) from None
