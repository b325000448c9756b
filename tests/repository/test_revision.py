"""What git is asked: commits, their files, what differs from them, and the remote."""

import io
import os
import shutil
from pathlib import Path

import pytest

from onnxlint.repository import git as asked
from onnxlint.repository import remote
from onnxlint.repository.git import GitError, UntrackedFiles
from onnxlint.repository.revision import FileDifference, Revision, RevisionResolver
from tests.programs import git
from tests.repository.family import committed
from tests.repository.trees import at, files, link, needs_links
from tests.samples import write_text


def test_a_failure_has_gits_own_words_and_a_missing_git_is_said_to_be(plain_git, monkeypatch):
    with pytest.raises(GitError, match="git says: not a git repository"):
        asked.run(".", "status")
    monkeypatch.setenv("PATH", os.curdir)
    write_text("git", "").chmod(0o755)
    with pytest.raises(GitError, match="git is not installed"):
        asked.run(".", "status")


@pytest.mark.skipif(os.name == "nt", reason="needs file modes")
def test_a_folder_or_a_plain_file_named_git_is_passed_over(plain_git, monkeypatch, tmp_path):
    files("a/git/file", "b/git")
    monkeypatch.setenv("PATH", f"{tmp_path}/a:{tmp_path}/b", prepend=os.pathsep)
    assert asked.run_for_text(".", "--version").startswith("git version")


def test_only_a_revision_names_a_commit(repository):
    head = committed()
    names = ["HEAD", "^HEAD", "--all", "HEAD\0", "nothing"]
    assert [asked.find_commit(".", name) for name in names] == [head, None, None, None, None]


def test_a_merges_other_parents_come_from_its_file_or_from_the_hooks_variables(repository, monkeypatch):
    first, second, _ = committed(), committed(), committed()
    assert at().merged == []
    write_text(".git/MERGE_HEAD", first)
    assert ([parent.commit for parent in at().merged], at("HEAD~1").merged) == ([first], [])
    monkeypatch.setenv(f"GITHEAD_{second}", "topic")
    assert list(map(str.lower, asked.merge_heads("."))) == [second]


def test_a_hooks_variables_hold_only_for_its_own_repository(repository, monkeypatch):
    git("init", "inner")
    files("a/own.txt", "inner/theirs.txt")
    git("add", "theirs.txt", cwd="inner")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/next-index")
    git("add", "a")
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    assert (asked.list_files("a", "*.txt"), asked.list_files("inner")) == (["own.txt"], ["theirs.txt"])
    monkeypatch.setenv("GIT_DIR", ".git")
    assert asked.list_files("a") == ["own.txt"]


def test_a_file_is_untracked_if_it_is_neither_added_nor_ignored(plain_git):
    git("init", "clone")
    write_text("clone/.gitignore", "ignored")
    files("clone/added", "clone/ignored", "clone/a/new", "outside", "broken/.git", "broken/new")
    git("add", "added", cwd="clone")
    untracked = UntrackedFiles()
    paths = ["clone/added", "clone/ignored", "clone/a/new", "outside", "broken/new"]
    assert [path for path in paths if path in untracked] == ["clone/a/new"]


def test_files_of_any_size_are_read_from_the_commit(repository):
    texts = {"a.onnx": "small", "b/c.onnx": "", "d.onnx": "other", "large.onnx": "x" * 1024, "notes": "text"}
    for name, text in texts.items():
        write_text(name, text)
    committed()
    files(*texts, "new.onnx", text="edited")
    git("add", "new.onnx")
    revision = at()
    assert {name: revision.read_file(name).decode() for name in texts} == texts
    assert revision.read_file("b") == revision.read_file("new.onnx") == b""
    assert [revision.read_blob_if_small(revision.tree_entries[name]) for name in ("a.onnx", "large.onnx")] == [
        b"small",
        None,
    ]
    revision.copy_blob_to(revision.tree_entries["a.onnx"], copy := io.BytesIO())
    with open("copy", "wb") as file:
        revision.copy_blob_to(revision.tree_entries["large.onnx"], file)
    assert (copy.getvalue(), Path("copy").read_text()) == (b"small", texts["large.onnx"])


def test_all_changed_models_are_read_with_as_few_calls_of_git_as_one(repository, monkeypatch, tmp_path):
    names = [f"{number}.onnx" for number in range(4)]
    for name in names:
        write_text(name, name * 100)
    committed()
    files(*names, *(f"{name}.folder/file" for name in names))
    log, revisions = tmp_path / ".git/calls", RevisionResolver("HEAD", may_fetch=False)
    monkeypatch.setenv("GIT_TRACE", str(log))
    calls = []
    for name in names:
        revision = revisions.resolve_for_folder(f"{name}.folder")
        assert revision.read_file(name) == name.encode() * 100
        revision.copy_blob_to(revision.tree_entries[name], io.BytesIO())
        calls.append(log.read_text())
    assert len(set(calls)) == 1


def test_a_difference_is_certain_only_if_the_index_shows_it(repository):
    files("same", "touched", "staged", "gone.dvc", "gone", "unwatched", text="old")
    committed()
    os.utime("touched", (0, 0))
    files("staged", "new", "untracked", "unwatched", text="edited")
    git("add", "staged", "new")
    git("update-index", "--assume-unchanged", "unwatched")
    for name in ("gone", "gone.dvc"):
        os.remove(name)
    os.utime(".git/index", (2**31 - 1,) * 2)  # or git distrusts the entries that are as young as the index
    revision, gone = at(), FileDifference(is_deleted=True)
    assert revision.staged_differences == {"new": FileDifference(), "staged": FileDifference()}
    assert revision.working_tree_differences == revision.staged_differences | {
        "touched": FileDifference(is_certain=False),
        "gone": gone,
        "gone.dvc": gone,
    }
    assert revision.deleted_files == ["gone"]
    assert list(filter(revision.is_known_unchanged, ["same", "touched", "unwatched", "untracked"])) == ["same"]


@needs_links
def test_the_index_proves_nothing_of_what_a_link_leads_to(repository):
    link("m.onnx", "../elsewhere.onnx")
    committed()
    assert not at().is_known_unchanged("m.onnx")


def test_a_file_that_was_added_by_force_is_not_ignored(repository):
    write_text(".gitignore", "*.onnx")
    committed()
    files("forced.onnx", "ignored.onnx", "new.txt")
    git("add", "--force", "forced.onnx")
    assert list(filter(at().is_ignored, ["forced.onnx", "ignored.onnx", "new.txt"])) == ["ignored.onnx"]


@pytest.mark.parametrize("name", ["HEAD", "0" * 40, "0" * 64])
def test_before_the_first_commit_every_file_is_new(repository, name):
    files("m.onnx")
    git("add", "m.onnx")
    revision = at(name, "yet/to/be/made")
    assert (revision.commit, revision.tree_entries, revision.working_tree_differences) == (
        None,
        {},
        {"m.onnx": FileDifference()},
    )


def test_a_commit_that_was_not_fetched_has_no_files(repository):
    files("m.onnx")
    committed()
    revision = Revision(os.getcwd(), "1" * 40, is_fetched=False)
    assert (revision.tree_entries, revision.working_tree_differences) == ({}, {"m.onnx": FileDifference()})


def submodule(path, commit, cwd="."):
    """Commit a folder as a submodule at this commit."""
    git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}", cwd=cwd)
    git("commit", "-m", "Submodule", cwd=cwd)


def new_repository(folder):
    git("init", folder)
    git("commit", "--allow-empty", "-m", folder, cwd=folder)
    return git("rev-parse", "HEAD", cwd=folder).stdout.strip()


def test_a_submodules_version_is_the_one_that_its_parent_names(repository, monkeypatch):
    def version(*arguments):
        revision = at(*arguments)
        return revision.commit, revision.is_fetched

    files("sub")
    committed()
    git("rm", "sub")
    committed()
    first, unknown = new_repository("sub"), "1" * 40
    submodule("sub", first)
    submodule("inner", new_repository("sub/inner"), cwd="sub")
    assert version("HEAD", "sub") == (first, True)
    assert version("HEAD~1", "sub") == version("HEAD~2", "sub") == (None, True)
    submodule("sub", unknown)
    assert version("HEAD", "sub") == version("HEAD", "sub/inner") == (unknown, False)
    monkeypatch.chdir("sub")
    assert version("HEAD~1") == (first, True)


def test_a_repository_inside_another_is_no_submodule(repository):
    committed()
    head = new_repository("inner")
    assert at("HEAD", "inner").commit == head


@pytest.mark.parametrize(
    ("remotes", "followed", "expected"),
    [([], "", "origin"), (["b", "c"], "", "b"), (["b", "origin"], ".", "origin"), (["b", "origin"], "b", "b")],
)
def test_the_remote_is_the_one_that_the_branch_follows(repository, remotes, followed, expected):
    git("checkout", "-b", "topic")
    git("config", "branch.topic.remote", followed)
    for name in remotes:
        git("remote", "add", name, "nowhere")
    assert remote.remote_name(".") == expected


@pytest.fixture
def history(plain_git, tmp_path):
    """The commits of `main` in `upstream`, newest first, and a way to clone it. `topic` left it 40 commits ago."""
    git("init", "--initial-branch=main", "upstream")
    stream = "".join(
        f"commit refs/heads/main\nmark :{n}\ncommitter a <a@example.invalid> {n} +0000\ndata 0\n" for n in range(1, 201)
    )
    stream += "commit refs/heads/topic\ncommitter a <a@example.invalid> 300 +0000\ndata 0\nfrom :160\n"
    with write_text("stream", stream).open("rb") as file:
        git("fast-import", cwd="upstream", stdin=file)
    return git("rev-list", "main", cwd="upstream").stdout.split()


def clone(*flags):
    git("clone", "--single-branch", "--branch=topic", *flags, Path("upstream").resolve().as_uri(), "clone")


@pytest.mark.parametrize(
    ("name", "age"), [("main", 0), ("origin/main~3", 3), ("refs/remotes/origin/main^^", 2), ("HEAD~2", 41)]
)
def test_a_shallow_clone_fetches_just_enough_for_a_revision(history, name, age):
    clone("--depth=1")
    with pytest.raises(GitError, match="the clone is shallow"):
        at(name, "clone")
    assert at(name, "clone", may_fetch=True).commit == history[age]
    assert asked.find_commit("clone", history[age + 1]) is None


def test_a_whole_clone_stays_whole_and_fetches_only_revisions(history):
    clone()
    assert remote.find_or_fetch_commit("clone", "main:copy") is None
    assert remote.find_or_fetch_commit("clone", "main") == history[0] and not remote.is_shallow_clone("clone")
    with pytest.raises(GitError, match=r"no revision of the repository .*clone$"):
        at("nothing", "clone")
    with pytest.raises(GitError, match="cannot be fetched from `origin`"):
        at("nothing", "clone", may_fetch=True)
    shutil.move("upstream", "offline")
    assert remote.find_or_fetch_commit("clone", "HEAD~1") == history[40]


def test_a_shallow_clone_is_deepened_only_until_the_branch_point_shows(history):
    clone("--depth=1")
    assert remote.find_or_fetch_merge_base("clone", "nothing") is None
    assert remote.find_or_fetch_merge_base("clone", history[30]) == history[40]
    assert asked.find_commit("clone", history[100]) is None
    assert remote.find_or_fetch_merge_base("clone", history[150]) == history[150]
