"""The clauses that fail each step must leave the subject as they found it."""

import asyncio

import pytest

from tensorproof_suite.filesystem.steps._methods import Step, Steps, intercepting


class Subject:
    def __init__(self):
        self.own = lambda path: path

    def plain(self, path):
        return path

    async def coroutine(self, path):
        return path


def test_only_the_chosen_step_fails():
    subject, steps = Subject(), Steps(Step("coroutine", "a", earlier=1), OSError("injected"))
    with intercepting(subject, ["plain", "coroutine"], steps.take):
        assert (subject.plain(path="a"), asyncio.run(subject.coroutine("a"))) == ("a", "a")
        with pytest.raises(OSError, match="injected"):
            asyncio.run(subject.coroutine("a"))
        assert asyncio.run(subject.coroutine("a")) == "a"


def test_methods_are_put_back_after_an_error():
    subject, steps = Subject(), Steps(Step("own", "a"), OSError("injected"))
    before = dict(vars(subject))
    with pytest.raises(OSError, match="injected"), intercepting(subject, ["own", "plain", "no"], steps.take):
        subject.own("a")
    assert vars(subject) == before


def test_error_that_names_the_steps_as_its_cause_is_the_steps():
    steps, wrapped = Steps(Step("plain", "a"), error := PermissionError()), RuntimeError()
    assert not steps.caused(wrapped)
    wrapped.__cause__ = error
    assert steps.caused(wrapped)
    assert steps.caused(ExceptionGroup("several", [ValueError(), error]))
