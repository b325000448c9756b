"""Small repositories, with the files that Git LFS and DVC would put in them."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from onnxlint.repository.revision import RevisionResolver
from tests.samples import write_text

needs_links = pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")


def files(*names, text=""):
    for name in names:
        write_text(name, text)


def link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).symlink_to(target)


def posix(paths):
    """From the current folder."""
    return [Path(os.path.relpath(path)).as_posix() for path in paths]


def at(revision="HEAD", folder=".", may_fetch=False):
    return RevisionResolver(revision, may_fetch=may_fetch).resolve_for_folder(folder)


def _store(path, data):
    write_text(path, "").write_bytes(data)
    return Path(path)


def in_dvc_cache(data, suffix="", cache=".dvc/cache/files/md5"):
    """Returns the checksum."""
    md5 = hashlib.md5(data).hexdigest() + suffix
    _store(f"{cache}/{md5[:2]}/{md5[2:]}", data)
    return md5


def dvc_stub(path, md5):
    write_text(".dvc/config", "")
    write_text(f"{path}.dvc", f"outs:\n- md5: {md5}\n  path: {Path(path).name}\n")


def dvc_add(path):
    dvc_stub(path, in_dvc_cache(Path(path).read_bytes()))


def dvc_folder(path, checksums):
    listing = [{"relpath": name, "md5": md5} for name, md5 in checksums.items()]
    dvc_stub(path, in_dvc_cache(json.dumps(listing).encode(), ".dir"))


def dvc_stages(wdir, path, checksums):
    """A `foreach` stage with one output, and its checksum for each item."""
    write_text(".dvc/config", "")
    write_text("dvc.yaml", json.dumps({"stages": {"export": {"do": {"wdir": wdir}}}}))
    stages = {f"export@{item}": {"outs": [{"path": path, "md5": md5}]} for item, md5 in checksums.items()}
    write_text("dvc.lock", json.dumps({"stages": stages}))


def lfs_add(path, store=".git/lfs"):
    """Put a pointer in a file's place. Returns where its content now is."""
    data = Path(path).read_bytes()
    id_ = hashlib.sha256(data).hexdigest()
    write_text(path, f"version https://git-lfs.github.com/spec/v1\noid sha256:{id_}\nsize {len(data)}\n")
    return _store(f"{store}/objects/{id_[:2]}/{id_[2:4]}/{id_}", data)
