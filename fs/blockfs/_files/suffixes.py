"""A guard for chained URLs, such as `blockfs::gs://bucket/a.csv.gz`.

pandas infers compression from what stands before the `::`. So it would store plain text under that name, or
append plain text to a good gzip file.
"""

from __future__ import annotations

import os
import re

HEAD_SIZE = 512
_STARTS = {
    ".bz2": rb"BZh",
    ".gz": rb"\x1f\x8b",
    ".tar": rb"(?s:.{257})ustar|\0{512}",
    ".xz": rb"\xfd7zXZ",
    ".zip": rb"PK(?:\x03\x04|\x05\x06)",
    ".zst": rb"\x28\xb5\x2f\xfd",
}
_PARQUET = rb"PAR1"  # It compresses inside, and is often named for the codec.


def names_a_format(path: object) -> bool:
    return _suffix(path) in _STARTS


def check_format(path: str, head: bytes) -> None:
    """`head` is the start of what is written: HEAD_SIZE bytes, unless that is all."""
    if head and names_a_format(path) and not re.match(_STARTS[_suffix(path)] + b"|" + _PARQUET, head):
        raise ValueError(
            f"the bytes for {path} are not in the format of {_suffix(path)} files; nothing was written. "
            "pandas infers no compression from a blockfs:: URL. Use a URL such as blockfs+gs://bucket/key, "
            "which also stores any bytes under any name."
        )


def _suffix(path: object) -> str:
    return os.path.splitext(str(path))[1].lower()
