"""Listing, moving and removing trees of objects on GCS."""

from collections import Counter

import pytest

from tensorproof.gcs import AppliedThenFailed, Status

AWKWARD = ["a b", "a#1", "a?b=c", "a%20b", "é", "a/../b", "a//b", "a[1]", "a\tb", "empty/", "x/y/"]


def plant(server, names):
    for name in names:
        server.put("bkt", name, b"")


def test_a_tree_is_removed_in_batches(server, fs):
    plant(server, ["dd", "a b", *(f"d/{name}" for name in [*AWKWARD, *range(150)])])
    fs.rm("bkt/d", recursive=True)

    assert server.names("bkt") == ["a b", "dd"]
    assert Counter(request.operation for request in server.requests)["batch"] == 3  # One for placeholders.
    deletes = [request.object for request in server.requests if request.operation == "delete"]
    assert len(deletes) == len(set(deletes))


@pytest.mark.parametrize(
    ("fault", "operation", "times"),
    [(Status(503), "delete", 3), (AppliedThenFailed(), "delete", 3), (Status(404), "batch", None)],
    ids=["some calls fail", "some answers are lost", "there are no batches"],
)
def test_what_a_batch_leaves_is_removed_singly(server, fs, fault, operation, times):
    plant(server, [f"d/{number}" for number in range(5)])
    with server.inject(fault, operation=operation, times=times) as rule:
        fs.rm("bkt/d", recursive=True)

    assert rule.hits
    assert server.names("bkt") == []


def test_a_refusal_inside_a_batch_names_its_object(server, fs):
    plant(server, ["d/a", "d/kept", "d/z"])
    with (
        server.inject(Status(403), operation="delete", name="d/kept"),
        pytest.raises(PermissionError, match="d/kept"),
    ):
        fs.rm("bkt/d", recursive=True)


def test_an_outage_is_not_retried_again_for_each_object(server, connect):
    plant(server, ["d/a", "d/b"])
    with server.inject(Status(503), operation="batch"), pytest.raises(OSError, match="after 2 tries"):
        connect(retries=1).rm("bkt/d", recursive=True)


@pytest.mark.parametrize("names", [[], ["f", "d/", "d/f"]])
def test_a_bucket_is_removed_after_its_objects(server, fs, names):
    plant(server, names)
    fs.rm("bkt", recursive=True)

    assert not fs.exists("bkt")


def test_an_object_that_is_also_a_prefix_is_found_moved_and_removed(server, fs):
    plant(server, ["d/f", "d/f/g"])

    assert fs.find("bkt/d") == ["bkt/d/f", "bkt/d/f/g"]
    fs.mv("bkt/d", "bkt/e", recursive=True)
    assert server.names("bkt") == ["e/f", "e/f/g"]
    fs.rm("bkt/e", recursive=True)
    assert server.names("bkt") == []


@pytest.mark.parametrize(("method", "left"), [("mv", []), ("copy", ["d/odd/"])])
def test_the_content_of_a_name_that_ends_in_a_slash_is_kept(server, fs, method, left):
    server.put("bkt", "d/odd/", b"content")
    getattr(fs, method)("bkt/d", "bkt/e", recursive=True)

    assert server.names("bkt") == [*left, "e/odd/"]
    assert server.get("bkt", "e/odd/") == b"content"


def test_a_placeholder_with_content_is_downloaded_as_a_directory(server, fs, tmp_path):
    server.put("bkt", "d/folder/", b"placeholder")
    fs.get("bkt/d", tmp_path / "copy", recursive=True)

    assert (tmp_path / "copy" / "folder").is_dir()


@pytest.mark.parametrize("source", ["bkt/d", "bkt/d/*", ["bkt/d"]], ids=["tree", "pattern", "list"])
@pytest.mark.parametrize("method", ["mv", "copy"])
def test_placeholders_are_carried_along(server, fs, method, source):
    plant(server, names := ["d/e/", "d/full/", "d/full/f", "d/implied/f"])
    getattr(fs, method)(source, ["bkt/n"] if isinstance(source, list) else "bkt/n", recursive=True)

    assert server.names("bkt", "n/") == [f"n{name[1:]}" for name in names]
    assert server.names("bkt", "d/") == (names if method == "copy" else [])


def test_a_placeholder_is_an_empty_directory_and_never_a_file(server, fs):
    plant(server, ["d/", "d/e/", "d/f"])

    assert list(fs.walk("bkt/d")) == [("bkt/d", ["e"], ["f"]), ("bkt/d/e", [], [])]
    assert fs.ls("bkt/d") == ["bkt/d/e", "bkt/d/f"]
    assert fs.find("bkt/d") == fs.find("bkt/d", maxdepth=2) == ["bkt/d/f"]
    fs.rmdir("bkt/d/e")
    assert server.names("bkt") == ["d/", "d/f"]


def test_a_download_does_not_leave_its_folder(server, fs, tmp_path):
    plant(server, ["d/f", "d/../../escaped"])

    for source, target in [("bkt/d", tmp_path / "in/to"), (["bkt/d"], [tmp_path / "in/to"])]:
        with pytest.raises(ValueError, match="outside"):
            fs.get(source, target, recursive=True)
    assert not list(tmp_path.iterdir())


def test_objects_that_are_one_local_file_are_not_downloaded_over_each_other(server, fs, tmp_path):
    plant(server, ["d/a/b", "d/a//b"])

    with pytest.raises(OSError, match="would go to one file"):
        fs.get("bkt/d", tmp_path, recursive=True)
