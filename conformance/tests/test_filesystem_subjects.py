"""The filesystem clauses on subjects that owe nothing to blockfs, so that they do not come to fit it alone.

The runs import this module by name, for the subjects.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import threading
from glob import has_magic
from pathlib import Path

import pytest
from fsspec import AbstractFileSystem
from fsspec.transaction import Transaction

from tensorproof import FilesystemSubject
from tensorproof.catalogue import load_catalogue


class Minimal(AbstractFileSystem):
    """The local disk, with as little as a filesystem can implement."""

    root_marker = "/"

    def info(self, path, **kwargs):
        path = self._strip_protocol(path)
        size = os.stat(path).st_size
        return {"name": path, "size": size, "type": "directory" if os.path.isdir(path) else "file"}

    def ls(self, path, detail=True, **kwargs):
        info = Minimal.info(self, path)
        path = info["name"]
        names = [path] if info["type"] == "file" else [f"{path}/{name}" for name in os.listdir(path)]
        return [Minimal.info(self, name) for name in names] if detail else names

    def _open(self, path, mode="rb", **kwargs):
        file = open(path, mode)  # noqa: SIM115
        file.size = os.path.getsize(path)
        return file

    def mkdir(self, path, create_parents=True, **kwargs):
        (os.makedirs if create_parents else os.mkdir)(self._strip_protocol(path))

    def rm_file(self, path):
        os.remove(self._strip_protocol(path))

    def rmdir(self, path):
        os.rmdir(self._strip_protocol(path))


class Writer(io.BytesIO):
    """Publishes all or nothing, and only when closed on purpose."""

    def __init__(self, path, mode, autocommit, staging):
        super().__init__()
        self.path, self.mode, self.autocommit, self.staging = path, mode, autocommit, staging
        self.data, self.earlier = None, sys.exception()

    def readable(self):
        return False

    def read(self, size=-1):
        raise io.UnsupportedOperation("read")

    def close(self):
        if not self.closed and sys.exception() not in (None, self.earlier):
            self.discard()
            raise sys.exception()
        if not self.closed:
            self.data = self.getvalue()
            super().close()
            if self.autocommit:
                self.commit()

    def commit(self):
        with tempfile.NamedTemporaryFile(dir=self.staging) as staged:
            staged.write(self.data)
            staged.flush()
            if self.mode == "xb":
                os.link(staged.name, self.path)
            else:
                os.link(staged.name, f"{staged.name}.link")
                os.replace(f"{staged.name}.link", self.path)

    def discard(self):
        super().close()

    def __exit__(self, kind, *_):
        self.close() if kind is None else self.discard()

    def __del__(self):
        self.discard()


class Layered:
    """A text or compressing wrapper that passes closing, or an error, on to the writer under it."""

    def __init__(self, outer, writer):
        self.write, self.outer, self.writer = outer.write, outer, writer

    def close(self):
        self.outer.close()
        self.writer.close()

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        if kind is not None:
            self.writer.autocommit = False
        self.close()


def per_thread(name):
    state = threading.local()
    return property(lambda fs: getattr(state, name, None), lambda fs, value: setattr(state, name, value))


def refuse_twins(sources, target):
    names = [os.path.basename(path) for path in sources] if isinstance(sources, list) else []
    if isinstance(target, str) and len(set(names)) < len(names):
        raise ValueError("two files would have one name")


class Sound(Minimal):
    """Has nearly every capability that needs no server, and overrides what fsspec's base class gets wrong."""

    _intrans = per_thread("intrans")
    _transaction = per_thread("transaction")

    class transaction_type(Transaction):
        def start(self):
            if self.fs._intrans:
                raise RuntimeError("transactions do not nest")
            super().start()

    def expand_path(self, path, *args, **kwargs):
        if isinstance(path, str) and has_magic(path) and self.exists(path):
            raise ValueError(f"{path} is both a name and a pattern")
        return super().expand_path(path, *args, **kwargs)

    def copy(self, path1, path2, recursive=False, **kwargs):
        refuse_twins(path1, path2)
        if recursive and isinstance(path1, str) and has_magic(path1):
            source, target = os.path.dirname(path1), path2.rstrip("/")
            if os.path.dirname(source) == target and self.exists(f"{source}/{os.path.basename(source)}"):
                raise ValueError("the targets overlap the sources")
        super().copy(path1, path2, recursive, **kwargs)

    def get(self, rpath, lpath, *args, **kwargs):
        refuse_twins(rpath, lpath)
        super().get(rpath, lpath, *args, **kwargs)

    def put(self, lpath, rpath, *args, **kwargs):
        refuse_twins(lpath, rpath)
        super().put(lpath, rpath, *args, **kwargs)

    def _open(self, path, mode="rb", autocommit=True, writers=None, **kwargs):
        if mode not in ("wb", "xb"):
            return super()._open(path, mode)
        writer = Writer(path, mode, autocommit, self.storage_args[0])
        if writers is not None:
            writers.append(writer)
        return writer

    def open(self, path, mode="rb", **kwargs):
        if "writers" in kwargs:
            return super().open(path, mode, **kwargs)
        writers = []
        file = super().open(path, mode, writers=writers, **kwargs)
        return Layered(file, writers[0]) if writers and file is not writers[0] else file

    def cat_file(self, path, start=None, end=None, **kwargs):
        return Path(self._strip_protocol(path)).read_bytes()[start:end]

    def makedirs(self, path, exist_ok=False):
        os.makedirs(self._strip_protocol(path), exist_ok=exist_ok)

    def cp_file(self, path1, path2, **kwargs):
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        else:
            self.pipe_file(path2, Sound.cat_file(self, path1))

    def rm(self, path, recursive=False, maxdepth=None):
        for each in reversed(self.expand_path(path, recursive=recursive, maxdepth=maxdepth)):
            (self.rmdir if self.isdir(each) else self.rm_file)(each)

    def mv(self, path1, path2, recursive=False, maxdepth=None):
        if isinstance(path1, list) or "*" in path1:
            return super().mv(path1, path2, recursive=recursive)
        source, target = self._strip_protocol([path1, path2])
        return os.replace(source, f"{target}/{os.path.basename(source)}" if self.isdir(target) else target)

    def find(self, path, maxdepth=None, withdirs=False, detail=False, **kwargs):
        return super().find(path, maxdepth, withdirs, detail)

    def walk(self, path, *args, on_error=None, **kwargs):
        def unless_missing(error):
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        return super().walk(path, *args, on_error=on_error or unless_missing, **kwargs)


def subject(kind):
    def make():
        root = os.environ["SUBJECT_ROOT"]
        return FilesystemSubject(kind(root), root, other_client=kind(root, skip_instance_cache=True))

    return make


minimal, sound = subject(Minimal), subject(Sound)


@pytest.fixture
def run(tmp_path):
    """Runs the suite, and gives the IDs of the clauses with each verdict."""

    def run(filesystem, *options):
        (tmp_path / "root").mkdir()
        command = ["run", "--filesystem", filesystem, "-n", "1", "--report", str(tmp_path), *options]
        done = subprocess.run(
            [sys.executable, "-m", "tensorproof", *command],
            cwd=Path(__file__).parent,
            env={**os.environ, "SUBJECT_ROOT": str(tmp_path / "root")},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode in (0, 1), done.stdout + done.stderr
        (report,) = json.loads((tmp_path / "report.json").read_text())["subjects"]
        assert not report["problems"]
        verdicts = {}
        for clause_id, clause in report["clauses"].items():
            verdicts.setdefault(clause["verdict"], set()).add(clause_id)
        return verdicts

    return run


def test_sound_filesystem_passes_every_clause_that_needs_no_server(run):
    verdicts = run(f"{Path(__file__).stem}:sound")
    del verdicts["pass"]
    others = {name for name in load_catalogue() if name.startswith(("ASY", "CLD"))}
    others |= {"FSY-40", "FSY-41", "FSY-42", "FSY-43", "FSY-49a", "FSY-49b", "FSY-49c", "FSY-55", "FSY-57"}
    # It has no times, modes or links, makes no missing parents, and lists without `info`.
    lacking = {"FSS-46", "FSS-57", "FSS-60", "FSY-34c", "FSY-53", "FSY-54", "FSY-59"}
    assert verdicts == {"unsupported": others | lacking}


def test_missing_operation_is_unsupported_only_where_it_is_the_topic(run):
    verdicts = run(
        f"{Path(__file__).stem}:minimal", "--clause", "FSY-17a,FSY-21,FSY-14a,FSY-24a,FSY-28,FSS-07"
    )
    assert verdicts["unsupported"] == {"FSY-17a"}
    assert verdicts["pass"] == {"FSY-21", "FSY-14a", "FSY-24a", "FSY-28", "FSS-07"}
