"""Keeping the credentials in a URL and its storage options out of errors and logs."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, unquote

_MASK = "***"
_MIN_LENGTH = 4
_MAX_DEPTH = 8
_IN_URL = re.compile(r"(?<=://)[^/]*:[^/]*@|\?.*=.*")
_PASSWORD = re.compile(r"://[^/:]*:([^/]*)@")
_PARAMETER = re.compile(r"[?&][^=&]*=([^&]*)")
_SECRET_NAME = re.compile(r"key|secret|token|pass|pwd|credential|auth|cookie|sig|sas|connection|header", re.I)
# gcsfs takes the name of a way to log in as its token.
_LOGIN_METHODS = {"anon", "browser", "cache", "cloud", "google_default"}


def without_credentials(url: str) -> str:
    return _IN_URL.sub("", url)


class Redactor:
    """Clients and servers quote what they were given, so their messages pass through here."""

    def __init__(self, url: str, options: object) -> None:
        found = {*_in_url(url), *_in_options(options, secret=False, depth=0)} - _LOGIN_METHODS
        forms = {
            form
            for text in found
            for form in (text, unquote(text), quote(text, safe="", errors="replace"), repr(text)[1:-1])
        }
        self._texts = sorted((form for form in forms if len(form) >= _MIN_LENGTH), key=len, reverse=True)

    def hide(self, text: str) -> str:
        for secret in self._texts:
            text = text.replace(secret, _MASK)
        return text

    def __bool__(self) -> bool:
        return bool(self._texts)


def _in_url(url: str) -> list[str]:
    return _PASSWORD.findall(url) + _PARAMETER.findall(url)


def _in_options(value: object, secret: bool, depth: int) -> Iterator[str]:
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str):
        # A header's value may be a scheme and then the secret.
        yield from [value, value.rpartition(" ")[2]] if secret else _in_url(value)
    elif depth < _MAX_DEPTH and isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _in_options(inner, secret or bool(_SECRET_NAME.search(str(key))), depth + 1)
    elif depth < _MAX_DEPTH and isinstance(value, list | tuple):
        for inner in value:
            yield from _in_options(inner, secret, depth + 1)
