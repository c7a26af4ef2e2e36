"""Reads an object while someone replaces it, through plain gcsfs and through blockfs. Needs no account."""

from fsspec import AbstractFileSystem

import blockfs
from tensorproof.gcs import GcsServer

SIZE = 16 * 2**20


def read_both_ends(server: GcsServer, fs: AbstractFileSystem) -> str:
    server.put("bucket", "weights", b"A" * SIZE)
    with fs.open("bucket/weights", cache_type="readahead") as file:
        head = file.read(4)
        server.put("bucket", "weights", b"B" * SIZE)
        file.seek(SIZE - 4)
        try:
            return f"{head!r} then {file.read(4)!r}"
        except blockfs.ObjectChanged as error:
            return f"{head!r} then ObjectChanged: {error}"


def main() -> None:
    with GcsServer(buckets=["bucket"]) as server:
        print("gcsfs:  ", read_both_ends(server, server.filesystem()))
        print("blockfs:", read_both_ends(server, blockfs.BlockFileSystem(server.filesystem())))


if __name__ == "__main__":
    main()
