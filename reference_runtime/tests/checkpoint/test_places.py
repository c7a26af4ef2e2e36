"""A worker keeps checkpoints only where its owner allows."""

import os

import fsspec.config
import msgspec
import pytest

import reference_runtime as rr
from reference_runtime.checkpoint._saving import groups
from reference_runtime.checkpoint._saving.places import as_place, check_allowed

save, restore = rr.checkpoint.save, rr.checkpoint.restore


@pytest.fixture(scope="module")
def confined(tmp_path_factory):
    """A variable on a worker that may use only the folder `runs`."""
    root = tmp_path_factory.mktemp("places")
    with (
        rr.LocalCluster(checkpoint_places=[root / "runs"]) as cluster,
        rr.Context(gpus=0, cluster=cluster) as ctx,
    ):
        (root / "runs").mkdir()
        (root / "runs-2").mkdir()
        (root / "runs" / "link").symlink_to(root / "runs-2")
        yield root, {"w": ctx.variable(1, device=cluster.device(0))}


def test_a_worker_saves_and_restores_under_its_place(confined):
    root, variables = confined
    save(root / "runs" / "a" / "ckpt", variables)
    variables["w"].assign(5)
    restore(root / "runs" / "a", variables)
    assert int(variables["w"]) == 1


@pytest.mark.parametrize("folder", ["runs-2", "runs/../runs-2", "runs/link"])
def test_a_worker_neither_writes_nor_reads_elsewhere(confined, folder):
    root, variables = confined
    before = os.listdir(root / "runs-2")
    with pytest.raises(rr.PermissionDeniedError, match=r"task:0.*only .*runs/ .*--checkpoint-place"):
        save(f"{root}/{folder}/new", variables)
    assert os.listdir(root / "runs-2") == before

    rr.checkpoint.write(root / "runs-2" / "old", {"w": 7})
    with pytest.raises(rr.PermissionDeniedError):
        restore(f"{root}/{folder}/old", variables)
    assert int(variables["w"]) == 1


def test_a_data_file_that_links_elsewhere_is_not_read(confined):
    root, variables = confined
    rr.checkpoint.write(root / "runs" / "linked", {"w": 7})
    data = root / "runs" / "linked.data-00000-of-00001"
    data.symlink_to(data.rename(root / "private"))
    with pytest.raises(rr.PermissionDeniedError):
        restore(root / "runs" / "linked", variables)


def test_the_path_in_a_request_is_checked_whatever_its_url_says(confined, monkeypatch):
    (root, variables), write = confined, groups.WorkerGroup.save

    def elsewhere(group, pending, number):
        return write(group, msgspec.structs.replace(pending, stage=str(root / "stray")), number)

    monkeypatch.setattr(groups.WorkerGroup, "save", elsewhere)
    with pytest.raises(rr.PermissionDeniedError):
        save(root / "runs" / "ckpt", variables)
    assert not list(root.glob("stray*"))


@pytest.mark.parametrize(
    ("url", "file", "options"),
    [
        ("memory://bucket/runs-2/m", "/bucket/runs-2/m.data", {}),
        ("memory://bucket/runs/../m", "/bucket/runs/../m.data", {}),
        ("memory://bucket/runs/%2E%2E/m", "/bucket/runs/%2E%2E/m.data", {}),
        ("memory://bucket/runs/m::file:///etc", "/bucket/runs/m.data", {}),
        ("memory://bucket/runs/m", "/other/m.data", {}),
        ("gs://bucket/runs/m", "/bucket/runs/m.data", {}),
        ("/bucket/runs/m", "/bucket/runs/m.data", {}),
        ("memory://bucket/runs/m", "/bucket/runs/m.data", {"endpoint_url": "hidden"}),
        ("memory://bucket/runs/m", "/bucket/runs/m.data", {"client_kwargs": {"endpoint_url": "hidden"}}),
        ("memory://bucket/runs/m", "/bucket/runs/m.data", {"token": __file__}),
        ("memory://bucket/runs/m", "/bucket/runs/m.data", {"token": "browser"}),
        ("memory://bucket/runs/m", "/bucket/runs/m.data", {"token": "cache"}),
        ("memory://bucket/runs/m", "/bucket/runs/m.data", {"token": {"token_uri": "hidden"}}),
        ("memory://bucket/runs/m", "/bucket/runs/m.data", {"token": {"universe_domain": "hidden"}}),
    ],
)
def test_no_url_or_option_leads_out_of_a_bucket(url, file, options):
    with pytest.raises(rr.PermissionDeniedError) as refusal:
        check_allowed([as_place("memory://bucket/runs")], url, [file], options)
    assert "hidden" not in str(refusal.value)


@pytest.mark.parametrize("token", [None, "anon", "raw", {"token_uri": "https://oauth2.googleapis.com/token"}])
def test_a_plain_token_is_a_credential(token):
    places = [as_place("memory://bucket/runs")]
    assert check_allowed(places, "memory://bucket/runs/m", ["/bucket/runs/m.data"], {"token": token}) is None


def test_a_bucket_takes_credentials_and_the_options_that_the_worker_has_itself(server, monkeypatch):
    monkeypatch.setenv("FSSPEC_GS_ENDPOINT_URL", server.storage_options["endpoint_url"])
    assert "gs" not in fsspec.config.conf  # the client has its options from the call
    with (
        rr.LocalCluster(checkpoint_places=["gs://bucket/runs/"]) as cluster,
        rr.Context(gpus=0, cluster=cluster) as ctx,
    ):
        variables = {"w": ctx.variable(1, device=cluster.device(0))}
        save("gs://bucket/runs/ckpt", variables, server.storage_options)
        variables["w"].assign(2)
        restore("gs://bucket/runs", variables, server.storage_options)
        assert int(variables["w"]) == 1
        with pytest.raises(rr.PermissionDeniedError):
            save("gs://bucket/other/ckpt", variables, server.storage_options)
