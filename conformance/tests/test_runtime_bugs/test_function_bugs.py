"""Believable bugs in functions, tracing and op forwarding, each with the clauses that catch it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from tensorproof import StatusError
from tensorproof.optional import FunctionNode


def rewrite_nodes(bug, change):
    @bug.replace("add_function")
    def add_function(context, function):
        context.add_function(replace(function, nodes=[change(node) for node in function.nodes]))


def test_first_result_is_cached(bug):
    results = {}

    @bug.replace("execute")
    def execute(context, op, *rest):
        outputs = context.execute(op, *rest)
        return results.setdefault((context, op), outputs) if op == "f" else outputs

    bug.is_caught_by("FUN-01a", "FUN-03", "FUN-10", "FUN-21", "FUN-22")


def test_clearing_caches_drops_functions(bug):
    bug.replace("clear_caches", lambda context: context.remove_function("f"))
    bug.is_caught_by("FUN-01b")


def test_name_in_use_is_taken_for_the_same_function(bug):
    @bug.replace("add_function")
    def add_function(context, function):
        if not context.has_function(function.name):
            context.add_function(function)

    bug.is_caught_by("FUN-02")


def test_functions_are_global(bug):
    library = {}
    bug.replace("add_function", lambda context, function: library.setdefault(function.name, function))

    @bug.replace("execute")
    def execute(context, op, *rest):
        if op in library:
            context.add_function(library[op])
        return context.execute(op, *rest)

    bug.is_caught_by("FUN-20")


def test_outputs_come_in_the_order_of_their_nodes(bug):
    @bug.replace("add_function")
    def add_function(context, function):
        outputs = sorted(function.outputs, key=lambda source: -getattr(source, "node", -1))
        context.add_function(replace(function, outputs=outputs))

    bug.is_caught_by("FUN-11", "FUN-17", "FUN-18", "FUN-29")


def test_operands_are_swapped(bug):
    rewrite_nodes(bug, lambda node: replace(node, inputs=node.inputs[::-1]) if node.op == "Sub" else node)
    bug.is_caught_by("FUN-15", "FUN-29")


@pytest.mark.parametrize(
    ("op", "clauses"),
    [("AssignAddVariableOp", ["FUN-22", "FUN-28", "FUN-29"]), ("Assert", ["FUN-23", "PAR-12"])],
)
def test_nodes_without_outputs_are_pruned(bug, op, clauses):
    nothing = FunctionNode("Const", attrs={"value": np.zeros(()), "dtype": np.dtype(float)})
    rewrite_nodes(bug, lambda node: nothing if node.op == op else node)
    bug.is_caught_by(*clauses)


def test_devices_of_nodes_are_ignored(bug):
    rewrite_nodes(bug, lambda node: replace(node, device=None))
    bug.is_caught_by("FUN-24", "FUN-25")


def test_spare_arguments_are_ignored(bug):
    bug.rewrite(lambda call: call["op"] == "f" and call.update(inputs=call["inputs"][:1]))
    bug.is_caught_by("FUN-16")


def test_unknown_op_is_skipped(bug):
    rewrite_nodes(bug, lambda node: replace(node, op="Identity") if node.op == "NoSuchOp" else node)
    bug.is_caught_by("FUN-19")


def test_packing_gives_the_first_component(bug):
    bug.replace("pack_handles", lambda context, handles: handles[0])
    bug.is_caught_by("FUN-14", "FUN-25", "CUS-09b")


def test_unknown_rank_is_taken_for_a_scalar(bug):
    @bug.replace("trace.infer")
    def infer(trace, symbol):
        dtype, shape = trace.infer(symbol)
        return dtype, shape or ()

    bug.is_caught_by("FUN-26")


def test_tracing_checks_nothing(bug):
    @bug.replace("trace.add_op")
    def add_op(trace, op, inputs, *rest):
        with suppress(StatusError):
            return trace.add_op(op, inputs, *rest)
        return inputs[:1]

    bug.is_caught_by("FUN-27")


def test_tracing_drops_attributes(bug):
    @bug.replace("trace.add_op")
    def add_op(trace, op, inputs, attrs, device):
        return trace.add_op(op, inputs, {} if op == "MatMul" else attrs, device)

    bug.is_caught_by("FUN-26", "FUN-29")


def test_only_type_attributes_are_forwarded(bug):
    @bug.replace("op.add_attrs")
    def add_attrs(op, source):
        for name, value in source.attrs().items():
            if isinstance(value, np.dtype):
                op.set_attr(name, value)

    bug.is_caught_by("ATT-06", "ATT-09", "CUS-10")


def test_reset_keeps_the_device(bug):
    @bug.replace("op.reset")
    def reset(op, name):
        device = op.device()
        op.reset(name)
        op.set_device(device)

    bug.replace("op.set_device", lambda op, device: op.device() or op.set_device(device))
    bug.is_caught_by("CUS-03")
