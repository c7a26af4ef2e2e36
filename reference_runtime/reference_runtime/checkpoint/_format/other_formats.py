"""Recognising the files that get mistaken for a checkpoint."""

from reference_runtime.checkpoint._format import table
from reference_runtime.checkpoint._stores.storage import File, read

SUFFIXES = (
    ".ckpt",
    ".h5",
    ".hdf5",
    ".keras",
    ".pt",
    ".pth",
    ".bin",
    ".safetensors",
    ".npz",
    ".gguf",
    ".tflite",
)

_LFS_POINTER = "a Git LFS pointer: fetch the real file with `git lfs pull`"
_LFS_MAGIC = b"version https://git-lfs"
_PYTORCH = "a PyTorch file: load it with torch.load"
_ARCHIVE = "an archive: unpack it first"
_SAMPLE = 4096

_BY_START = {
    _LFS_MAGIC: _LFS_POINTER,
    b"\x89HDF\r\n\x1a\n": "a Keras HDF5 file: load it with Keras or h5py",
    b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19": _PYTORCH,
    b"\x93NUMPY": "a NumPy array: load it with numpy.load",
    b"GGUF": "a GGUF file",
    b"\x1f\x8b": _ARCHIVE,
}
_BY_ZIP_MEMBER = {
    b"data.pkl": _PYTORCH,
    b"model.weights.": "a Keras .keras archive: load it with Keras",
    b".npy": "a NumPy .npz archive: load it with numpy.load",
}


def identify(file: File) -> str | None:
    """What the file is, and what to do with it. Nothing in it is unpickled or unpacked."""
    head = read(file, 0, _SAMPLE)
    tail = read(file, max(file.size - _SAMPLE, 0), _SAMPLE)
    if tail.endswith(table.MAGIC):
        if head[:2] + head[3:4] == b"\0\0\x08":  # The empty key, then a header's count of shards.
            return (
                "the index of a checkpoint under another name: it must end in .index, beside its data files"
            )
        return "a TensorFlow V1 checkpoint: convert it to V2 by loading and saving it in TensorFlow"
    if head.startswith(b"PK\x03\x04"):
        return next((what for member, what in _BY_ZIP_MEMBER.items() if member in head + tail), _ARCHIVE)
    if head[4:8] == b"TFL3":
        return "a TensorFlow Lite model"
    if head[5:10] == b'\0\0\0{"':
        return "a safetensors file: load it with the safetensors package"
    if known := [what for magic, what in _BY_START.items() if head.startswith(magic)]:
        return known[0]
    if head[:1] == b"\x80" and head[1:2] in (b"\2", b"\3", b"\4", b"\5") and tail.endswith(b"."):
        return "a Python pickle"
    return None


def lfs_hint(file: File) -> str:
    """To add to a report of damage, since a clone without LFS leaves a few lines in a file's place."""
    is_pointer = file.size < 1024 and read(file, 0, len(_LFS_MAGIC)) == _LFS_MAGIC
    return f". The file is {_LFS_POINTER}" if is_pointer else ""
