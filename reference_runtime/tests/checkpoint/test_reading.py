import pickle
from concurrent.futures import ThreadPoolExecutor

import builders
import msgspec
import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime.checkpoint._format import slices
from reference_runtime.checkpoint._reading.data import Source, read_source
from reference_runtime.checkpoint._stores import remote
from tensorproof.gcs import CutBody, FlipBit, Stall, Status
from test_support.processes import run_python

TENSORS = {name: np.full(1000, place, "float32") for place, name in enumerate("abcd")}


def plain(tensors):
    return {name: (array.dtype, array.shape, array.tolist()) for name, array in tensors.items()}


def reads(server):
    return [
        (request.object, request.bytes_sent) for request in server.requests if request.operation == "read"
    ]


@pytest.fixture
def stored(server):
    rr.checkpoint.write("gs://bucket/m", TENSORS, server.storage_options)
    server.requests.clear()
    with rr.checkpoint.open("gs://bucket/m", server.storage_options) as ckpt:
        yield ckpt


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize("compressed", [False, True])
def test_either_byte_order_and_compression(tmp_path, order, compressed):
    bundle, arrays = builders.assorted(order)
    index = builders.index_around([builders.snappy(bundle.block())], 1) if compressed else None

    assert plain(rr.checkpoint.open(bundle.save(tmp_path / "m", index))) == plain(arrays)


def test_partitioned_strings_are_put_together(tmp_path):
    strings = np.array([b"a", b"bc", b""], object)
    builders.Bundle().add_sliced(b"s\xff", strings, [((1, 2),), ((0, 1),)]).save(tmp_path / "m")

    assert plain(rr.checkpoint.open(tmp_path)) == plain({"s\udcff": strings})


def test_slice_keys_are_tensorflows():
    key = slices.key_prefix(b"embedding", 2) + slices.key_suffix(((4, 3), (0, 4)))

    assert key == b"\0embedding" + bytes.fromhex("0001 0102 84 83 80 84")
    assert slices.key_suffix(((63, 64), (8191, 8192), (0, -1))).hex() == "bfc040dfffe02000807f"


def test_a_variant_is_listed_and_verified_but_not_read(tmp_path):
    ckpt = rr.checkpoint.open(builders.Bundle().add_variants(b"it", [b"x", b"y"]).save(tmp_path / "m"))

    assert (list(ckpt), ckpt.dtype_name("it"), ckpt.shape("it"), ckpt.verify()) == (
        ["it"],
        "variant",
        (2,),
        {},
    )
    with pytest.raises(rr.UnimplementedError, match=r"'it'.*variant"):
        ckpt["it"]


def test_it_is_a_mapping_sorted_by_bytes(tmp_path):
    ckpt = rr.checkpoint.open(rr.checkpoint.write(tmp_path / "m", {"é": 1, "b/kernel": 2, "Z": 3}))

    assert list(ckpt) == ["Z", "b/kernel", "é"]
    assert [int(value) for value in ckpt.values()] == [3, 2, 1]
    assert ("Z" in ckpt, "z" in ckpt, ckpt.get("z", 7), ckpt.get("Z")) == (True, False, 7, 3)
    with pytest.raises(KeyError, match=r"^no tensor 'kernel'.*Did you mean 'b/kernel'") as caught:
        ckpt["kernel"]
    assert isinstance(caught.value, rr.NotFoundError)


def test_arrays_belong_to_the_caller_and_outlive_the_checkpoint(tmp_path):
    with rr.checkpoint.open(rr.checkpoint.write(tmp_path / "m", TENSORS)) as ckpt:
        ckpt["b"][:] = 9
        kept = ckpt["b"]

    assert set(kept) == {1}
    with pytest.raises(rr.FailedPreconditionError, match="closed"):
        ckpt["b"]


def test_threads_share_a_checkpoint(place):
    rr.checkpoint.write(f"{place.url}/m", TENSORS, place.options, shards=2)
    with rr.checkpoint.open(place.url, place.options) as ckpt, ThreadPoolExecutor(4) as pool:
        arrays = list(pool.map(ckpt.__getitem__, "abcd" * 5, timeout=60))

    assert [set(array) for array in arrays] == [{0}, {1}, {2}, {3}] * 5


def test_listing_reads_only_the_index(server, stored):
    assert [(stored.shape(name), stored.dtype(name)) for name in stored] == [((1000,), "float32")] * 4
    assert {request.object for request in server.requests} == {"m.index"}


def test_one_tensor_costs_only_its_own_bytes(server, stored):
    server.requests.clear()

    assert set(stored["b"]) == {1}
    assert set(stored["c"]) == {2}
    assert reads(server) == [("m.data-00000-of-00001", 4000)] * 2


def test_neighbours_share_a_request_but_gaps_are_not_fetched(server, stored):
    server.requests.clear()

    assert [(name, set(array)) for name, array in stored.read_many([*"dab"])] == [
        ("d", {3}),
        ("a", {0}),
        ("b", {1}),
    ]
    assert sorted(size for _, size in reads(server)) == [4000, 8000]


def test_a_large_tensor_is_read_and_verified_in_pieces(place, monkeypatch):
    monkeypatch.setattr(remote, "_REQUEST_SIZE", 2**20)
    large, steps = np.arange(2**20 + 5, dtype="int32"), []
    ckpt = rr.checkpoint.open(
        rr.checkpoint.write(f"{place.url}/m", {"a": 1, "w": large}, place.options), place.options
    )

    assert np.array_equal(ckpt["w"], large)
    assert ckpt.verify(["w"], steps.append) == {}
    assert sum(steps) == large.nbytes
    data = place.files()["m.data-00000-of-00001"]
    place.put("m.data-00000-of-00001", data[:-1] + b"\1")
    assert list(rr.checkpoint.open(place.url, place.options).verify()) == ["w"]


@pytest.mark.parametrize("fault", [Status(503), CutBody(), FlipBit()], ids=lambda f: type(f).__name__)
def test_a_passing_fault_is_retried(server, stored, fault):
    with server.inject(fault, operation="read", times=1) as rule:
        assert set(stored["b"]) == {1}
    assert rule.hits == 1


@pytest.mark.parametrize(
    ("fault", "error"), [(Status(403), rr.PermissionDeniedError), (FlipBit(), rr.DataLossError)]
)
def test_a_lasting_fault_names_the_tensor_and_the_url(server, stored, fault, error):
    with server.inject(fault, operation="read"), pytest.raises(error, match=r"'b' in gs://bucket/m\.data"):
        stored["b"]


def test_a_silent_server_is_a_deadline_exceeded(server):
    with server.inject(Stall()), pytest.raises(rr.DeadlineExceededError, match="gs://bucket/m"):
        rr.checkpoint.open("gs://bucket/m", server.storage_options, timeout=0.2)


def test_a_checkpoint_replaced_while_open_is_not_called_damaged(place):
    rr.checkpoint.write(f"{place.url}/m", {"w": 1}, place.options)
    ckpt = rr.checkpoint.open(place.url, place.options)
    rr.checkpoint.write(f"{place.url}/m", {"w": 2}, place.options)

    with pytest.raises(rr.AbortedError, match="replaced"):
        ckpt["w"]


def test_a_tensor_is_read_from_plain_data_alone(tmp_path):
    bundle, arrays = builders.assorted("big")
    source = rr.checkpoint.open(bundle.save(tmp_path / "m"))._source(["grid"])
    (tmp_path / "m.index").unlink()
    sent = msgspec.msgpack.decode(msgspec.msgpack.encode(source), type=Source)

    assert sent == pickle.loads(pickle.dumps(source))
    assert [array.tolist() for array in read_source(sent, ["grid"])] == [arrays["grid"].tolist()]


def test_local_use_imports_neither_fsspec_nor_blockfs(tmp_path):
    program = f"""if True:
        import sys, reference_runtime as rr
        assert rr.checkpoint.open(rr.checkpoint.write({str(tmp_path / "m")!r}, dict(w=3)))["w"] == 3
        print(sorted({{"fsspec", "blockfs"}} & sys.modules.keys()))"""

    result = run_python("-c", program, cwd=tmp_path)

    assert result.stdout == "[]\n", result.stderr
