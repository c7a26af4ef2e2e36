"""Every op, on seeded random calls made from its own definition, most of them wrong in some way."""

import contextlib
import random
import warnings

import numpy as np
import pytest

import reference_runtime as rr
from reference_runtime._core import dtypes
from reference_runtime._ops import attributes
from reference_runtime._ops.binding import Binding
from reference_runtime._ops.definition import OPS
from reference_runtime._ops.shapes import scalar, single
from tensorproof._differential.generator import Generator
from tensorproof._differential.program import Variable

WANTED_SUCCESSES = 40
MAX_CALLS = 6000
SHAPES = [(), (), (1,), (2,), (0,), (2, 2), (2, 1), (3, 2), (0, 2), (2, 0), (2, 2, 2), (1, 2, 3)]
FLOATS = [0.0, -0.0, 1.0, -1.5, 2.5, 0.1, 300.0, -6e4, 1e30, np.inf, -np.inf, np.nan]
CPU = "/job:localhost/replica:0/task:0/device:CPU:0"
ACCELERATOR = "/job:localhost/replica:0/task:0/device:SIMULATED:0"
# With these, an op that communicates needs no partner.
ALONE = {
    **{name: [1] for name in ("group_size", "group_key", "instance_key", "send_device_incarnation")},
    **{name: [CPU] for name in ("send_device", "recv_device", "tensor_name")},
    "merge_op": ["Add", "Mul", "Min", "Max"],
    "final_op": ["Id", "Div"],
}
NEVER_ALONE = {"Recv", "CollectiveBcastRecv", "_SnapshotValues", "_SaveShard", "_LoadValues", "_AssignValues"}
CALL_FUNCTIONS = {"If", "While"}
# Chance alone seldom makes a valid call of these.
FROM_RECIPES = {
    *("Conv2D", "Conv2DBackpropInput", "Conv2DBackpropFilter", "DepthwiseConv2dNative", "FusedBatchNormV3"),
    *("MaxPool", "MaxPoolGrad", "AvgPool", "Pad", "PadV2", "SplitV", "StridedSlice", "ResourceApplyAdam"),
    *("ScatterNd", "TensorScatterUpdate", "BiasAdd", "StatelessRandomNormal", "StatelessRandomUniform"),
    *("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"),
}


def random_attr(rng, attr):
    if attr.allowed:
        return rng.choice(sorted(attr.allowed - {dtypes.RESOURCE}, key=str))
    if attr.options:
        return rng.choice(attr.options)
    if attr.min_length is not None:
        return rng.randint(attr.min_length, 3)
    if attr is attributes.SHAPE:
        return rng.choice(SHAPES)
    if attr is attributes.INTEGERS:
        return [rng.randint(-2, 2) for _ in range(rng.randint(0, 2))]
    if type(attr.default) is int:
        return rng.choice([attr.default, rng.randint(-2, 2)])
    return rng.random() < 0.5 if type(attr.default) is bool else attr.default


def random_array(rng, dtype, shape, small):
    signed = dtype not in dtypes.UNSIGNED  # wrapped, -1 would be a size of gigabytes
    if dtype == dtypes.BOOL or small:
        pool = [0, 1] if dtype == dtypes.BOOL else [0, 0, 1, 1, 2, 2, 3, 4, *[-1, -2] * signed]
    elif dtype in dtypes.INTEGERS:
        pool = [0, 1, 2, 7, np.iinfo(dtype).max, *[-1, -7, np.iinfo(dtype).min] * signed]
    else:
        pool = FLOATS + [3 - 4j, 1e-5j] * (dtype in dtypes.COMPLEX)
    values = [rng.choice(pool) for _ in range(int(np.prod(shape)))]
    with np.errstate(all="ignore"):
        return np.array(values, dtype).reshape(shape)


def random_call(rng, op):
    """Attributes, and for each argument a list of arrays. A resource argument gets its variable's value."""
    attrs = {name: random_attr(rng, attr) for name, attr in op.attrs.items()}
    attrs |= {name: rng.choice(values) for name, values in ALONE.items() if name in attrs}
    usual = rng.choice(SHAPES)
    if op.name == "Const":
        attrs["value"] = random_array(rng, attrs["dtype"], usual, small=False)
    inputs = []
    for arg in op.inputs:
        dtype = attrs[arg.type] if isinstance(arg.type, str) else arg.type
        if dtype == dtypes.RESOURCE:
            dtype = attrs.get("dtype") or attrs.get("T") or dtypes.FLOAT32
        if arg.mixed:
            attrs[arg.type] = [dtype]
        likely = [usual, usual, (), rng.choice(SHAPES)]
        if arg.read:
            likely = [(), (), (), (1,)] if arg.read in (scalar, single) else [(len(usual),), (1,), (2,), ()]
        small = bool(arg.read) or arg.name in ("indices", "segment_ids")
        count = attrs[arg.count] if arg.count else 1
        inputs.append([random_array(rng, dtype, rng.choice(likely), small) for _ in range(count)])
    return attrs, inputs


def changed_recipe(rng, op):
    """A valid call from `diff`, perhaps with one attribute changed, or one input's shape."""
    step = Generator(0, [op.name], mistakes=False).program(rng.getrandbits(32)).steps[0]
    values = [each.value if isinstance(each, Variable) else each for each in step.inputs]
    if None in values:
        return changed_recipe(rng, op)
    attrs, inputs = dict(step.attrs), [[each.array()] for each in values]
    name, at = rng.choice(list(op.attrs)), rng.randrange(len(inputs))
    if isinstance(attrs.get(name), list):
        attrs[name] = [rng.choice([each, each, 0, 9]) for each in attrs[name]]
    elif op.attrs[name].options or type(op.attrs[name].default) is int:
        attrs[name] = random_attr(rng, op.attrs[name])
    elif rng.random() < 0.7:
        shape = rng.choice(
            [rng.choice(SHAPES), [rng.choice([size, size, 0, 1]) for size in values[at].shape]]
        )
        inputs[at] = [random_array(rng, inputs[at][0].dtype, shape, small=True)]
    return attrs, inputs


def upload(ctx, op, inputs, device=None):
    tensors = []
    for arg, arrays in zip(op.inputs, inputs, strict=True):
        if arg.type is dtypes.RESOURCE:
            group = [ctx.variable(x, device=device).handle for x in arrays]
        else:
            group = [ctx.tensor(x, device) for x in arrays]
        tensors.append(group if arg.is_list else group[0])
    return tensors


def inferred(op, attrs, inputs):
    """The dtype and shape of each output, with no context and no data but axes and sizes."""
    binding = Binding(op)
    for name, value in attrs.items():
        binding.set_attr(name, value)
    known = []
    for arg, arrays in zip(op.inputs, inputs, strict=True):
        for array in arrays:
            binding.add_input(dtypes.RESOURCE if arg.type is dtypes.RESOURCE else array.dtype)
            known.append(arg.read(array) if arg.read else () if arg.type is dtypes.RESOURCE else array.shape)
    node = binding.finish()
    with np.errstate(all="ignore"):
        return list(zip(node.output_dtypes, node.output_shapes(known), strict=True))


@pytest.fixture
def ctx():
    with rr.Context(gpus=0, simulated_accelerators=1) as context:
        yield context


@pytest.mark.parametrize("name", sorted(OPS.keys() - NEVER_ALONE - CALL_FUNCTIONS))
def test_kernel_agrees_with_its_definition_and_on_an_accelerator_and_fails_only_with_a_status(ctx, name):
    op, rng, successes = OPS[name], random.Random(name), 0
    for _ in range(MAX_CALLS):
        attrs, inputs = (changed_recipe if name in FROM_RECIPES else random_call)(rng, op)
        tensors = upload(ctx, op, inputs)
        outputs = None
        with (
            warnings.catch_warnings(action="error"),
            np.errstate(all="raise"),
            contextlib.suppress(rr.InvalidArgumentError, rr.NotFoundError),
        ):
            outputs = ctx.execute(name, tensors, attrs)
        if outputs is None:
            continue
        for output, (dtype, shape) in zip(outputs, inferred(op, attrs, inputs), strict=True):
            assert type(output._value) is np.ndarray
            assert output._value.dtype == output.dtype == dtype, (attrs, inputs)
            assert output._value.shape == output.shape, (attrs, inputs)
            assert shape in (None, output.shape), (attrs, inputs)
        for tensor, arrays in zip(tensors, inputs, strict=True):
            if isinstance(tensor, rr.Tensor) and tensor.dtype != dtypes.RESOURCE:
                assert tensor.numpy().tobytes() == arrays[0].tobytes(), "the kernel wrote to an input"
        if successes % 4 == 0:
            elsewhere = ctx.execute(name, upload(ctx, op, inputs, ACCELERATOR), attrs, ACCELERATOR)
            for output, other in zip(outputs, elsewhere, strict=True):
                assert (other.device, other.dtype, other.shape) == (ACCELERATOR, output.dtype, output.shape)
                if output.dtype != dtypes.RESOURCE:
                    assert other.numpy().tobytes() == output.numpy().tobytes(), (attrs, inputs)
        successes += 1
        if successes == WANTED_SUCCESSES:
            break
    assert successes == WANTED_SUCCESSES
