"""`--against` finds the earlier version wherever git keeps it."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import onnxlint
from tests.model.support import posix_only
from tests.programs import commit, git, use_lfs
from tests.repository.support import BREAKING, BROKEN, NEW, NOT_COMPARED, OLD, RETRAINED, UNCHANGED, net, verdicts
from tests.runtime.support import with_weights
from tests.samples import write_text, write_with_data
from tests.support import CLEAN, onnxlint_cli, onnxlint_json, write


@pytest.fixture(params=["git", "lfs"])
def store(request, repository):
    if request.param == "lfs":
        use_lfs()


@pytest.fixture
def committed(store):
    write("models/m.onnx", OLD)
    commit(".")


def test_each_status(committed):
    write("models/same.onnx", CLEAN)
    write("models/trained.onnx", OLD)
    commit(".")
    write("models/same.onnx", CLEAN)  # so that the index cannot tell
    write("models/trained.onnx", RETRAINED)
    write("models/m.onnx", BREAKING)
    write("models/new.onnx", OLD)
    index, status = Path(".git/index").read_bytes(), Path(".git/index").stat()
    assert list(verdicts().values()) == [BROKEN, NEW, UNCHANGED, ("changed", [])]
    assert (Path(".git/index").read_bytes(), Path(".git/index").stat().st_mtime_ns) == (index, status.st_mtime_ns)
    assert "Since HEAD: 2 changed, 1 new, 1 unchanged." in onnxlint_cli("--against", "HEAD").out


@pytest.mark.parametrize("against", ["HEAD", "0" * 40])
def test_a_first_commit_passes(repository, against):
    git("add", write("m.onnx", OLD))
    assert verdicts(against=against) == {"m.onnx": NEW}


def test_from_a_subfolder_a_worktree_and_outside(committed, monkeypatch, tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree") / "copy"
    git("worktree", "add", tree)
    write(tree / "models/m.onnx", BREAKING)
    assert list(verdicts(tree / "models").values()) == [BROKEN]
    monkeypatch.chdir(tree / "models")
    assert verdicts() == {"m.onnx": BROKEN}


def test_a_packed_file_an_odd_name_and_a_text_form(store):
    names = ["-[a]* b.onnx" if os.name == "posix" else "-[a] b.onnx", "t.onnxtxt"]
    write(names[0], OLD)
    write_text(names[1], f'<ir_version: 8, opset_import: ["": 18]> {CLEAN}')
    commit(".")
    git("gc", "--quiet")
    write(names[0], BREAKING)
    write_text(names[1], Path(names[1]).read_text().replace("[2] x", "[1] x"))
    assert list(verdicts("--", *names).values()) == [BROKEN, BROKEN]


def test_a_file_that_git_is_told_not_to_watch(committed):
    git("update-index", "--assume-unchanged", "models/m.onnx")
    write("models/m.onnx", BREAKING)
    assert verdicts() == {"models/m.onnx": BROKEN}


@pytest.mark.parametrize(
    ("new", "verdict"),
    [(OLD, UNCHANGED), (BREAKING, BROKEN), (net("int32", seed=1), NEW)],
    ids=["same", "edited", "other"],
)
def test_a_rename_is_followed_but_another_model_is_new(committed, new, verdict):
    git("mv", "models/m.onnx", "moved.onnx")
    write("moved.onnx", new)
    assert verdicts() == {"moved.onnx": verdict}
    commit(".")
    [file] = onnxlint_json("--against", "HEAD~1").files
    assert file["changes"]["former_path"] == (None if verdict == NEW else "models/m.onnx")


def test_a_change_to_the_data_file_alone(store):
    data = write_with_data("m.onnx", "m.onnx.data")
    commit(".")
    assert verdicts() == {"m.onnx": UNCHANGED}
    data.write_bytes(bytes(256))
    assert verdicts() == {"m.onnx": ("changed", [])}


def test_data_that_git_never_held_is_not_called_unchanged(repository):
    write_with_data("m.onnx", "m.onnx.data")
    commit("m.onnx")
    assert verdicts() == {"m.onnx": NOT_COMPARED}


def test_only_a_run_needs_the_old_data_file(store):
    data = write_with_data("m.onnx", "m.onnx.data")
    commit(".")
    data.write_bytes((2 * np.arange(64, dtype="<f4")).tobytes())
    assert onnxlint_json("--against", "HEAD", "--measure").files[0]["changes"]["drift"]["error"] == pytest.approx(1)
    if os.path.exists(".git/lfs"):
        next(path for path in Path(".git/lfs/objects").glob("*/*/*") if path.stat().st_size == 256).unlink()
        assert verdicts() == {"m.onnx": ("changed", [])}
        assert "git lfs fetch" in onnxlint_cli("--against", "HEAD", "--measure").out


@posix_only
def test_a_link_is_followed_in_the_commit(repository):
    Path("m.onnx").symlink_to(write("store/v1", OLD))
    commit(".")
    assert verdicts() == {"m.onnx": UNCHANGED}
    Path("m.onnx").unlink()
    Path("m.onnx").symlink_to(write("store/v2", BREAKING))
    write("store/v1", BREAKING)
    assert verdicts() == {"m.onnx": BROKEN}


@pytest.fixture
def submodule(repository, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    git("init", "--quiet", cwd=library)
    commit(write(library / "m.onnx", OLD), cwd=library)
    git("-c", "protocol.file.allow=always", "submodule", "add", library, "sub")
    commit(".")
    commit(write("sub/m.onnx", BREAKING).name, cwd="sub")


def test_a_submodule_is_compared_with_the_commit_that_its_parent_had(submodule, monkeypatch):
    assert verdicts() == {"sub/m.onnx": BROKEN}
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", ".git")
        hook.setenv("GIT_INDEX_FILE", ".git/index")
        assert verdicts() == {"sub/m.onnx": BROKEN}
    monkeypatch.chdir("sub")
    assert (verdicts(), verdicts(against="HEAD~1")) == ({"m.onnx": UNCHANGED}, {"m.onnx": BROKEN})


def test_a_repository_that_only_gits_variables_name(repository, monkeypatch):
    commit(write("models/m.onnx", OLD))
    os.rename(".git", "elsewhere")
    monkeypatch.setenv("GIT_DIR", "elsewhere")
    write("models/m.onnx", BREAKING)
    assert verdicts() == {"models/m.onnx": BROKEN}


def test_a_shallow_clone(repository, monkeypatch):
    commit(write("m.onnx", OLD))
    commit(write("m.onnx", RETRAINED))
    git("clone", "--depth=1", Path.cwd().as_uri(), "clone")
    monkeypatch.chdir("clone")
    write("m.onnx", BREAKING)
    assert verdicts() == {"m.onnx": BROKEN}
    outcome = onnxlint_cli("--against", "HEAD~1")
    assert outcome.status == 2 and "the clone is shallow" in outcome.err


def test_an_old_version_that_lfs_has_not_fetched_is_a_pointer(repository):
    use_lfs()
    write("m.onnx", OLD)
    commit(".")
    shutil.rmtree(".git/lfs/objects")
    write("m.onnx", BREAKING)
    outcome = onnxlint_cli("--against", "HEAD")
    assert outcome.status == 2 and f"git lfs fetch origin {git('rev-parse', 'HEAD').stdout.strip()}" in outcome.out
    assert verdicts("--skip-pointers") == {"m.onnx": NOT_COMPARED}


@pytest.mark.parametrize("content", [b"", OLD.SerializeToString()[:2000], b"<html>"], ids=len)
def test_a_corrupt_old_version_does_not_block_its_repair(store, content):
    Path("m.onnx").write_bytes(content)
    commit(".")
    write("m.onnx", OLD)
    outcome = onnxlint_cli("--against", "HEAD")
    assert outcome.status == 0 and "m.onnx: it was not compared with HEAD: the version there is " in outcome.out


def test_a_model_that_git_ignores_is_said_not_to_be_compared(repository):
    commit(write_text(".gitignore", "build/"))
    assert verdicts(write("build/m.onnx", OLD)) == {"build/m.onnx": NOT_COMPARED}


@pytest.mark.parametrize(
    "against", ["nowhere", "", "--output=written", "--all", "^HEAD", "HEAD:m.onnx", "HEAD~5", "HEAD..HEAD"]
)
@pytest.mark.parametrize("path", ["m.onnx", "empty"])
def test_an_unknown_revision_is_an_error(repository, against, path):
    commit(write("m.onnx", OLD))
    os.mkdir("empty")
    assert onnxlint_cli(f"--against={against}", path).status == 2
    assert not os.path.exists("written")


def test_a_file_does_not_take_the_place_of_a_revision(repository):
    commit(write("m.onnx", OLD))
    write("m.onnx", BREAKING)
    write("HEAD", BREAKING)
    assert verdicts() == {"m.onnx": BROKEN}


def test_no_repository_is_an_error(plain_git):
    outcome = onnxlint_cli("--against", "HEAD", write("m.onnx", OLD))
    assert outcome.status == 2 and "not a git repository" in outcome.err


def test_a_file_needs_no_repository_and_takes_one_model():
    old, new = write("old.onnx", OLD), write("m.onnx", BREAKING)
    assert verdicts(new, against=old) == {"m.onnx": BROKEN}
    assert "takes one model" in onnxlint_cli("--against", old).err
    assert "that file does not exist" in onnxlint_cli("--against", "no.onnx", new).out
    assert "reads as the earlier version" in onnxlint_cli("--against", old, "--fix-to", old, new).err


def test_the_api(repository):
    commit(write("m.onnx", OLD))
    assert onnxlint.check("m.onnx").changes is None
    assert onnxlint.check("m.onnx", against="HEAD").changes["status"] == "unchanged"
    for against in ("HEAD", "m.onnx", Path("m.onnx"), OLD, OLD.SerializeToString()):
        assert not onnxlint.check(BREAKING, against=against, path="m.onnx")
        assert onnxlint.check(OLD, against=against, path="m.onnx").changes["status"] == "unchanged"
    with pytest.raises(ValueError, match="give its path"):
        onnxlint.check(BREAKING, against="HEAD")
    with pytest.raises(ValueError, match="no revision"):
        onnxlint.check("m.onnx", against="nowhere")


def test_the_api_judges_the_model_that_it_is_given_and_not_the_one_at_its_path(committed):
    write("elsewhere.onnx", BREAKING)
    assert not onnxlint.check("elsewhere.onnx", path="models/m.onnx", against="HEAD").ok


def test_an_lfs_object_that_was_cut_short_counts_as_not_fetched(repository):
    use_lfs()
    commit(write("m.onnx", OLD))
    [stored] = Path(".git/lfs/objects").glob("*/*/*")
    stored.unlink()
    stored.write_bytes(OLD.SerializeToString()[:2000])
    write("m.onnx", BREAKING)
    outcome = onnxlint_cli("--against", "HEAD")
    assert outcome.status == 2 and "git lfs fetch" in outcome.out


@pytest.mark.parametrize("index", [0, 100_000, -1])
def test_one_changed_number_in_a_large_model_is_a_change(index):
    text, table = "g (int64[n] ids) => (float[n] y) { y = Gather(w, ids) }", np.zeros(200_000, np.float32)
    old = write("old.onnx", with_weights(text, w=table))
    table[index] = 1
    assert verdicts(write("m.onnx", with_weights(text, w=table)), against=old) == {"m.onnx": ("changed", [])}


def test_a_small_part_of_a_deleted_model_is_no_rename(repository):
    text = "g (int64[n] ids) => (float[n, 512] y) { e = Gather(w, ids)  y = MatMul(e, head) }"
    whole = with_weights(text, head=np.ones((16, 512), np.float32))
    whole.graph.initializer.extend(OLD.graph.initializer)
    commit(write("whole.onnx", whole))
    git("rm", "whole.onnx")
    assert verdicts(write("part.onnx", OLD)) == {"part.onnx": NEW}


def test_a_file_is_the_same_only_if_its_data_is():
    write_with_data("old/m.onnx", "m.onnx.data")
    data = write_with_data("m.onnx", "m.onnx.data")
    assert verdicts("m.onnx", against="old/m.onnx") == {"m.onnx": UNCHANGED}
    data.write_bytes(bytes(256))
    assert verdicts("m.onnx", against="old/m.onnx") == {"m.onnx": ("changed", [])}


def test_copies_that_move_together_each_keep_their_own_past(repository):
    for name in ("a", "b"):
        write(f"old/{name}.onnx", OLD)
    commit(".")
    git("mv", "old", "new")
    files = onnxlint_json("--against", "HEAD").files
    assert [file["changes"]["former_path"] for file in files] == ["old/a.onnx", "old/b.onnx"]


def test_a_model_is_not_called_new_if_a_deleted_one_cannot_be_read(repository):
    use_lfs()
    commit(write("old.onnx", OLD))
    git("rm", "old.onnx")
    shutil.rmtree(".git/lfs/objects")
    assert verdicts(write("m.onnx", BREAKING)) == {"m.onnx": NOT_COMPARED}
