"""One worker of a data loader. It reads files, and prints their checksums as JSON.

It is run as a script, so that the process is a new one: `_epoch.py URL OPTIONS THREADS < PATHS`.
"""

import json
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import fsspec


def _epoch(url: str, options: str, threads: str) -> None:
    fs, _ = fsspec.url_to_fs(url, **json.loads(options))

    def read(path: str) -> int:
        with fs.open(path, "rb") as file:
            return zlib.crc32(file.read())

    print("ready", flush=True)
    paths = sys.stdin.readline().split()
    with ThreadPoolExecutor(int(threads)) as pool:
        checksums = list(pool.map(read, paths) if threads != "1" else map(read, paths))
    print(json.dumps(checksums), flush=True)


if __name__ == "__main__":
    _epoch(*sys.argv[1:])
