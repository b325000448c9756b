"""Say what a file is, when it is not an ONNX model."""

import os
import re
from contextlib import suppress

from onnxlint.model.errors import ModelError
from onnxlint.model.links import is_annex_stub

HEAD_BYTES = 512
_BOM = b"\xef\xbb\xbf"
_LFS = (b"version https://git-lfs.github.com/spec/", b"version https://hawser.github.com/spec/")
_EXPORT = "export it with torch.onnx.export"
_MAGIC = (
    (b"PK\x03\x04", f"is a zip archive or a PyTorch checkpoint; unpack it, or {_EXPORT}"),
    (b"\x1f\x8b", "is a gzip archive; unpack it first"),
    (b"\x89HDF", "is an HDF5 or Keras file; convert it to ONNX first"),
    (b"\0\x05\x16\x07", "is macOS metadata for the file of the same name without `._`; delete or exclude it"),
    (b"GGUF", "is a GGUF file, not an ONNX model"),
    *((bytes([0x80, v]), f"is a pickle or an old PyTorch checkpoint; {_EXPORT}") for v in range(2, 6)),
)

ANNEX_STUB = "a git-annex stub, not the content; run `git annex get`"
DVC_SUFFIX = ".dvc"
DVC_STUB = "tracked by DVC, and was not fetched; run `dvc pull`"
_CONFLICT = rb"(?m)^<{7} .*\n(?:oid|size|version) "


class UnfetchedFileError(ModelError):
    """The file's content was not fetched from Git LFS, git-annex or DVC."""


def describe_pointer_file(head: bytes) -> str | None:
    """Describe the Git LFS pointer or git-annex stub that starts with these bytes; None for any other file."""
    head = head.removeprefix(_BOM)
    if head.startswith(_LFS) and not re.search(_CONFLICT, head):
        return (
            "a Git LFS pointer, not the content; run `git lfs pull`, "
            "or set `lfs: true` on actions/checkout in GitHub Actions"
        )
    if head.startswith(b"/annex/objects/") or (head.startswith(b".") and b".git/annex/objects/" in head):
        return ANNEX_STUB
    return None


def why_unfetched(path: str) -> str | None:
    """A message on how to fetch the file, if it is an unfetched Git LFS, git-annex or DVC file. Else None."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return describe_pointer_file(file.read(HEAD_BYTES))
    if is_annex_stub(path):
        return ANNEX_STUB
    return DVC_STUB if is_unfetched_by_dvc(path) else None


def is_unfetched_by_dvc(path: str) -> bool:
    """Whether the file, or a folder above it, is missing while the `.dvc` file that tracks it exists."""
    path = os.path.abspath(path)
    while not os.path.lexists(path) and path != os.path.dirname(path):
        if os.path.isfile(path + DVC_SUFFIX):
            return True
        path = os.path.dirname(path)
    return False


def looks_like_tensor_proto(head: bytes) -> bool:
    """Whether a file that starts with these bytes is a serialised tensor, and not a model."""
    return re.match(rb"(?:\x08[\x80-\xff]*[\x00-\x7f])*\x10[\x01-\x3f]", head) is not None


def describe_non_onnx_format(head: bytes) -> str | None:
    """Say what kind of file starts with these bytes, and what to do with it. None if it is not recognised.

    Call this only for a file that failed to parse: some of these first bytes are also valid protobuf.
    """
    if head.startswith(b"\x93NUMPY") or re.match(rb"(?s)PK\x03\x04.{26}[^/\0]*\.npy", head):
        return "is a NumPy file, not a model; give a sample to --inputs"
    if re.search(_CONFLICT, head):
        return "is a Git LFS pointer with a merge conflict; take one side with `git checkout --ours` or `--theirs`"
    for magic, description in _MAGIC:
        if head.startswith(magic):
            return description
    if head[4:8] == b"ORTM":
        return "is in ONNX Runtime's .ort format; check the .onnx file that it was made from"
    if head[4:8] == b"TFL3":
        return "is a TensorFlow Lite model; convert it to ONNX first"
    if head[8:10] == b'{"' and head[5:8] == b"\0\0\0":
        return f"is a safetensors file, which has weights but no graph; {_EXPORT}"
    start = head.removeprefix(_BOM).lstrip().lower()
    if start.startswith((b"<!doctype", b"<html", b"<head", b"<body", b"<?xml")):
        return "is an HTML or XML page, probably a failed download; download the model again"
    if head and all(byte >= 0x20 or byte in b"\t\r\n" for byte in head):
        return "is text, not a binary model; ONNX's text forms need the extension .onnxtxt, .textproto or .json"
    return None
