"""Believable bugs in DLPack, each with the clauses that catch it."""

import ctypes

import numpy as np

from tensorproof import Code, StatusError
from tensorproof_suite.runtime._support.capsules import compact_strides, consume


def import_through(bug, read):
    """`read` gets the fields of a capsule that is claimed and never deleted, and gives the values."""
    bug.replace("import_dlpack", lambda context, producer: context.upload(read(consume(producer)), None))


def floats_at(address, shape):
    return np.frombuffer(ctypes.string_at(address, 4 * int(np.prod(shape))), np.float32).reshape(shape)


def test_import_takes_everything_for_row_major_floats(bug):
    import_through(bug, lambda fields: floats_at(fields.address, fields.shape))
    bug.is_caught_by("DLP-07a", "DLP-07c", "DLP-08", "DLP-11a", "DLP-11b")


def test_import_rounds_the_address_down(bug):
    import_through(bug, lambda fields: floats_at(fields.address // 16 * 16, fields.shape))
    bug.is_caught_by("DLP-09")


def test_import_insists_on_compact_strides(bug):
    def read(fields):
        if fields.strides != compact_strides(fields.shape):
            raise StatusError(Code.INVALID_ARGUMENT, "invalid strides")
        return floats_at(fields.address, fields.shape)

    import_through(bug, read)
    bug.is_caught_by("DLP-02")


def test_scalar_is_imported_as_a_vector(bug):
    import_through(bug, lambda fields: np.atleast_1d(fields.values(np.dtype(np.float32))))
    bug.is_caught_by("DLP-01")


def test_updates_write_to_imported_memory(bug):
    imported = []
    bug.replace("import_dlpack", lambda context, array: imported.append(array) or context.upload(array, None))

    @bug.rewrite
    def update_in_place(call):
        if call["op"] == "AssignAddVariableOp" and imported[-1].flags.writeable:
            imported[-1] *= 2

    bug.is_caught_by("DLP-10")


def test_bool_is_exported_as_uint8(bug):
    @bug.replace("export_dlpack")
    def export(context, handle):
        values = context.download(handle)
        return values.astype(np.uint8) if values.dtype == bool else context.export_dlpack(handle)

    bug.is_caught_by("DLP-05")


def test_export_calls_column_major_memory_row_major(bug):
    @bug.replace("export_dlpack")
    def export(context, handle):
        values = context.download(handle)
        return values.ravel("F").reshape(values.shape).copy()

    bug.is_caught_by("DLP-04", "DLP-12")


def test_exported_memory_is_freed_with_its_handle(bug):
    exported = {}
    bug.replace("export_dlpack", lambda context, x: exported.setdefault(id(x), context.download(x).copy()))
    bug.replace("release", lambda context, handle: exported.pop(id(handle), np.zeros(())).fill(0))
    bug.is_caught_by("DLP-07b")


def test_variable_handle_is_exported(bug):
    bug.replace("export_dlpack", lambda context, handle: np.zeros((), np.int64))
    bug.is_caught_by("DLP-06")
