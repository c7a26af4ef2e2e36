import numpy as np
import pytest

import reference_runtime as rr


def test_an_op_can_be_rebuilt_from_what_another_shows(ctx):
    first = ctx.new_op("ConcatV2")
    first.set_device("CPU:1")
    first.add_input_list([ctx.tensor([1]), ctx.tensor([2])])
    first.add_input(ctx.tensor(0))
    second = ctx.new_op(first.name)
    second.set_device(first.device)
    for name, value in first.attrs.items():
        second.set_attr(name, value)
    for tensor in first.inputs:
        second.add_input(tensor)
    (joined,) = second.execute()
    assert (joined.numpy().tolist(), joined.device) == ([1, 2], ctx.devices()[1])


def test_running_drops_the_inputs_and_keeps_the_attributes(ctx):
    op = ctx.new_op("Cast")
    op.set_attr("DstT", "int8")
    for value in 1.5, 2.5:
        op.add_input(ctx.tensor(value))
        assert int(op.execute()[0]) == int(value)
        assert op.inputs == ()
    assert op.attrs == {"DstT": np.int8, "SrcT": np.float64}


def test_a_refused_step_leaves_the_op_as_it_was(ctx):
    op, x = ctx.new_op("Neg"), ctx.tensor(1)
    steps = [
        lambda: op.add_input(1),
        lambda: op.add_input_list([x]),
        lambda: op.add_input_list(x),
        lambda: op.set_attr("T", 5),
        lambda: op.set_device("nowhere"),
    ]
    for refused in steps:
        with pytest.raises(rr.InvalidArgumentError, match=r"^Neg: "):
            refused()
    with pytest.raises(rr.NotFoundError):
        op.reset("Nothing")
    op.add_input(x)
    assert int(op.execute()[0]) == -1


def test_list_members_given_flat_get_a_hint(ctx):
    with pytest.raises(rr.InvalidArgumentError, match=r"give the inputs \(\[inputs...\]\)"):
        ctx.execute("AddN", [ctx.tensor(1), ctx.tensor(2)])
