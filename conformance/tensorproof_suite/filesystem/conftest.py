"""Each case gets a folder of its own in the subject, and a client rooted there."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from tensorproof import Scratch
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.cloud import Cloud
from tensorproof_suite.filesystem._support.folder import Folder, LocalFolder
from tensorproof_suite.filesystem._support.served import fresh_folder


@pytest.fixture
def folder(proof_scratch: Scratch) -> Iterator[Folder]:
    with fresh_folder(proof_scratch) as folder:
        yield folder
        folder.leave_transaction()
    if proof_scratch.subject.after_case is not None:
        proof_scratch.subject.after_case()


@pytest.fixture
def fs(folder: Folder) -> Client:
    return folder.client()


@pytest.fixture
def other(proof_scratch: Scratch, folder: Folder) -> Client:
    """The subject's second client, or else the subject itself."""
    second = proof_scratch.subject.other_client
    return folder.client() if second is None else Client(second, folder.path, "other_client")


@pytest.fixture
def local() -> Iterator[LocalFolder]:
    # Not tmp_path: that keeps megabytes of payload after the run, and slows down as its folders add up.
    with tempfile.TemporaryDirectory(prefix="tensorproof-") as path:
        yield LocalFolder(Path(path))


@pytest.fixture
def cloud(proof_scratch: Scratch, folder: Folder, local: LocalFolder) -> Iterator[Cloud]:
    # It asks for `local` so that its threads have ended before that folder is removed.
    with closing(Cloud(proof_scratch, folder)) as cloud:
        yield cloud
