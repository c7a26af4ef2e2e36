"""The filesystem clauses over the other stores. A plain `tensorproof run` covers GCS."""

import json
import os

import fsspec
import pytest

from test_support.processes import run_python

EVERY_CLAUSE = bool(os.environ.get("BLOCKFS_ALL_CLAUSES"))
# Copying, moving, removing and publishing, which each driver does in its own way.
DRIVER_CLAUSES = (
    "FSY-14a,FSY-14b,FSY-16a,FSY-16b,FSY-17a,FSY-17b,FSY-19,FSY-20,FSY-21,FSY-46,"
    "FSS-15,FSS-35,FSS-36a,FSS-36b,FSS-36c"
)


def expect_conformance(url, folder, *arguments):
    command = ["-m", "tensorproof", "run", "-n", "1", "--filesystem", url, *arguments]
    if not EVERY_CLAUSE:
        command += ["--clause", DRIVER_CLAUSES]
    run = run_python(*command, cwd=folder, timeout=900)

    assert run.returncode == 0, run.stdout + run.stderr


@pytest.mark.timeout(1000)
@pytest.mark.parametrize("protocol", ["blockfs+file", "blockfs::memory"])
def test_blockfs_conforms_in_process(protocol, tmp_path):
    expect_conformance(f"{protocol}://{tmp_path}/root", tmp_path)


@pytest.mark.timeout(1000)
@pytest.mark.skipif(not EVERY_CLAUSE, reason="moto is slow: set BLOCKFS_ALL_CLAUSES=1")
def test_blockfs_conforms_over_s3(s3_options, tmp_path):
    fsspec.filesystem("s3", **s3_options).mkdir("scratch")
    options = json.dumps(s3_options)

    expect_conformance("blockfs+s3://scratch", tmp_path, "--storage-options", options, "--timeout", "300")
