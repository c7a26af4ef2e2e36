"""Traced functions of variables on workers, and variables that were meant for one."""

import pytest

import reference_runtime as rr


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_a_function_follows_a_shape_that_another_client_changed(cluster, join, asynchronous):
    ours, theirs = join(asynchronous=asynchronous), join()
    w = ours.variable([1, 2], "w", cluster.device(0))
    last = ours.function(lambda: (len(w), w[-1]))
    for values in [1, 2], [1, 2, 3], [4]:
        ours.sync()
        theirs.variable_handle("w", "int64", None, cluster.device(0)).assign(values, validate_shape=False)
        length, element = last()
        assert (length, int(element)) == (len(values), values[-1])


def test_a_workers_device_is_not_taken_for_a_name(cluster, ctx):
    with pytest.raises(rr.InvalidArgumentError, match="write device="):
        ctx.variable(1.0, cluster.device(0))
