"""The cache clauses fit both blockfs's cache and one that offers nothing but `read`."""

import json
import subprocess
import sys
from contextlib import closing

import pytest

from blockfs import BlockCache
from tensorproof import Capability
from tensorproof.checks import Mismatch
from tensorproof_suite.cache import _capabilities, test_expiry
from tensorproof_suite.cache._subject import CacheUnderTest


def test_blockfs_shows_every_capability():
    capabilities = [each for each in vars(_capabilities).values() if isinstance(each, Capability)]

    assert [each.name for each in capabilities if not each.probe(BlockCache)] == []


def test_staleness_that_is_accepted_and_ignored_is_claimed_and_fails():
    def ignoring(fetch, *, max_staleness, **options):
        return BlockCache(fetch, **options)

    assert _capabilities.TTL.probe(ignoring)
    with closing(CacheUnderTest(ignoring)) as subject, pytest.raises(Mismatch, match="fetched at"):
        test_expiry.test_block_expires_by_its_age(subject, 0)


def test_cache_with_only_read_conforms_through_the_fixture(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "import pytest\nfrom tensorproof.mutants.cache._simple import SimpleCache\n"
        "@pytest.fixture(scope='session')\ndef proof_cache():\n    return SimpleCache\n"
    )
    command = [sys.executable, "-m", "pytest", "--pyargs", "tensorproof_suite.cache", "--proof-report=out"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)

    assert done.returncode == 0, done.stdout + done.stderr
    (report,) = json.loads((tmp_path / "out" / "report.json").read_text())["subjects"]
    assert not any(report["capabilities"].values())
    for clause in report["clauses"].values():
        assert clause["verdict"] == ("unsupported" if clause["needs"] else "pass")
