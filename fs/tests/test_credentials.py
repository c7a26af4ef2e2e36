"""Tokens that are refused, or cannot be refreshed, in the middle of a call."""

import datetime
import threading

import pytest
from google.auth.credentials import Credentials
from google.auth.exceptions import RefreshError, TransportError

from blockfs import BlockFileSystem, FetchTimeout
from tensorproof.gcs import Status


class Token(Credentials):
    def __init__(self):
        super().__init__()
        self.failures, self.refreshes = [], 0

    def refresh(self, request):
        if self.failures:
            raise self.failures.pop()
        self.refreshes += 1
        self.token = f"token {self.refreshes}"
        self.expiry = datetime.datetime.now() + datetime.timedelta(days=2)


def unreachable():
    """As google-auth reports it on GCE."""
    error = RefreshError("the metadata server is unreachable")
    error.__cause__ = TransportError("the metadata server is unreachable")
    return error


@pytest.fixture
def token():
    return Token()


@pytest.fixture
def fs(server, token):
    fs = BlockFileSystem(target_protocol="gs", target_options={**server.storage_options, "token": token})
    fs.pipe_file("bkt/f", b"old")
    return fs


def test_a_token_that_is_refused_in_mid_upload_is_renewed(server, fs, token, noise):
    before = token.refreshes
    with server.inject(Status(401), operation="upload_chunk", skip=1, times=1):
        fs.pipe_file("bkt/f", data := noise(2**19), block_size=2**18)

    assert (server.get("bkt", "f"), token.refreshes) == (data, before + 1)


def test_a_token_that_stays_refused_is_a_permission_error(server, fs):
    with server.inject(Status(401)) as rule, pytest.raises(PermissionError, match="HTTP 401"):
        fs.exists("bkt/f")

    assert rule.hits == 3


@pytest.mark.parametrize(
    "failures",
    [[RefreshError("once")], [unreachable()] * 5, [RefreshError("busy", retryable=True)] * 5],
    ids=["any, once", "wrapped transport error", "retryable"],
)
def test_a_failed_refresh_is_tried_again(fs, token, failures):
    token.token, token.failures = None, list(failures)

    assert fs.cat_file("bkt/f") == b"old"
    assert token.failures == []


def test_a_revoked_grant_is_a_permission_error_that_names_it(fs, token):
    token.token, token.failures = None, [RefreshError("invalid_grant")] * 10

    with pytest.raises(PermissionError, match="invalid_grant"):
        fs.cat_file("bkt/f")
    assert len(token.failures) == 7


def test_finding_credentials_has_a_deadline(server, token, monkeypatch):
    monkeypatch.setattr("blockfs._stores.connection._LEAST_SECONDS_TO_CONNECT", 0)
    found = threading.Event()
    monkeypatch.setattr("gcsfs.credentials.GoogleCredentials.connect", lambda self, method: found.wait(30))
    try:
        with pytest.raises(FetchTimeout, match="to find its credentials"):
            BlockFileSystem(target_protocol="gs", target_options=server.storage_options, timeout=0.05)
    finally:
        found.set()


def test_a_refresh_that_hangs_holds_up_no_other_filesystem(fs, token, connect, background):
    began, go_on, refresh = threading.Event(), threading.Event(), token.refresh
    token.token, token.refresh = None, lambda request: (began.set(), go_on.wait(30), refresh(request))
    read = background.submit(fs.cat_file, "bkt/f")
    assert began.wait(30)

    assert connect().cat_file("bkt/f") == b"old"
    assert not read.done()
    go_on.set()
    assert read.result(30) == b"old"
