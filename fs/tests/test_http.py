"""blockfs over HTTP servers that keep more or fewer of the rules."""

import gzip
import hashlib
import threading
from email.utils import formatdate
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

from blockfs import BlockFileSystem, FetchTimeout, ObjectChanged


class Site(ThreadingHTTPServer):
    data = b"A" * 64
    validator = "strong"
    modified = 0
    status = None
    ranges = conditions = True
    gzipped = silent = False
    cut = 0

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/f"
        self.seen = []
        self.closing = threading.Event()

    def validators(self):
        tag = f'"{hashlib.sha256(self.data).hexdigest()}"'
        return {
            "strong": {"ETag": tag},
            "weak": {"ETag": 'W/"same"'},
            "old date": {"Last-Modified": formatdate(self.modified, usegmt=True)},
            "recent date": {"Last-Modified": formatdate(2**32, usegmt=True)},
            "none": {},
        }[self.validator]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.seen.append(self.headers)
        if site.silent:
            site.closing.wait(30)
            return
        status, headers, body = 200, site.validators(), site.data
        if site.status:
            status, body = site.status, b"sorry"
        elif site.conditions and self.headers["If-Match"] not in (None, headers.get("ETag")):
            status, body = 412, b""
        elif site.gzipped:
            headers["Content-Encoding"], body = "gzip", gzip.compress(body)
        elif site.ranges and self.headers["Range"]:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            status, body = 206 if first < len(body) else 416, body[first : last + 1]
            headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{len(site.data)}"
            body = body[: len(body) - site.cut]
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def site():
    with Site() as running:
        thread = threading.Thread(target=running.serve_forever, args=[0.01])
        thread.start()
        yield running
        running.closing.set()
        running.shutdown()
        thread.join(30)


@pytest.fixture
def fs():
    return BlockFileSystem(
        target_protocol="http", block_size=16, max_bytes=1024, retries=1, skip_instance_cache=True
    )


def test_a_url_is_read_with_the_users_headers_and_cached(site):
    for _ in range(2):
        with fsspec.open(f"blockfs::{site.url}", http={"headers": {"X-Key": "mine"}}) as file:
            assert file.read() == site.data

    assert [headers["Range"] for headers in site.seen] == ["bytes=0-65535", "bytes=0-0"]
    assert {headers["X-Key"] for headers in site.seen} == {"mine"}


@pytest.mark.parametrize(
    ("validator", "conditions"), [("strong", True), ("strong", False), ("old date", False)]
)
def test_a_change_is_noticed_whether_or_not_the_server_checks(site, fs, validator, conditions):
    site.validator, site.conditions = validator, conditions
    with fs.open(site.url) as file:
        assert file.read(1) == b"A"
        site.data, site.modified = b"B" * 64, 1000
        with pytest.raises(ObjectChanged):
            file.read()

    assert fs.cat_file(site.url) == site.data


@pytest.mark.parametrize(
    "habit",
    [
        ("validator", "weak"),
        ("validator", "none"),
        ("validator", "recent date"),
        ("ranges", False),
        ("gzipped", True),
    ],
    ids=str,
)
def test_what_cannot_be_read_safely_in_parts_is_downloaded_whole(site, fs, habit):
    setattr(site, *habit)
    with fs.open(site.url) as file:
        assert file.read(1) == b"A"
        site.data = b"B" * 64
        assert file.read() == b"A" * 63

    assert fs.cat_file(site.url, 60) == b"BBBB"
    assert fs.cache_stats().fetches == 0


def test_an_empty_file_is_not_the_servers_complaint_about_the_range(site, fs):
    site.data = b""

    assert fs.cat_file(site.url) == b""


@pytest.mark.parametrize("habit", [("cut", 1), ("ranges", False)], ids=str)
def test_a_bad_reply_is_an_error_and_is_not_cached(site, fs, habit):
    with fs.open(site.url) as file:
        file.read(16)
        setattr(site, *habit)
        with pytest.raises(OSError, match="asked for"):
            file.read(1)

    assert fs.cache_stats().bytes_cached == 16


def test_only_not_found_means_missing_and_errors_keep_signatures_private(site, fs):
    site.status = 404
    assert not fs.exists(site.url)

    for site.status in (403, 503):
        with pytest.raises(OSError, match=f"HTTP {site.status}") as caught:
            fs.exists(f"{site.url}?signature=private")
        assert "private" not in str(caught.value)


def test_a_silent_server_is_a_timeout(site):
    site.silent = True

    with pytest.raises(FetchTimeout, match=site.url):
        BlockFileSystem(target_protocol="http", timeout=0.1).exists(site.url)


@pytest.mark.parametrize("suffix", ["", "/*.csv"])
def test_a_failure_is_not_an_empty_glob(site, fs, suffix):
    site.status = 404
    assert fs.glob(site.url + suffix) == []

    site.status = 403
    with pytest.raises(Exception, match="403"):
        fs.glob(site.url + suffix)


def test_a_tree_of_index_pages_is_downloaded_as_directories(site, fs, tmp_path):
    (tmp_path / "served" / "d" / "sub").mkdir(parents=True)
    (tmp_path / "served" / "d" / "sub" / "f").write_bytes(b"data")
    site.RequestHandlerClass = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    fs.get(site.url.replace("/f", "/d/"), tmp_path / "copy", recursive=True)

    assert (tmp_path / "copy" / "sub" / "f").read_bytes() == b"data"
