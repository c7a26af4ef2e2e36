"""What a backend tells of a tensor's layout."""

from tensorproof.checks import expect_equal
from tensorproof_suite.runtime._support.cases import Clause, each_shape
from tensorproof_suite.runtime._support.data import sample

DBG_01 = Clause(
    "DBG-01", "On a CPU, a tensor's on-device shape is its shape, however the array was laid out."
)


@DBG_01
@each_shape
def test_on_device_shape(runtime, shape):
    expect_equal(runtime.optional("on_device_shape", runtime.upload(sample(shape))), shape)


@DBG_01
def test_on_device_shape_of_column_major_array(runtime):
    expect_equal(runtime.optional("on_device_shape", runtime.upload(sample((2, 3)).T)), (3, 2))
