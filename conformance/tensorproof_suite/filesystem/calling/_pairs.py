"""Comparing one way to make a call with its plainest form. Each form takes `fs` and `local`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tensorproof import Unsupported
from tensorproof.checks import Mismatch, expect_equal, show_error
from tensorproof_suite.filesystem._support.client import Client
from tensorproof_suite.filesystem._support.data import TREE
from tensorproof_suite.filesystem._support.folder import Folder, LocalFolder, expect_tree

Form = Callable[[Client, LocalFolder], Any]

FILES = {**TREE, "d/e/h": b"in e"}


def _comparable(answer: Any) -> Any:
    """Without what two sound answers may differ in: the order of names, and the fields that a store adds."""
    if isinstance(answer, Iterator):
        return sorted((path, sorted(directories), sorted(files)) for path, directories, files in answer)
    if isinstance(answer, dict) and "type" in answer:
        return answer["name"], answer["type"]
    if isinstance(answer, list) and all(isinstance(each, str | dict) for each in answer):
        return sorted(map(_comparable, answer))
    return answer


@contextmanager
def _plain_form() -> Iterator[None]:
    try:
        yield
    except Unsupported:
        raise
    except Exception as error:  # That is for other clauses to report.
        raise Unsupported("the call does not work even in its plainest form") from error


@contextmanager
def _other_form() -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise Mismatch(expected="what the plain form does", got=show_error(error)) from error


def expect_same_answer(fs: Client, folder: Folder, local: LocalFolder, plain: Form, other: Form) -> None:
    folder.create(FILES)
    with _plain_form():
        expected = _comparable(plain(fs, local))
    fs.raw.invalidate_cache()
    with _other_form():
        expect_equal(_comparable(other(fs, local)), expected)


def expect_same_change(folder: Folder, local: LocalFolder, plain: Form, other: Form) -> None:
    """Each form gets files of its own, in the subject and on this machine."""

    def arranged(name: str) -> tuple[Folder, LocalFolder]:
        here, there = Folder(folder.fs, folder.full(name)), LocalFolder(local.path / name)
        here.create(FILES)
        there.create({"up/load": b"new"})
        return here, there

    folder.require_writing()
    folder.create()
    first, first_local = arranged("1")
    with _plain_form():
        plain(first.client(), first_local)
        expected = first.files()
    second, second_local = arranged("2")
    with _other_form():
        other(second.client(), second_local)
    expect_tree(second.files(), expected, before=FILES)
    second_local.expect(first_local.files(), safe=FILES.values())
