"""A pytest plugin that fails a runtime case whose ops are not those that it declares.

`--ops` goes by the declarations. Use this on the reference runtime, where every case runs to its end.
"""

import re
from functools import cache

import pytest

from tensorproof._protocols.clauses import area_of, clause_of, ops_by_case
from tensorproof.checks import expect
from tensorproof_suite.runtime._support.context import Context
from tensorproof_suite.runtime._support.optional.builder import Builder
from tensorproof_suite.runtime._support.optional.functions import Body, Trace

# What cases use to get a tensor, an error, a variable or a wait. By the area in which they are tested.
SCAFFOLDING = {
    "OPS": {"AddV2", "Const", "FloorDiv", "Identity", "MatMul", "Neg"},
    "VAR": {"AssignAddVariableOp", "AssignVariableOp", "ReadVariableOp", "VarHandleOp"},
    "SND": {"Recv", "Send"},
}
# Each way to run an op, and the place of the op's name among the arguments.
CALLS = [(Context, "execute", 1), (Body, "node", 1), (Trace, "op", 1), (Builder, "__init__", 2)]

declarations = cache(ops_by_case)


def scaffolding(clause):
    """An op that the clause names is under test, wherever the clause is."""
    ops = {op for area, ops in SCAFFOLDING.items() if area != area_of(clause.id) for op in ops}
    return ops - set(re.findall(r"\w+", clause.text))


def noting(method, place, names):
    def noted(*arguments, **keywords):
        names.add(arguments[place])
        return method(*arguments, **keywords)

    return noted


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    clause, names = clause_of(pyfuncitem.function), set()
    if clause is None:
        return (yield)
    case = f"{clause.id}/{pyfuncitem.name.removeprefix('test_')}"
    declared = declarations(pyfuncitem.function).get(case, set())
    with pytest.MonkeyPatch.context() as patch:
        for owner, method, place in CALLS:
            patch.setattr(owner, method, noting(getattr(owner, method), place, names))
        result = yield
    # The names of functions start in lower case.
    ran = {name for name in names if name[:1].isupper()} - {"NoSuchOp"}
    holds = ran - scaffolding(clause) <= declared <= ran
    expect(
        holds, expected=f"the ops of `@runs` and `op`, {sorted(declared)}", got=sorted(ran), call="the case"
    )
    return result
