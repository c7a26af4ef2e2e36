"""Changes on GCS, under lost answers, rivals, refusals and narrow rights."""

import contextlib

import pytest

from blockfs import ObjectChanged
from tensorproof.gcs import AppliedThenFailed, Overwrite, PartialRewrite, Stall, Status

WAIT = 30
KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"
# Each change, its request, and the object whose change that is.
CHANGES = {
    "write": (lambda fs: fs.pipe_file("bkt/d/f", b"new"), "upload_chunk", "d/f"),
    "create": (lambda fs: fs.pipe_file("bkt/n", b"new", mode="create"), "upload_chunk", "n"),
    "rm_file": (lambda fs: fs.rm_file("bkt/d/f"), "delete", "d/f"),
    "rm, one call": (lambda fs: fs.rm("bkt/d", recursive=True), "delete", "d/f"),
    "rm, the batch": (lambda fs: fs.rm("bkt/d", recursive=True), "batch", "d/f"),
    "copy": (lambda fs: fs.copy("bkt/d/f", "bkt/d/g"), "rewrite", "d/g"),
    "copy to a new name": (lambda fs: fs.copy("bkt/d/f", "bkt/n"), "rewrite", "n"),
    "mv, source": (lambda fs: fs.mv("bkt/d/f", "bkt/n"), "move", "d/f"),
    "mv, target": (lambda fs: fs.mv("bkt/d/f", "bkt/n"), "move", "n"),
    "mv to another bucket": (lambda fs: fs.mv("bkt/d/f", "far/n"), "delete", "d/f"),
}


@pytest.fixture(autouse=True)
def _objects(server):
    server.create_bucket("far")
    server.put("bkt", "d/f", b"old", kms_key_name=KEY)
    server.put("bkt", "d/g", b"other")


def objects(server):
    return {f"{b}/{name}": server.get(b, name) for b in ("bkt", "far") for name in server.names(b)}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_whose_answer_is_lost_spares_a_later_write(server, fs, background, name):
    change, operation, changed = CHANGES[name]
    with server.inject(AppliedThenFailed(hold=True), operation=operation, times=1) as rule:
        call = background.submit(change, fs)
        rule.wait(timeout=WAIT)
        server.put("bkt", changed, b"a rival's")
        expected = objects(server)

    error = call.exception(WAIT)
    assert objects(server) == expected
    if name in ("copy", "copy to a new name", "mv, target"):  # Nothing shows that the first try arrived.
        assert "may or may not have been made" in str(error)
    else:
        assert error is None


@pytest.mark.parametrize("fault", [AppliedThenFailed(), Status(503)], ids=repr)
@pytest.mark.parametrize("name", CHANGES)
def test_with_no_rival_one_failure_changes_nothing_of_the_outcome(server, fs, name, fault):
    change, operation, _ = CHANGES[name]
    with server.inject(fault, operation=operation, times=1) as rule:
        change(fs)

    before = {"bkt/d/f": b"old", "bkt/d/g": b"other"}
    expected = {
        "write": {**before, "bkt/d/f": b"new"},
        "create": {**before, "bkt/n": b"new"},
        "rm_file": {"bkt/d/g": b"other"},
        "copy": {**before, "bkt/d/g": b"old"},
        "copy to a new name": {**before, "bkt/n": b"old"},
        "mv to another bucket": {"bkt/d/g": b"other", "far/n": b"old"},
        "mv": {"bkt/d/g": b"other", "bkt/n": b"old"},
        "rm": {},
    }
    assert (rule.hits, objects(server)) == (1, expected[name.partition(",")[0]])


def test_a_condition_is_not_taken_as_met_because_the_bytes_are_equal(server, fs):
    server.put("bkt", "n", b"old")
    with server.inject(Status(503), operation="rewrite", times=1), pytest.raises(OSError, match="may not"):
        fs.mv("bkt/d/f", "bkt/n", if_generation_match=0)

    assert server.get("bkt", "d/f") == b"old"


def test_one_who_may_list_but_not_describe_puts_into_a_directory(server, fs, tmp_path):
    (tmp_path / "up").write_bytes(b"new")
    with server.inject(Status(403), operation="stat"):
        fs.put(tmp_path / "up", "bkt/d")

    assert server.names("bkt") == ["d/f", "d/g", "d/up"]


def test_a_removal_by_one_who_may_not_look_is_not_repeated(server, fs):
    with server.inject(Status(403), operation="stat"):
        fs.rm_file("bkt/d/g")
        with server.inject(Status(503), operation="delete") as rule, pytest.raises(OSError, match="may not"):
            fs.rm_file("bkt/d/f")

    assert (rule.hits, server.names("bkt")) == (1, ["d/f"])


def test_a_move_spares_a_source_that_was_replaced_meanwhile(server, fs):
    with server.inject(Overwrite(b"rival"), operation="delete"), pytest.raises(ObjectChanged):
        fs.mv("bkt/d/f", "far/n")

    assert (server.get("bkt", "d/f"), server.get("far", "n")) == (b"rival", b"old")


@pytest.mark.parametrize(("replaced", "copied"), [("d/f", b"rival"), ("d/g", b"old")])
def test_a_copy_starts_again_if_either_end_is_replaced_meanwhile(server, fs, background, replaced, copied):
    with server.inject(Stall(), operation="rewrite", times=1) as rule:
        call = background.submit(fs.copy, "bkt/d/f", "bkt/d/g")
        rule.wait(timeout=WAIT)
        server.put("bkt", replaced, b"rival")
    call.result(WAIT)

    assert server.get("bkt", "d/g") == copied


@pytest.mark.parametrize("fault", [None, PartialRewrite(), Status(404), Status(501)], ids=repr)
@pytest.mark.parametrize(("method", "target"), [("mv", "bkt/n"), ("mv", "far/n"), ("copy", "bkt/n")])
def test_the_key_is_kept(server, fs, method, target, fault):
    operation = "move" if isinstance(fault, Status) else "rewrite"  # As on a server that has no moveTo.
    with server.inject(fault, operation=operation, times=1) if fault else contextlib.nullcontext():
        getattr(fs, method)("bkt/d/f", target)

    assert fs.cat_file(target) == b"old"
    assert fs.info(target)["kmsKeyName"].startswith(KEY)
    assert fs.exists("bkt/d/f") == (method == "copy")


def test_a_move_in_one_bucket_is_one_change_and_takes_options(server, fs):
    fs.mv("bkt/d/f", "bkt/n")
    assert [each.operation for each in server.requests if each.method != "GET"] == ["move"]

    fs.mv("bkt/n", "bkt/m", kms_key_name=None)
    assert "kmsKeyName" not in fs.info("bkt/m")


@pytest.mark.parametrize("reason", [None, "orgPolicyConstraintFailed"])
@pytest.mark.parametrize("operation", ["upload_start", "upload_chunk"])
def test_a_refusal_by_policy_is_not_taken_for_a_change(server, fs, operation, reason):
    refusal = Status(412, "A policy forbids it", reason=reason)
    with server.inject(refusal, operation=operation):
        for mode in ["overwrite", "create"][: 2 if reason else 1]:
            with pytest.raises(OSError, match="A policy forbids it") as error:
                fs.pipe_file("bkt/n", b"new", mode=mode)
            assert type(error.value) is OSError


def test_a_session_that_the_store_has_lost_is_begun_again(server, fs):
    with server.inject(Status(410), operation="upload_chunk", skip=1, times=1):
        fs.pipe_file("bkt/n", data := bytes(range(256)) * 2048, block_size=2**18)
    assert server.get("bkt", "n") == data

    with (
        server.inject(Status(410), operation="upload_chunk"),
        pytest.raises(OSError, match="lost the upload"),
    ):
        fs.pipe_file("bkt/n", b"new")


def test_a_session_that_may_have_finished_is_not_begun_again(server, fs):
    with (
        server.inject(AppliedThenFailed(), operation="upload_chunk", times=1),
        server.inject(Status(410), operation="upload_chunk", skip=1),
        pytest.raises(OSError, match="may or may not"),
    ):
        fs.pipe_file("bkt/n", b"new")


def test_one_who_may_only_create_can_put_and_create(server, fs, tmp_path):
    (tmp_path / "up").write_bytes(b"new")
    with contextlib.ExitStack() as rules:
        for operation in ("stat", "list", "stat_bucket"):
            rules.enter_context(server.inject(Status(403), operation=operation))
        fs.put(tmp_path / "up", "bkt/put")
        fs.put(tmp_path / "up", "bkt")
        fs.put(tmp_path, "bkt/tree", recursive=True)
        with fs.open("bkt/created", "xb") as file:
            file.write(b"new")
        with pytest.raises(FileExistsError):
            fs.pipe_file("bkt/d/f", b"new", mode="create")

    assert [name for name, data in objects(server).items() if data == b"new"] == [
        *("bkt/created", "bkt/put", "bkt/tree/up", "bkt/up")
    ]
