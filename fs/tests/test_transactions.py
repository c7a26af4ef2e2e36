"""A transaction holds its own writes, and no others."""

import asyncio
import contextlib

import fsspec
import pandas as pd
import pytest

WAIT = 30


class Interrupted(Exception):
    pass


@contextlib.contextmanager
def failing(fs):
    with contextlib.suppress(Interrupted), fs.transaction:
        yield
        raise Interrupted


def test_another_threads_write_is_neither_held_nor_dropped(server, fs, background):
    with failing(fs):
        fs.pipe_file("bkt/mine", b"")
        background.submit(fs.pipe_file, "bkt/done", b"").result(WAIT)
        assert server.names("bkt") == ["done"]
        unfinished = background.submit(fs.open, "bkt/later", "wb").result(WAIT)
    background.submit(unfinished.close).result(WAIT)

    assert server.names("bkt") == ["done", "later"]


def test_tasks_on_one_thread_have_transactions_of_their_own(server, fs):
    async def work(name, transaction, together):
        with transaction:
            await together.wait()
            await asyncio.to_thread(fs.pipe_file, f"bkt/{name}", b"")
            await together.wait()

    async def both():
        together = asyncio.Barrier(2)
        async with asyncio.timeout(WAIT):
            await asyncio.gather(work("kept", fs.transaction, together), work("lost", failing(fs), together))

    asyncio.run(both())
    assert server.names("bkt") == ["kept"]


def test_it_holds_the_writes_of_calls_on_many_files_and_by_url(server, tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(b"data")
    fs = fsspec.filesystem("blockfs+gs", **server.storage_options)
    with fs.transaction:
        fs.put(f"{tmp_path}/*", "bkt/")
        fs.pipe({"bkt/c": b"", "bkt/d": b""})
        with fsspec.open("blockfs+gs://bkt/e", "w", **server.storage_options) as file:
            file.write("text")
        assert server.names("bkt") == []

    assert server.names("bkt") == list("abcde")


def test_an_inner_transaction_fails_alone_and_publishes_with_the_outer(server, fs):
    with fs.transaction:
        fs.pipe_file("bkt/before", b"")
        with fs.transaction:
            fs.pipe_file("bkt/inner", b"")
        with failing(fs):
            fs.pipe_file("bkt/failed", b"")
        fs.pipe_file("bkt/then", b"")
        assert server.names("bkt") == []

    assert server.names("bkt") == ["before", "inner", "then"]


def test_a_failed_outer_transaction_takes_the_inner_with_it(server, fs):
    with failing(fs), fs.transaction:
        fs.pipe_file("bkt/inner", b"")
    fs.pipe_file("bkt/later", b"")

    assert server.names("bkt") == ["later"]


def test_it_can_be_started_and_ended_by_hand(server, fs):
    fs.start_transaction()
    fs.pipe_file("bkt/dropped", b"")
    fs.transaction.complete(commit=False)
    with fs.start_transaction():
        fs.pipe_file("bkt/a", b"")
    fs.start_transaction()
    fs.pipe_file("bkt/b", b"")
    assert server.names("bkt") == ["a"]
    fs.end_transaction()

    assert server.names("bkt") == ["a", "b"]


def test_a_file_left_open_fails_it_before_anything_is_published(server, fs):
    fs.start_transaction()
    fs.pipe_file("bkt/whole", b"")
    fs.open("bkt/half", "wb").write(b"half")

    with pytest.raises(ValueError, match="bkt/half> is still open"):
        fs.end_transaction()
    assert server.names("bkt") == []


def test_a_write_whose_failure_was_handled_is_left_out(server, fs):
    with fs.transaction:
        with contextlib.suppress(Interrupted), fs.open("bkt/failed", "wb"):
            raise Interrupted
        fs.pipe_file("bkt/kept", b"")

    assert server.names("bkt") == ["kept"]


def test_it_can_hold_the_writes_of_a_librarys_own_threads(server, fs, background):
    frame = pd.DataFrame({"part": [0, 1], "n": [2, 3]})
    with contextlib.suppress(Interrupted), fs.start_transaction(all_threads=True):
        frame.to_parquet("bkt/t", filesystem=fs, partition_cols=["part"])
        raise Interrupted
    background.submit(fs.pipe_file, "bkt/later", b"").result(WAIT)

    assert server.names("bkt") == ["later"]


def test_another_thread_cannot_seem_to_end_it(fs, background):
    with fs.transaction, pytest.raises(RuntimeError, match="no transaction"):
        background.submit(fs.end_transaction).result(WAIT)


def test_its_appends_follow_one_another(server, fs):
    with fs.transaction:
        for text in "ab":
            with fs.open("bkt/f", "a", encoding="utf-8-sig") as file:
                file.write(text)

    assert server.get("bkt", "f") == "ab".encode("utf-8-sig")
