"""Believable bugs in checkpoints, each with the clauses that catch it."""

import contextlib
import os
import threading
import urllib.request
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import fsspec
import numpy as np
import pytest

import reference_runtime as rr
from tensorproof import Code, StatusError
from tensorproof.adapters.reference.errors import as_status


def change_reader(bug, **methods):
    """Each method gets the real reader first."""

    @bug.replace("open_checkpoint")
    def open_checkpoint(context, location):
        real = context.open_checkpoint(location)
        usual = {name: getattr(real, name) for name in ("names", "describe", "read", "close")}
        return SimpleNamespace(**usual | {name: partial(method, real) for name, method in methods.items()})


def entry_of(reader, name):
    return reader._checkpoint.source([name]).entries[name]


def value_of(context, variable):
    (value,) = context.execute("ReadVariableOp", [variable.handle], {"dtype": variable.dtype}, None, 1)
    return context.download(value)


def assign(context, variable, values):
    context.execute("AssignVariableOp", [variable.handle, context.upload(values, None)], {}, None, 0)


def write(context, prefix, tensors, **options):
    as_status(rr.checkpoint.write)(prefix, tensors, context._storage_options, **options)


def save_by_hand(context, prefix, variables, **options):
    write(context, prefix, {each.name: value_of(context, each) for each in variables}, **options)


def restore_by_hand(context, location, variables):
    with contextlib.closing(context.open_checkpoint(location)) as reader:
        for variable in variables:
            assign(context, variable, reader.read(variable.name))


def test_names_are_sorted_without_regard_to_case(bug):
    change_reader(bug, names=lambda reader: sorted(reader.names(), key=str.lower))
    bug.is_caught_by("CKP-01")


def test_scalars_read_as_vectors(bug):
    change_reader(bug, read=lambda reader, name: np.atleast_1d(reader.read(name)))
    bug.is_caught_by("CKP-02a")


def test_narrow_types_read_as_bytes(bug):
    change_reader(bug, read=lambda reader, name: reader.read(name).view(np.uint8))
    bug.is_caught_by("CKP-02b")


def test_strings_pass_through_a_fixed_width(bug):
    change_reader(bug, read=lambda reader, name: reader.read(name).astype(bytes).astype(object))
    bug.is_caught_by("CKP-03")


def test_offsets_are_taken_to_be_aligned(bug):
    def read(reader, name):
        if entry_of(reader, name).offset % reader.read(name).itemsize:
            raise StatusError(Code.DATA_LOSS, "misaligned")
        return reader.read(name)

    change_reader(bug, read=read)
    bug.is_caught_by("CKP-04")


def test_slices_are_joined_in_the_order_listed(bug):
    def read(reader, name):
        whole, parts = reader.read(name), entry_of(reader, name).parts
        return np.roll(whole, -parts[0][0][0][0], axis=0) if parts else whole

    change_reader(bug, read=read)
    bug.is_caught_by("CKP-05a", "CKP-05b")


def test_only_the_first_block_is_listed(bug):
    change_reader(bug, names=lambda reader: reader.names()[:19])
    bug.is_caught_by("CKP-06")


def test_byte_order_is_ignored(bug):
    def read(reader, name):
        is_big = reader._checkpoint.source([]).header.big_endian
        return reader.read(name).byteswap() if is_big else reader.read(name)

    change_reader(bug, read=read)
    bug.is_caught_by("CKP-07")


@pytest.mark.parametrize(
    ("code", "clauses"),
    [
        (Code.UNIMPLEMENTED, ["CKP-08"]),
        (Code.NOT_FOUND, ["CKP-09"]),
        (Code.DATA_LOSS, ["CKP-13", "CKP-14", "CKP-15"]),
    ],
)
def test_a_failed_read_gives_zeros(bug, code, clauses):
    def read(reader, name):
        try:
            return reader.read(name)
        except StatusError as error:
            if error.code is not code:
                raise
            return np.zeros(3)

    change_reader(bug, read=read)
    bug.is_caught_by(*clauses)


def test_an_index_that_cannot_be_read_has_no_names(bug):
    @bug.replace("open_checkpoint")
    def open_checkpoint(context, location):
        with contextlib.suppress(StatusError):
            return context.open_checkpoint(location)
        return SimpleNamespace(names=list, close=list)

    bug.is_caught_by("CKP-09", "CKP-10", "CKP-16a", "CKP-16b")


def test_the_latest_is_the_last_by_name(bug):
    bug.replace(
        "open_checkpoint", lambda c, folder: c.open_checkpoint(str(max(Path(folder).glob("*.index"))))
    )
    bug.is_caught_by("CKP-11")


def test_a_file_is_taken_for_a_v1_checkpoint(bug):
    @bug.replace("open_checkpoint")
    def open_checkpoint(context, location):
        if os.path.isfile(location):
            raise StatusError(Code.DATA_LOSS, "not an sstable")
        return context.open_checkpoint(location)

    bug.is_caught_by("CKP-12")


def test_open_checkpoints_are_remembered(bug):
    kept = {}

    @bug.replace("open_checkpoint")
    def open_checkpoint(context, location):
        return kept.setdefault((context, location), context.open_checkpoint(location))

    bug.is_caught_by("CKP-11", "CKP-42")


def test_values_are_saved_in_column_major_order(bug):
    @bug.replace("save_variables")
    def save(context, prefix, variables):
        values = {each.name: value_of(context, each).ravel("F").reshape(each.shape) for each in variables}
        write(context, prefix, values)

    bug.is_caught_by("CKP-20", "CKP-50")


def test_the_state_file_is_left_alone(bug):
    bug.replace("save_variables", partial(save_by_hand, update_state=False))
    bug.is_caught_by("CKP-21")


def test_an_existing_checkpoint_is_kept(bug):
    bug.replace(
        "save_variables", lambda c, to, given: os.path.exists(f"{to}.index") or c.save_variables(to, given)
    )
    bug.is_caught_by("CKP-22")


@pytest.mark.parametrize("method", ["save_variables", "restore_variables"])
def test_it_is_put_off_until_after_the_next_op(bug, method):
    pending = []
    bug.replace(method, lambda context, *arguments: pending.append(arguments))

    @bug.replace("execute")
    def execute(context, *call):
        outputs = context.execute(*call)
        while pending:
            getattr(context, method)(*pending.pop())
        return outputs

    bug.is_caught_by("CKP-23")


def test_the_old_checkpoint_is_removed_first(bug):
    @bug.replace("save_variables")
    def save(context, prefix, variables):
        Path(f"{prefix}.index").unlink(missing_ok=True)
        context.save_variables(prefix, variables)

    bug.is_caught_by("CKP-24", "CKP-53")


@pytest.fixture
def await_step(bug):
    """Lets training take exactly one step, at a moment when nothing is locked."""
    turn, stepped = threading.Semaphore(0), threading.Semaphore(0)

    @bug.replace("execute")
    def execute(context, op, *rest):
        if op != "ResourceApplyMomentum":
            return context.execute(op, *rest)
        if turn.acquire(timeout=0.01):
            context.execute(op, *rest)
            stepped.release()
        return []

    return lambda: (turn.release(), stepped.acquire(timeout=30))


def test_variables_are_saved_one_by_one(bug, await_step):
    @bug.replace("save_variables")
    def save(context, prefix, variables):
        write(context, prefix, {each.name: (await_step(), value_of(context, each))[1] for each in variables})

    bug.is_caught_by("CKP-25")


def test_variables_are_restored_one_by_one_while_training(bug, await_step):
    @bug.replace("restore_variables")
    def restore(context, location, variables):
        for variable in variables:
            context.restore_variables(location, [variable])
            await_step()

    bug.is_caught_by("CKP-33")


def test_variables_are_restored_one_by_one(bug):
    bug.replace(
        "restore_variables", lambda c, url, given: [c.restore_variables(url, [each]) for each in given]
    )
    bug.is_caught_by("CKP-32", "CKP-52")


def test_only_variables_with_values_are_restored(bug):
    @bug.replace("restore_variables")
    def restore(context, location, variables):
        for each in variables:
            if context.download(context.execute("VarIsInitializedOp", [each.handle], {}, None, 1)[0]):
                context.restore_variables(location, [each])

    bug.is_caught_by("CKP-30")


def test_shapes_are_not_checked(bug):
    bug.replace("restore_variables", restore_by_hand)
    bug.is_caught_by("CKP-31a")


def test_the_error_names_only_the_checkpoint(bug):
    @bug.replace("restore_variables")
    def restore(context, location, variables):
        try:
            context.restore_variables(location, variables)
        except StatusError as error:
            raise StatusError(error.code, f"cannot restore {location}") from None

    bug.is_caught_by("CKP-31b")


def test_nothing_is_tried_again(bug):
    servers = []
    bug.replace("use_gcs_server", lambda context, url: (servers.append(url), context.use_gcs_server(url)))

    @bug.replace("save_variables")
    def save(context, prefix, variables):
        upload = f"{servers[-1]}/upload/storage/v1/b/bucket/o?uploadType=media&name=run/x.data-0"
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(upload, b"data", 30).close()
        except OSError as error:
            raise StatusError(Code.UNAVAILABLE, str(error)) from None
        context.save_variables(prefix, variables)

    bug.is_caught_by("CKP-40")


def test_a_failed_save_is_not_reported(bug):
    @bug.replace("save_variables")
    def save(context, prefix, variables):
        with contextlib.suppress(StatusError):
            context.save_variables(prefix, variables)

    bug.is_caught_by("CKP-41")


def test_the_state_file_is_written_first(bug):
    @bug.replace("save_variables")
    def save(context, prefix, variables):
        folder, name = prefix.rsplit("/", 1)
        with contextlib.suppress(OSError):
            store = fsspec.filesystem("gs", **context._storage_options)
            store.pipe_file(f"{folder}/checkpoint", f'model_checkpoint_path: "{name}"\n'.encode())
        context.save_variables(prefix, variables)

    bug.is_caught_by("CKP-41")


def test_the_client_saves_for_its_workers(bug):
    bug.replace("save_variables", save_by_hand)
    bug.is_caught_by("CKP-51")


def test_the_optimizer_is_not_restored_on_a_worker_that_survived(bug):
    """By way of the client, which spares each worker importing gcsfs."""
    bug.replace("save_variables", save_by_hand)
    forgotten = {"first/velocity"}

    @bug.replace("restore_variables")
    def restore(context, location, variables):
        restore_by_hand(context, location, [each for each in variables if each.name not in forgotten])

    case = bug.first_failure("CKP-54")
    assert case
    forgotten.clear()
    bug.run(*case)
