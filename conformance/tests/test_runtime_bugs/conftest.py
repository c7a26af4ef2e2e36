"""The reference with one bug put in, and the clauses run against it in this process."""

import inspect
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from unittest.mock import patch

import pytest

from tensorproof import StatusError, load_backend
from tensorproof.catalogue import load_catalogue
from tensorproof.checks import Mismatch
from tensorproof.clauses import clause_of
from tensorproof_suite.runtime._support import cluster, remote, threads
from tensorproof_suite.runtime._support.pool import WorkerPool
from tensorproof_suite.runtime._support.runtime import Runtime

KINDS = {
    "new_executor": "executor",
    "thread_executor": "executor",
    "new_cancellation_manager": "manager",
    "new_trace": "trace",
    "new_op": "op",
}


class Forwarder:
    def __init__(self, real, kind, overrides):
        self.real, self.kind, self.overrides = real, kind, overrides

    def __getattr__(self, name):
        method = getattr(self.real, name)
        if not callable(method):
            return method
        if override := self.overrides.get(f"{self.kind}.{name}"):
            method = partial(override, self.real)

        def call(*arguments):
            result = method(*(each.real if isinstance(each, Forwarder) else each for each in arguments))
            return Forwarder(result, KINDS[name], self.overrides) if name in KINDS else result

        return call


class Bug:
    name = "buggy"

    def __init__(self):
        self.overrides, self.options = {}, {}
        self.workers = None
        self.patience = threads.PATIENCE_SECONDS
        """Shorten it for a bug that shows as a wait without end."""

    def replace(self, method, override=None):
        """`override` gets the real object and the arguments of `method`, such as "executor.wait"."""
        if override is None:
            return partial(self.replace, method)
        self.overrides[method if "." in method else f"context.{method}"] = override
        return override

    def rewrite(self, change):
        """`change` gets each call of execute as a dict, and alters it."""

        @self.replace("execute")
        def execute(context, op, inputs, attrs, device, room):
            call = {"op": op, "inputs": inputs, "attrs": attrs, "device": device, "room": room}
            change(call)
            return context.execute(*call.values())

    def context(self, options):
        real = load_reference().context(replace(options, **self.options))
        return Forwarder(real, "context", self.overrides)

    def start_workers(self, count):
        self.workers = load_reference().start_workers(count)
        return Forwarder(self.workers, "workers", self.overrides)

    def is_caught_by(self, *clause_ids):
        """Each clause has a case that fails, and that passes through the same wrapper without the bug."""
        for clause_id in clause_ids:
            failing = self.first_failure(clause_id)
            assert failing, f"{clause_id} missed the bug"
            Bug().run(*failing)

    def first_failure(self, clause_id):
        # On a busy machine, a call that wrongly does not wait may need longer to show it.
        for seconds in (0.05, 1, 10):
            with patch.object(threads, "GLANCE_SECONDS", seconds):
                if failing := next((case for case in cases_of(clause_id) if self.fails(*case)), None):
                    return failing
        return None

    def fails(self, test, mode, arguments):
        try:
            with (
                patch.object(threads, "PATIENCE_SECONDS", self.patience),
                patch.object(remote, "SOON_SECONDS", 0.1),
                patch.object(cluster, "DEADLINES", cluster.DEADLINES[:1]),
            ):
                self.run(test, mode, arguments)
        except (Mismatch, StatusError):
            return True
        return False

    def run(self, test, mode, arguments):
        with closing(WorkerPool(self)) as pool, closing(Runtime.in_mode(self, mode)) as runtime:
            fixtures = {"worker_pool": pool} if "worker_pool" in inspect.signature(test).parameters else {}
            test(runtime, **fixtures, **arguments)


@cache
def load_reference():
    return load_backend("reference")


catalogue = cache(load_catalogue)


def cases_of(clause_id):
    listing = catalogue()[clause_id]
    for test in vars(import_module(listing.module)).values():
        if clause_of(test) == listing.clause:
            names, rows = next(mark.args for mark in test.pytestmark if mark.name == "parametrize")
            for mode, *values in rows:
                yield test, mode, dict(zip(names[1:], values, strict=True))


@pytest.fixture
def bug():
    return Bug()
