"""A file's content at a revision, wherever that is kept."""

import os
import shutil
from pathlib import Path

import pytest

from onnxlint.model.sniff import UnfetchedFileError
from onnxlint.model.wire import ByteSource
from onnxlint.repository import stored
from onnxlint.repository.stored import VersionUnavailableError
from tests.programs import git, use_lfs
from tests.repository.family import committed
from tests.repository.trees import at, dvc_add, dvc_stages, dvc_stub, files, lfs_add, link, needs_links
from tests.samples import POINTER, write_text

OLD, OTHER = ByteSource.from_bytes(b"old"), ByteSource.from_bytes(b"odd")


def content(name, **options):
    stored.find_content_at_revision(at(**options), name).copy_to("copy")
    return Path("copy").read_text()


def is_old(name):
    found = stored.find_content_at_revision(at(), name)
    return found.has_same_content_as(OLD) and not found.has_same_content_as(OTHER)


@pytest.mark.parametrize("hash_", ["sha1", "sha256"])
def test_git_holds_a_file_and_no_folder(plain_git, hash_):
    git("init", f"--object-format={hash_}")
    files("a/m.onnx", text="old")
    committed()
    assert is_old("a/m.onnx") and content("a/m.onnx") == "old"
    assert [stored.exists_at_revision(at(), name) for name in ("a/m.onnx", "a", "gone")] == [True, False, False]


@pytest.mark.parametrize("text", [POINTER.replace("sha256", "md5"), POINTER.replace("version", "about"), "x" * 2000])
def test_what_is_no_whole_pointer_is_content(repository, text):
    files("m.onnx", text=text)
    committed()
    assert content("m.onnx") == text


@pytest.mark.parametrize("store", ["lfs", "elsewhere"])
def test_an_lfs_pointer_leads_to_the_store_and_is_compared_even_without_it(repository, store):
    files("m.onnx", text="old")
    place = lfs_add("m.onnx", f".git/{store}")
    if store != "lfs":
        git("config", "lfs.storage", store)
    committed()
    assert is_old("m.onnx") and content("m.onnx") == "old"
    for damage in (lambda: place.write_text("ol"), place.unlink):
        damage()
        assert is_old("m.onnx")
        with pytest.raises(UnfetchedFileError, match="git lfs fetch origin"):
            content("m.onnx")


def test_an_lfs_object_is_fetched_only_where_that_is_allowed(repository, tmp_path):
    use_lfs()
    files("m, 1.onnx", text="old")
    committed()
    os.remove("m, 1.onnx")  # or git may store it anew
    git("init", "--bare", ".git/upstream")
    git("remote", "add", "origin", (tmp_path / ".git/upstream").as_uri())
    shutil.move(".git/lfs", ".git/upstream/lfs")
    with pytest.raises(UnfetchedFileError):
        content("m, 1.onnx")
    assert content("m, 1.onnx", may_fetch=True) == "old"


def test_dvcs_cache_holds_what_its_record_named_at_the_commit(repository):
    write_text(".gitignore", "*.onnx\ncache")
    files("m.onnx", "other.onnx", text="old")
    dvc_add("m.onnx")
    committed()
    assert (
        is_old("m.onnx") and content("m.onnx") == "old" and stored.find_content_at_revision(at(), "other.onnx") is None
    )
    files("m.onnx", text="new")
    assert [stored.differs_from_dvc_record(at(), name) for name in ("m.onnx", "other.onnx")] == [True, False]
    dvc_add("m.onnx")
    assert is_old("m.onnx") and not stored.differs_from_dvc_record(at(), "m.onnx")


def test_a_record_means_nothing_outside_a_dvc_project(repository):
    dvc_stub("m.onnx", "0" * 32)
    shutil.rmtree(".dvc")
    committed()
    files("m.onnx")
    assert stored.find_content_at_revision(at(), "m.onnx") is None and not stored.differs_from_dvc_record(
        at(), "m.onnx"
    )


def test_content_that_cannot_be_had_says_why(repository):
    write_text("annexed.onnx", "/annex/objects/SHA256E-s3--00.onnx\n")
    dvc_stub("unlisted", "0" * 32 + ".dir")
    dvc_stages("${item}", "staged.onnx", {"a": "1" * 32, "b": "2" * 32})
    committed()
    revision = at()
    for name, words in {
        "annexed.onnx": "git-annex",
        "unlisted/m.onnx": "DVC's cache",
        "c/staged.onnx": "several",
    }.items():
        with pytest.raises(VersionUnavailableError, match=words):
            stored.find_content_at_revision(revision, name)
    assert stored.exists_at_revision(revision, "annexed.onnx")


@needs_links
def test_links_are_followed_in_the_commit_but_not_for_ever(repository):
    files("0", text="old")
    for number in range(1, 5):
        link(str(number), str(number - 1))
    for name, target in {"circle": "circle", "dangling": "gone", "absolute": os.path.abspath("0")}.items():
        link(name, target)
    committed()
    assert content("4") == "old"
    for name in ("circle", "dangling", "absolute"):
        with pytest.raises(VersionUnavailableError, match="which git does not hold"):
            content(name)


@needs_links
def test_a_link_into_a_store_is_read_there(repository):
    link("m.onnx", target := ".git/annex/objects/key")
    committed()
    assert not stored.find_content_at_revision(at(), "m.onnx").has_same_content_as(OLD)
    with pytest.raises(VersionUnavailableError, match="git annex get"):
        content("m.onnx")
    files(target, text="old")
    assert is_old("m.onnx") and content("m.onnx") == "old"


@pytest.mark.parametrize("place", [0, 300_000, -1])
def test_one_byte_anywhere_makes_two_files_differ(place):
    old, new = bytes(600_000), bytearray(600_000)
    assert stored.have_same_bytes(ByteSource.from_bytes(old), ByteSource.from_bytes(bytes(new)))
    assert not stored.have_same_bytes(ByteSource.from_bytes(old), ByteSource.from_bytes(old + b"\0"))
    new[place] = 1
    assert not stored.have_same_bytes(ByteSource.from_bytes(old), ByteSource.from_bytes(bytes(new)))
