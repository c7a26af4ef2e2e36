"""Real TensorFlow as the judge, where it is installed."""

import builders
import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime.checkpoint._format import datatypes

tf = pytest.importorskip("tensorflow", reason="TensorFlow is not installed")

TENSORS = {
    **{
        f"{datatypes.name_of(number)}/{shape}": np.resize(
            np.array([1, 0, 1, 1], "uint8").astype(dtype), shape
        )
        for number, dtype in datatypes.FIXED_WIDTH.items()
        if not datatypes.name_of(number).startswith("q")
        for shape in [(), (0, 2), (2, 3)]
    },
    "strings/é": np.array([[b"", b"a\0"], [b"\xff" * 200, b"b"]], object),
    "strings/scalar": np.array(b"hello", object),
    "strings/none": np.empty(0, object),
}


def restored(prefix, name, dtype):
    (tensor,) = tf.raw_ops.RestoreV2(
        prefix=str(prefix), tensor_names=[name], shape_and_slices=[""], dtypes=[dtype]
    )
    return np.asarray(tensor.numpy(), object if dtype == tf.string else None)


@pytest.mark.parametrize("options", [{}, {"shards": 3}, {"max_shard_bytes": 64}])
def test_tensorflow_reads_what_we_write(tmp_path, options):
    rr.checkpoint.write(tmp_path / "é-1", {"replaced": 1})
    prefix = rr.checkpoint.write(tmp_path / "é-1", TENSORS, **options)
    dtypes = tf.train.load_checkpoint(str(tmp_path)).get_variable_to_dtype_map()

    assert tf.train.latest_checkpoint(str(tmp_path)) == prefix
    assert {name: dtype.name for name, dtype in dtypes.items()} == {
        name: name.partition("/")[0].removesuffix("s") for name in TENSORS
    }
    for name, array in TENSORS.items():
        found = restored(prefix, name, dtypes[name])
        assert (found.shape, found.tolist()) == (array.shape, array.tolist()), name


def test_our_files_are_tensorflows_byte_for_byte(tmp_path):
    """With enough names for the index to need several blocks."""
    tensors = {f"{n * 7919 % 3000:04}/{'x' * 200}": np.full(n % 3, n, "float32") for n in range(3000)}
    tensors |= {"s": TENSORS["strings/é"], "q": np.array([(3,)], tf.qint8.as_numpy_dtype)}
    rr.checkpoint.write(tmp_path / "ours", tensors)
    values = [tf.constant([3], tf.qint8) if name == "q" else array for name, array in tensors.items()]
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "theirs"),
        tensor_names=list(tensors),
        shape_and_slices=[""] * len(tensors),
        tensors=values,
    )

    for suffix in ".index", ".data-00000-of-00001":
        assert (tmp_path / f"ours{suffix}").read_bytes() == (tmp_path / f"theirs{suffix}").read_bytes()


def test_a_checkpoint_manager_restores_an_edited_checkpoint(tmp_path):
    variable = tf.Variable([1.0, 2.0])
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=variable), str(tmp_path), max_to_keep=5)
    first = manager.save()
    edited = dict(rr.checkpoint.open(tmp_path)) | {"w/.ATTRIBUTES/VARIABLE_VALUE": np.float32([3, 4])}
    second = rr.checkpoint.write(tmp_path / "ckpt-2", edited)

    manager = tf.train.CheckpointManager(tf.train.Checkpoint(w=variable), str(tmp_path), max_to_keep=5)
    manager.checkpoint.restore(manager.latest_checkpoint).assert_consumed()
    assert manager.checkpoints == [first, second]
    assert variable.numpy().tolist() == [3, 4]


@pytest.mark.parametrize("order", ["little", "big"])
def test_tensorflow_agrees_about_the_built_files(tmp_path, order):
    bundle, arrays = builders.assorted(order)
    reader = tf.train.load_checkpoint(str(bundle.save(tmp_path / "m")))

    assert {name: reader.get_tensor(name).tolist() for name in arrays} == {
        n: a.tolist() for n, a in arrays.items()
    }
