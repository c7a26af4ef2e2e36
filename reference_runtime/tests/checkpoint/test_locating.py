import functools
import http.server
import io
import pickle
import shutil
import threading
import zipfile

import builders
import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime.checkpoint._format import state, table


def save(place, name, value, **options):
    rr.checkpoint.write(f"{place.url}/{name}", {"w": value}, place.options, **options)


def load(place, suffix=""):
    return rr.checkpoint.open(place.url + suffix, place.options)["w"]


def zipped(*members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for member in members:
            archive.writestr(member, b"x")
    return buffer.getvalue()


def test_any_file_of_a_checkpoint_opens_it_and_the_folder_opens_the_latest(place):
    save(place, "m.ckpt-1", 1)
    save(place, "m.ckpt-2", 2)

    for suffix in "", ".index", ".data-00000-of-00001", ".meta", ".data-*":
        assert load(place, f"/m.ckpt-1{suffix}") == 1
    for suffix in "", "/", "/checkpoint":
        assert load(place, suffix) == 2


def test_a_saved_model(place):
    save(place, "variables/variables", 1, update_state=False)
    place.put("saved_model.pb", b"\x08\x01")

    assert [load(place, suffix) for suffix in ("", "/saved_model.pb", "/variables")] == [1, 1, 1]


def test_a_folder_without_a_state_file_needs_a_single_checkpoint(place):
    save(place, "a", 1, update_state=False)
    assert load(place) == 1
    save(place, "b", 2, update_state=False)
    with pytest.raises(rr.InvalidArgumentError, match=r"several.*'a', 'b'"):
        load(place)


def test_stale_and_untidy_paths_in_the_state_file(place):
    save(place, "m-1", 1)
    save(place, "dir/m-1", 2)
    save(place, "best", 3)

    for path, value in [
        ("/gone/run/m-1", 1),
        ("gs://another/run/m-1", 1),
        (r"C:\\runs\\m-1", 1),
        (r"C:\new\m-1", 1),
        (r"C:\runs\2024\best", 3),
        ("./gone/m-1", 1),
        ("m-1.index", 1),
        ("dir//m-1", 2),
    ]:
        place.put("checkpoint", f'model_checkpoint_path: "{path}"'.encode())
        assert load(place) == value, path


def test_an_absolute_path_is_followed_unless_the_folder_has_its_own_copy(place):
    save(place, "original/m", 1)
    save(place, "copy/m", 2)
    for folder in "copy", "pointer":
        place.put(f"{folder}/checkpoint", f'model_checkpoint_path: "{place.url}/original//m"'.encode())

    assert (load(place, "/copy"), load(place, "/pointer")) == (2, 1)


def test_a_state_file_does_not_lead_to_another_bucket(server):
    server.create_bucket("other")
    for path in "gs://other/m", "../other/m":
        server.put("bucket", "checkpoint", f'model_checkpoint_path: "{path}"'.encode())
        with pytest.raises(rr.NotFoundError, match="other/m"):
            rr.checkpoint.open("gs://bucket", server.storage_options)

    assert {request.bucket for request in server.requests} == {"bucket"}


def test_the_top_of_a_web_server_is_a_folder_and_never_a_prefix(tmp_path):
    rr.checkpoint.write(tmp_path / "m", {"w": 1})
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        try:
            assert rr.checkpoint.open(f"http://127.0.0.1:{web.server_port}")["w"] == 1
        finally:
            web.shutdown()


def test_an_older_checkpoint_is_never_taken_for_a_missing_latest(place):
    save(place, "m-1", 1)
    save(place, "m-2", 2)
    place.delete("m-2.index")

    with pytest.raises(rr.NotFoundError, match=r"names 'm-2'.*m-2\.index.*data is there"):
        load(place)
    with pytest.raises(rr.NotFoundError, match=r"no checkpoint at .*/m:.*has: 'm-1'"):
        load(place, "/m")


@pytest.mark.parametrize(
    "data",
    [
        'model_checkpoint_path: "é-1"\r\n'.encode("utf-8-sig"),
        'model_checkpoint_path: "é-1"\r\n'.encode("utf-16"),
        rb'model_checkpoint_path: "\303\251-1"',
        "# mine\r\tModel_Checkpoint_Path :'é-1' # latest\rall_model_checkpoint_paths: ['a', 'b']".encode(),
    ],
)
def test_state_files_as_people_save_them(data):
    assert state.parse(data).latest == "é-1"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\nmodel_checkpoint_path: “m”", "line 2.*straight quotes"),
        ('model_checkpoint_path: "m', "line 1"),
        ("model_checkpoint_path: m", "with straight quotes.*Expected string"),
        ('model_chekpoint_path: "m"', 'no field named "model_chekpoint_path"'),
        (" " * (state.MAX_SIZE + 1), "larger than"),
        ("\n" * (state.MAX_LINES + 1), "more lines than"),
        (" " * (state.MAX_LINE_LENGTH + 1), "line longer than"),
        (r'model_checkpoint_path: "a\0"', "NUL"),
    ],
    ids=["curly", "cut", "bare", "misspelt", "huge", "many lines", "long line", "NUL"],
)
def test_a_broken_state_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "checkpoint").write_text(text, "utf-8")

    with pytest.raises(rr.DataLossError, match=f"/checkpoint is not a valid state file.*{cause}"):
        rr.checkpoint.open(tmp_path)


@pytest.mark.parametrize(
    ("name", "data", "what"),
    [
        ("model.ckpt", table.write_table([(b"", b"\x0a\x00")]), "V1 checkpoint"),
        ("renamed.ckpt", table.write_table([(b"", builders.HEADER)]), "under another name"),
        ("model.h5", b"\x89HDF\r\n\x1a\n" + bytes(99), "Keras HDF5"),
        ("model.keras", zipped("config.json", "model.weights.h5"), "Keras"),
        ("model.pt", zipped("model/data.pkl"), "PyTorch"),
        ("old.pth", pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch"),
        ("model.npz", zipped("w.npy"), "NumPy"),
        ("model.safetensors", b'\x08\0\0\0\0\0\0\0{"w":{}}', "safetensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(tmp_path, name, data, what):
    (tmp_path / name).write_bytes(data)

    for path in tmp_path / name, tmp_path:
        with pytest.raises(rr.InvalidArgumentError, match=f"{name} is not .* It is .*{what}"):
            rr.checkpoint.open(path)


def test_a_sharded_v1_checkpoint_is_named_through_its_state_file(tmp_path):
    (tmp_path / "m-00000-of-00001").write_bytes(table.write_table([(b"", b"\x0a\x00")]))
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/old/m-?????-of-00001"')

    with pytest.raises(rr.InvalidArgumentError, match="V1"):
        rr.checkpoint.open(tmp_path)


def test_other_spellings_and_filesystems(tmp_path, monkeypatch):
    rr.checkpoint.write(tmp_path / "run" / "m", {"w": np.arange(3)})
    archive = shutil.make_archive(str(tmp_path / "packed"), "zip", tmp_path, "run")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path / "run")

    for url in (
        ".",
        "m",
        "../run//m",
        "~/run",
        f"FILE://{tmp_path}/run",
        f"zip://run::file://{archive}",
        f"blockfs::file://{tmp_path}/run",
    ):
        assert rr.checkpoint.open(url)["w"].tolist() == [0, 1, 2], url


@pytest.mark.parametrize("url", ["", None, b"m", "a\0b", "nosuch://user:hunter2@host/m"])
def test_what_is_no_location_is_refused(url):
    with pytest.raises(rr.InvalidArgumentError) as caught:
        rr.checkpoint.open(url)
    assert "hunter2" not in str(caught.value)
