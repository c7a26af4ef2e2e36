"""Making one call again and again on fresh files, and judging what each failed step has left."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tensorproof import Severity, Unsupported
from tensorproof.checks import Effect, Harm, Mismatch, note_circumstance, show_error
from tensorproof_suite.filesystem._support.client import Client, brief
from tensorproof_suite.filesystem._support.folder import Folder, LocalFolder, Tree
from tensorproof_suite.filesystem.steps._calls import LOCAL, Call, on_disk

# That is for other clauses to report.
_FAULTY_ANYWAY = "the call does not work even when no step fails"


class Finding(NamedTuple):
    severity: Severity
    effect: Effect
    expected: str
    got: str
    error: Exception | None = None


class Trial:
    """One run of a call, in folders of its own. `error` is what it raised."""

    def __init__(self, call: Call, name: str, folder: Folder, local: LocalFolder) -> None:
        self.call, self.name = call, name
        self.folder, self.local = Folder(folder.fs, folder.full(name)), LocalFolder(local.path / name)
        self.error: Exception | None = None
        given = call.before.items()
        self.local.create({n.removeprefix(LOCAL): data for n, data in given if LOCAL in n}, directories=[""])
        self.given = {name: data for name, data in given if LOCAL not in name}

    def run(self, instead: Callable[[Client, LocalFolder], object] | None = None) -> None:
        try:
            (instead or self.call.run)(self.folder.client(), self.local)
        except Unsupported:
            raise
        except Exception as error:
            self.error = error

    def findings(self, stored: Tree, skipped: bytes | None = None) -> Iterator[Finding]:
        """`stored` is what the subject holds. The call was free to leave out the file that held `skipped`."""
        before, after, got = self.call.before, self.call.after, {**stored, **on_disk(self.local.files())}
        ending = "success" if self.error is None else type(self.error).__name__

        def finding(severity: Severity, harm: Harm, words: str, expected: str, name: str) -> Finding:
            state = f"{name!r} holding {brief(got[name])}" if name in got else f"no {name!r}"
            return Finding(severity, Effect(harm, words), expected, f"{ending}, and {state}")

        for name, old in before.items():
            if name in after and got.get(name) not in (old, after[name]):
                expected = f"{name!r} as it was, or as it was to be"
                yield finding(Severity.CRITICAL, Harm.LOST_DATA, "damages a file", expected, name)
            elif old in after.values() and old not in got.values():
                expected = f"the bytes of {name!r} to be kept"
                yield finding(Severity.CRITICAL, Harm.LOST_DATA, "loses files", expected, name)
        for name in sorted({*before, *after}) if self.error is None else ():
            is_skipped = skipped is not None and skipped in (before.get(name), after.get(name))
            if got.get(name) == after.get(name) or (is_skipped and got.get(name) == before.get(name)):
                continue
            expected = "an error, or all of the work done"
            if name in got and got[name] != before.get(name):
                yield finding(Severity.CRITICAL, Harm.WRONG_DATA, "stores wrong bytes", expected, name)
            elif name in after and after[name] not in got.values():
                yield finding(Severity.CRITICAL, Harm.LOST_DATA, "drops a write silently", expected, name)
            else:
                yield finding(Severity.MAJOR, Harm.WRONG_ANSWER, "reports a false success", expected, name)


class Trials:
    """Makes the trials of a case, and fails it with the worst of their findings."""

    def __init__(self, call: Call, folder: Folder, local: LocalFolder) -> None:
        folder.require_writing()
        folder.create()
        self._call, self._folder, self._local = call, folder, local
        self._count = 0
        self._findings: list[tuple[str, Finding]] = []
        self._is_faulty_anyway: Callable[[], bool] = bool

    def new(self) -> Trial:
        self._count += 1
        return Trial(self._call, f"{self._count:02}", self._folder, self._local)

    def rehearsed(self, trial: Trial, stored: Callable[[], Tree]) -> None:
        """No step failed in this trial. Its files are read only if another has a finding, to save time."""
        if trial.error is not None:
            raise Unsupported(_FAULTY_ANYWAY)
        self._is_faulty_anyway = lambda: any(trial.findings(stored()))

    def add(self, failure: str, *findings: Finding) -> None:
        """`failure` says which step failed and how, as in `cp_file('d/a') raises OSError`."""
        self._findings += [(failure, each) for each in findings]

    def conclude(self) -> None:
        if not self._findings:
            return
        if self._is_faulty_anyway():
            raise Unsupported(_FAULTY_ANYWAY)
        failure, worst = min(self._findings, key=lambda each: each[1].severity.rank)
        note_circumstance(f"when {failure}")
        got = f"{worst.got}, when {failure}"
        raise Mismatch(
            expected=worst.expected, got=got, severity=worst.severity, effect=worst.effect
        ) from worst.error


def wrong_error(error: Exception) -> Finding:
    effect = Effect(Harm.WRONG_ERROR, f"raises {type(error).__name__} in place of the step's error")
    return Finding(Severity.MINOR, effect, "the step's own error", show_error(error), error)
