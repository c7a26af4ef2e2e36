import errno
import os
import weakref

import msgspec
import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime.checkpoint._format import datatypes, state
from reference_runtime.checkpoint._writing import staging
from reference_runtime.checkpoint._writing.shard_files import PendingCheckpoint, Shard, write_shards


def round_trip(tmp_path, value):
    return rr.checkpoint.open(rr.checkpoint.write(tmp_path / "m", {"w": value}))["w"]


def test_every_dtype_and_shape_comes_back(place):
    tensors = {
        f"{dtype}/{shape}": np.resize(np.array([1, 0, 1], "uint8").astype(dtype), shape)
        for dtype in datatypes.FIXED_WIDTH.values()
        for shape in [(), (0, 2), (2, 3)]
    }
    prefix = rr.checkpoint.write(f"{place.url}/new/folder/m", tensors, place.options)

    found = {n: (a.dtype, a.shape, a.tobytes()) for n, a in rr.checkpoint.open(prefix, place.options).items()}
    assert found == {name: (array.dtype, array.shape, array.tobytes()) for name, array in tensors.items()}
    assert list(place.files()) == [
        f"new/folder/{n}" for n in ("checkpoint", "m.data-00000-of-00001", "m.index")
    ]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.arange(6).reshape(2, 3).T, [[0, 3], [1, 4], [2, 5]]),
        (np.arange(6)[::-2], [5, 3, 1]),
        (np.array([1 + 2j], ">c8"), [1 + 2j]),
        (np.broadcast_to(7, 2), [7, 7]),
        (b"ends in NUL\0", b"ends in NUL\0"),
        (["é", b"\xff\0"], ["é".encode(), b"\xff\0"]),
        (np.array([["a"], ["bc"]]), [[b"a"], [b"bc"]]),
        (np.array(["a"], np.dtypes.StringDType()), [b"a"]),
        (np.empty((0, 2), object), []),
    ],
)
def test_values_as_people_have_them(tmp_path, value, expected):
    assert round_trip(tmp_path, value).tolist() == expected


def test_a_string_has_tensorflows_bytes(tmp_path):
    round_trip(tmp_path, "hello")

    assert (tmp_path / "m.data-00000-of-00001").read_bytes().hex() == "05d9c69c4368656c6c6f"


@pytest.mark.parametrize(
    ("options", "sizes"), [({"shards": 3}, [50, 20, 10]), ({"max_shard_bytes": 25}, [50, 20, 10])]
)
def test_sharding_and_replacing_with_another_count(place, options, sizes):
    tensors = {
        name: np.full(size, size, "uint8") for name, size in zip("abcd", [50, 10, 10, 10], strict=True)
    }
    rr.checkpoint.write(f"{place.url}/m", {"old": 1}, place.options, shards=2)
    rr.checkpoint.write(f"{place.url}/m", tensors, place.options, **options)

    files = place.files()
    assert [len(files.pop(f"m.data-0000{n}-of-00003")) for n in range(3)] == sizes
    assert list(files) == ["checkpoint", "m.index"]
    assert [a.tolist() for a in rr.checkpoint.open(place.url, place.options).values()] == [
        a.tolist() for a in tensors.values()
    ]


@pytest.mark.parametrize("options", [{}, {"shards": 2}, {"max_shard_bytes": 1}])
def test_one_tensor_is_held_at_a_time(tmp_path, options):
    made = []

    def make():
        assert all(reference() is None for reference in made)
        made.append(weakref.ref(array := np.ones(4)))
        return array

    rr.checkpoint.write(tmp_path / "m", ((name, make()) for name in "cab"), **options)

    assert list(rr.checkpoint.open(tmp_path)) == ["a", "b", "c"]


def test_a_checkpoint_can_be_rewritten_from_itself_without_hard_links(tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "no links here")

    monkeypatch.setattr(os, "link", refuse)
    prefix = rr.checkpoint.write(tmp_path / "m", {"a": 1, "b": 2})
    rr.checkpoint.write(prefix, rr.checkpoint.open(prefix), shards=2)

    assert dict(rr.checkpoint.open(prefix)) == {"a": 1, "b": 2}


def test_the_state_file_keeps_its_history_and_times(tmp_path):
    before = state.State("b", ["/old/a", "b"], [1.5, 2.5], 0.5)
    (tmp_path / "checkpoint").write_bytes(state.render(before))
    for name in "a", 'é"\\\n':
        rr.checkpoint.write(tmp_path / name, {})

    after = state.parse((tmp_path / "checkpoint").read_bytes())
    assert (after.history, after.times[0], len(after.times), after.preserved) == (
        ["b", "a", name],
        2.5,
        3,
        0.5,
    )
    assert rr.checkpoint.open(tmp_path).prefix == str(tmp_path / name)


@pytest.mark.parametrize(
    ("suffix", "tensors", "options", "cause"),
    [
        ("m", [("a", 1), ("a", 2)], {}, "'a' is given twice"),
        ("m", {"a": 1, "": 1}, {}, "no name"),
        ("m", {3: 1}, {}, "no name"),
        ("m", {"\ud800": 1}, {}, "UTF-8"),
        ("m", {"a": 1, "b": None}, {"shards": 2}, "'b'.*None"),
        ("m", {"b": [1, "x"]}, {}, "'b'.*found 1"),
        ("m", {"b": [[1], []]}, {}, "'b'.*array"),
        ("m", {"b": np.zeros(1, "M8[s]")}, {}, "'b'.*datetime64"),
        ("m", np.ones(3), {}, "pair"),
        ("m", {}, {"shards": 0}, "shards"),
        ("m", {}, {"shards": 2, "max_shard_bytes": 9}, "not both"),
        ("", {}, {}, "is a folder"),
        ("m.index", {}, {}, "part of a checkpoint"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(tmp_path, suffix, tensors, options, cause):
    rr.checkpoint.write(tmp_path / "m", {"w": 1})
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    with pytest.raises(rr.InvalidArgumentError, match=cause):
        rr.checkpoint.write(tmp_path / suffix, tensors, **options)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_callers_own_error_passes_and_leaves_nothing(place):
    def tensors():
        yield from {"a": 1, "b": 2}.items()
        raise FileNotFoundError("mine")

    with pytest.raises(FileNotFoundError, match="mine"):
        rr.checkpoint.write(f"{place.url}/m", tensors(), place.options, max_shard_bytes=1)
    assert place.files() == {}


def test_another_file_named_checkpoint_is_not_overwritten(place):
    place.put("checkpoint", b"precious")

    with pytest.raises(rr.DataLossError, match="state file"):
        rr.checkpoint.write(f"{place.url}/m", {}, place.options)
    rr.checkpoint.write(f"{place.url}/m", {}, place.options, update_state=False)
    assert place.files()["checkpoint"] == b"precious"


def write_shard(pending, number, tensors, options=None):
    return write_shards(pending, [number], tensors, options)[0]


def test_workers_write_shards_and_a_coordinator_publishes(place):
    def sent(value, kind):
        return msgspec.json.decode(msgspec.json.encode(value), type=kind)

    failed = staging.begin(f"{place.url}/m", 2, place.options)
    pending = staging.begin(f"{place.url}/m", 2, place.options)
    shards = [
        sent(write_shard(sent(pending, PendingCheckpoint), n, {f"w{n}": n}, place.options), Shard)
        for n in (1, 0)
    ]
    with pytest.raises(rr.NotFoundError):
        rr.checkpoint.open(place.url, place.options)
    staging.publish(pending, shards, place.options)
    write_shard(failed, 0, {"w0": 99}, place.options)  # A late worker.

    assert dict(rr.checkpoint.open(place.url, place.options)) == {"w0": 0, "w1": 1}
    staging.abandon(failed, place.options)
    assert len(place.files()) == 4


def test_publishing_refuses_shards_that_make_no_whole(tmp_path):
    pending = staging.begin(tmp_path / "m", 2)
    first, same_name = (write_shard(pending, number, {"w": 1}) for number in (0, 1))
    of_another = write_shard(staging.begin(tmp_path / "m", 2), 1, {"v": 1})
    for shards in [first], [first, first], [first, of_another], [first, same_name]:
        with pytest.raises(rr.InvalidArgumentError):
            staging.publish(pending, shards)
    with pytest.raises(rr.FailedPreconditionError, match="same storage"):
        staging.publish(pending, [first, Shard(pending.stage, 1, size=3)])

    assert not list(tmp_path.glob("*.index"))
