"""Checkpoints on the local GCS server, which misbehaves."""

import itertools

from tensorproof import StatusError
from tensorproof.checks import expect
from tensorproof.gcs import AppliedThenFailed, CutBody, Disconnect, Status
from tensorproof_suite.runtime._support.cases import SYNC, Clause, cases
from tensorproof_suite.runtime._support.data import sample
from tensorproof_suite.runtime._support.dtypes import i32
from tensorproof_suite.runtime.checkpoints._bundles import Bundle
from tensorproof_suite.runtime.checkpoints._checkpoints import (
    Bucket,
    Model,
    Reader,
    expect_tensors,
    zeros_like,
)

OLD = {"step": i32(1), "w": sample((100,), seed=1)}
NEW = {"step": i32(2), "w": sample((100,), seed=2)}


def bucket_with_old(runtime):
    bucket = Bucket(runtime)
    bucket.store(Bundle.of(OLD), "ckpt-1")
    bucket.make_latest("ckpt-1")
    return bucket


def expect_struck(rule):
    expect(rule.hits, expected="a request for the fault to strike", got=rule.hits)


CKP_40 = Clause(
    "CKP-40",
    "Saving to a bucket and restoring from it outlast a passing fault, and give the same bits.",
    modes=[SYNC],
)


@CKP_40
@cases("fault", {"unavailable": Status(503), "disconnect": Disconnect(), "applied": AppliedThenFailed()})
def test_saving_through_a_fault(runtime, fault):
    bucket = bucket_with_old(runtime)
    rule = bucket.server.inject(fault, name="*.data-*", times=1)
    Model.holding(runtime, NEW).save(bucket / "ckpt-2")

    expect_struck(rule)
    bucket.expect_saved(NEW)


@CKP_40
@cases("fault", {"unavailable": Status(503), "cut_body": CutBody()})
def test_restoring_through_a_fault(runtime, fault):
    bucket, model = bucket_with_old(runtime), Model.holding(runtime, zeros_like(OLD))
    rule = bucket.server.inject(fault, operation="read", name="*.data-*", times=1)
    model.restore(bucket.location)

    expect_struck(rule)
    model.expect(OLD)


CKP_41 = Clause(
    "CKP-41",
    """If the bucket refuses every request from some point of a save onwards, its latest checkpoint is still
    whole: the old one, or the new one, which it is if the save reports success.""",
    modes=[SYNC],
)


@CKP_41
@cases("name", {"new_prefix": "ckpt-2", "same_prefix": "ckpt-1"})
def test_save_cut_short(runtime, name):
    bucket, model = bucket_with_old(runtime), Model.holding(runtime, NEW)
    before = bucket.files()
    for allowed in itertools.count():
        with bucket.server.inject(Status(403), skip=allowed) as rule:
            try:
                model.save(bucket / name)
                succeeded = True
            except StatusError:
                succeeded = False
                if not rule.hits:
                    raise
        saved = bucket.saved()
        wanted = NEW if succeeded or saved.get("step") == NEW["step"] else OLD
        expect_tensors(saved, wanted, f"the latest checkpoint, after {allowed} request(s) of a save")
        if not rule.hits:
            break
        bucket.replace_files(before)
    expect(allowed, expected="a save to make requests", got=allowed)


CKP_42 = Clause(
    "CKP-42",
    "A reader that opens a folder in a bucket again finds the checkpoint that has since become the latest.",
    modes=[SYNC],
)


@CKP_42
@cases("name", {"new_prefix": "ckpt-2", "same_prefix": "ckpt-1"})
def test_polling(runtime, name):
    bucket = bucket_with_old(runtime)
    Reader(runtime, bucket.location).expect_all(OLD)
    bucket.store(Bundle.of(NEW), name)
    bucket.make_latest(name)

    Reader(runtime, bucket.location).expect_all(NEW)
