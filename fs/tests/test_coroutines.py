"""blockfs from a program's own event loop. The ASY clauses cover fsspec's."""

import asyncio
import contextlib
import gzip
import os
import threading

import pytest
from fsspec.asyn import get_loop

from blockfs._base import loop
from tensorproof.gcs import Stall
from test_support.waiting import eventually


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 30))


def test_one_filesystem_serves_one_loop_after_another_and_threads_too(server, connect, operations):
    fs = connect(asynchronous=True)
    server.put("bkt", "f", b"data")

    assert run(fs._cat_file("bkt/f")) == run(fs._cat_file("bkt/f")) == fs.cat_file("bkt/f") == b"data"
    assert operations() == ["read", "stat", "stat"]


def test_the_caller_chooses_how_many_requests_are_under_way(server, fs):
    async def main():
        with server.inject(Stall(), operation="read") as stall:
            reads = asyncio.gather(*(fs._cat_file(f"bkt/{number}") for number in range(50)))
            await asyncio.to_thread(stall.wait, 50, 30)
        return await reads

    for number in range(50):
        server.put("bkt", str(number), bytes([number]))
    assert run(main()) == [bytes([number]) for number in range(50)]


@pytest.mark.parametrize("stall", [Stall(), Stall(after=1)], ids=["before the headers", "in the body"])
@pytest.mark.parametrize("method", ["_cat_file", "_get_file"])
def test_a_cancelled_task_cancels_its_request(server, fs, tmp_path, stall, method):
    async def main():
        task = asyncio.create_task(getattr(fs, method)("bkt/f", *[tmp_path / "f"] * (method == "_get_file")))
        await asyncio.to_thread(rule.wait, 1, 30)
        task.cancel()
        await asyncio.wait([task])

    server.put("bkt", "f", b"data")
    with server.inject(stall, operation="read") as rule:
        run(main())
        connections = fs._store.inner.session.connector
        eventually(
            lambda: not (connections._acquired or fs.cache_stats().bytes_in_flight or any(tmp_path.iterdir()))
        )


@pytest.mark.parametrize("encoding", [None, "gzip"])
def test_a_stream_seeks_and_reads(server, fs, noise, encoding):
    async def main():
        async with await fs.open_async("bkt/f") as file:
            file.seek(5)
            found = [await file.read(40), file.tell(), await file.read()]
        return found, file.closed

    data = noise(100)
    server.put("bkt", "f", gzip.compress(data) if encoding else data, encoding)
    assert run(main()) == ([data[5:45], 45, data[45:]], True)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("in_a_transaction", [False, True])
def test_a_stream_publishes_only_if_its_block_ends_well(server, fs, noise, fails, in_a_transaction):
    async def main():
        with (
            contextlib.suppress(ZeroDivisionError),
            fs.transaction if in_a_transaction else contextlib.nullcontext(),
        ):
            async with await fs.open_async("bkt/f", "wb", block_size=2**18) as file:
                await file.write(data)
                if fails:
                    raise ZeroDivisionError
            assert server.names("bkt") == ([] if in_a_transaction else ["f"])

    data = noise(2**19 + 1)
    run(main())

    assert [server.get("bkt", name) for name in server.names("bkt")] == ([] if fails else [data])
    assert ("upload_cancel" in [each.operation for each in server.requests]) == fails


def test_a_stream_that_is_opened_to_report_an_error_is_published(server, fs):
    async def main():
        try:
            raise ZeroDivisionError
        except ZeroDivisionError:
            async with await fs.open_async("bkt/f", "wb") as file:
                await file.write(b"report")

    run(main())
    assert server.get("bkt", "f") == b"report"


@pytest.mark.parametrize("size", [3, 2**18 + 3])
def test_a_close_that_is_cancelled_before_it_reaches_the_loop_publishes_no_part(
    server, fs, monkeypatch, size
):
    async def main():
        file = await fs.open_async("bkt/f", "wb", block_size=2**18)
        await file.write(bytes(size))
        get_loop().call_soon_threadsafe(go_on.wait, 30)
        close = asyncio.create_task(file.close())
        await asyncio.sleep(0)
        close.cancel()
        await asyncio.wait([close])

    monkeypatch.setattr("blockfs._base.loop.CLEANUP_SECONDS", 0)
    monkeypatch.setattr("blockfs._base.loop.Job.cancel", lambda job: None)  # It may come too late.
    server.put("bkt", "f", b"old")
    go_on, earlier = threading.Event(), set(loop._tasks)
    try:
        run(main())
    finally:
        go_on.set()

    assert fs.cat_file("bkt/f") == b"old"
    eventually(lambda: loop._tasks <= earlier)
    assert server.get("bkt", "f") == b"old"


def test_a_stream_can_be_committed_later(server, fs):
    async def main():
        async with await fs.open_async("bkt/f", "wb", autocommit=False) as file:
            await file.write(b"data")
        assert server.names("bkt") == []
        await file.commit()

    run(main())
    assert server.get("bkt", "f") == b"data"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs pipes")
def test_a_cancelled_upload_from_a_silent_pipe_leaves_the_loop_free(server, fs, tmp_path):
    async def main():
        upload = asyncio.create_task(fs._put_file(tmp_path / "pipe", "bkt/f"))
        with await asyncio.to_thread(open, tmp_path / "pipe", "wb") as pipe:
            await asyncio.to_thread(pipe.write, bytes(2**20))  # More than a pipe holds, so it is being read.
            upload.cancel()
            await asyncio.wait([upload])
            return await fs._exists("bkt/f")

    os.mkfifo(tmp_path / "pipe")
    assert not run(main())
