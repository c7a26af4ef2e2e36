"""Keeping a worker's checkpoints under the places that its owner allows.

A request names a storage by a URL and options, and files by their paths in it. The client chooses all three,
so all three are checked.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

from reference_runtime._core.errors import InvalidArgumentError, PermissionDeniedError
from reference_runtime.checkpoint._stores.redaction import without_credentials
from reference_runtime.checkpoint._stores.storage import Location, absolute, is_url

# These say who is asking. Others, such as an endpoint or an account, can change what a URL means.
_CREDENTIALS = {
    *("anon", "key", "secret", "token", "project", "requester_pays"),
    *("account_key", "sas_token", "username", "password"),
}
_GOOGLE = {
    "token_uri": ("https://oauth2.googleapis.com/token", "https://accounts.google.com/o/oauth2/token"),
    "universe_domain": ("googleapis.com",),
}
_LEAVES_ITS_FOLDER = re.compile(r"::|[\\\0]|(^|/)\.\.(/|$)")


def as_place(given: Location) -> str:
    """An absolute path or a URL, with a final slash."""
    place = absolute(given)
    if is_url(place) and not (place.partition("://")[2].strip("/") and _is_plain(place)):
        raise InvalidArgumentError(
            f"{without_credentials(place)} cannot be a place for checkpoints: "
            "give a folder, or a URL such as gs://bucket/runs"
        )
    return place.rstrip("/") + "/"


def check_allowed(
    places: Sequence[str] | None, url: str, files: Iterable[str], options: Mapping[str, object]
) -> None:
    """`files` are paths in the storage of `url`. With None for `places`, anything is allowed."""
    if places is None:
        return
    files = list(files)
    if not any(_holds(place, url, files) for place in places):
        allowed = " and ".join(map(without_credentials, places))
        raise PermissionDeniedError(
            f"the worker may not use {without_credentials(url)}: it was started with "
            f"{f'only {allowed}' if places else 'no place'} for checkpoints. "
            "Its owner allows a place with --checkpoint-place or checkpoint_places="
        )
    if is_url(url):
        _check_options(url.partition("://")[0], options)


def _holds(place: str, url: str, files: list[str]) -> bool:
    if not is_url(url):
        if is_url(place) or any("\0" in file for file in files):
            return False
        folder = os.path.join(os.path.realpath(place), "")
        return all(os.path.realpath(file).startswith(folder) for file in files)
    if not (f"{url}/".startswith(place) and _is_plain(url)):
        return False
    from fsspec.core import strip_protocol  # only a URL pays for importing it

    folder = strip_protocol(place).rstrip("/") + "/"
    return all(file.startswith(folder) and _is_plain(file) for file in files)


def _is_plain(url: str) -> bool:
    return not _LEAVES_ITS_FOLDER.search(unquote(url))


def _is_plain_token(token: object) -> bool:
    """Others make gcsfs read the worker's files, ask its owner to log in, or call any server."""
    if isinstance(token, Mapping):
        return all(token[name] in allowed for name, allowed in _GOOGLE.items() if name in token)
    if isinstance(token, str):
        return token not in ("browser", "cache") and not os.path.exists(token)
    return token is None


def _check_options(protocol: str, options: Mapping[str, object]) -> None:
    from fsspec.config import conf

    for name, value in options.items():
        is_credential = name in _CREDENTIALS and (name != "token" or _is_plain_token(value))
        if not is_credential and (name, value) not in conf.get(protocol, {}).items():
            raise PermissionDeniedError(
                f"the worker takes only credentials from a client, and not the storage option {name!r}, "
                "which could lead out of its places for checkpoints. Set it in fsspec's configuration on "
                "the worker, or leave it out with worker_storage_options"
            )
