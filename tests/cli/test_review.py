"""The hook `onnxlint-review`, on real commits to a repository with a source and two variants."""

import shlex
import subprocess
from pathlib import Path

import onnx
import pytest

from tests.cli.test_hooks import committed, use_hook  # noqa: F401 (a fixture)
from tests.programs import call, commit, git, use_lfs
from tests.repository.family import NAMES, export, export_all
from tests.samples import write_text
from tests.support import write


def rename_nodes():
    proto = onnx.load("m.onnx")
    for index, node in enumerate(proto.graph.node):
        node.name = f"/renamed/{index}"
    write("m.onnx", proto)


STOPPED = {
    "a retyped input": (lambda: export_all(edits={"int64": "int32"}), ["interface-changed", "was int64[batch, 4], and is now int32[batch, 4]"]),
    "a renamed output": (lambda: export_all(edits={" y": " out"}), ["interface-changed", "`y` is renamed to `out`"]),
    "a fixed axis": (lambda: export_all(edits={"batch": "1"}), ["interface-changed", "was int64[batch, 4], and is now int64[1, 4]"]),
    "a required input": (lambda: export_all(edits={"ids) =>": "ids, float t) =>"}), ["interface-changed", "`t` is new and has no default"]),
    "a higher opset": (lambda: export("m.onnx", opset=23), ["opset-raised", "from 18 to 23"]),
    "fp16 from another checkpoint": (lambda: export("m_fp16.onnx", 1), ["reference-mismatch", "--> m_fp16.onnx"]),
    "int8 from another checkpoint": (lambda: export("m_int8.onnx", 1), ["reference-mismatch", "--> m_int8.onnx"]),
    "forgotten variants": (lambda: export("m.onnx", 1), ["reference-mismatch", "--> m_fp16.onnx", "likewise: m_int8.onnx"]),
    "a misspelt key alone": (lambda: write_text(".onnxlint.yaml", "refrence: m.onnx"), ["unknown key `refrence`"]),
    "a renamed source": (lambda: git("mv", "m.onnx", "n.onnx"), ["orphaned-variant"]),
    "a deleted source": (lambda: git("rm", "m.onnx"), ["orphaned-variant"]),
    "a shape fault": (lambda: export("m.onnx", columns=7), ["missing-kernel", "refuses a shape"]),
    "a shape fault in fp16": (lambda: export("m_fp16.onnx", columns=7), ["missing-kernel", "refuses a shape"]),
}  # fmt: skip
PASSED = {
    "a new model": lambda: export("other.onnx", 2),
    "retraining, with fresh variants": lambda: export_all(checkpoint=1),
    "another tool's settings": lambda: write_text("pyproject.toml", "[tool.other]"),
    "renamed nodes": rename_nodes,
    "a renamed and an opened axis": lambda: export_all(checkpoint=1, edits={"batch, 4": "n, length"}),
}


@pytest.fixture(params=["pre-commit", "prek"])
def runner(request):
    return request.param


@pytest.fixture(params=["git", "lfs"])
def gate(request, use_hook):  # noqa: F811
    """The hook alone. The models come in the repository's first commit."""
    use_hook("onnxlint-review")
    git("update-ref", "-d", "HEAD")
    if request.param == "lfs":
        use_lfs()
    export_all()
    first = commit(".")
    assert first.returncode == 0 and "Passed" in first.stdout, first.stdout
    assert committed() >= set(NAMES)


def test_bad_changes_are_stopped_and_good_ones_pass(gate):
    for name, (change, phrases) in STOPPED.items():
        change()
        done = commit(".")
        said = " ".join(done.stdout.split())
        assert done.returncode == 1 and [each for each in phrases if each not in said] == [], f"{name}: {done.stdout}"
        git("reset", "--hard", "--quiet")
    for name, change in PASSED.items():
        change()
        done = commit(".")
        assert done.returncode == 0 and "Passed" in done.stdout, f"{name}: {done.stdout}"


def test_a_committed_break_is_stopped_on_a_push_and_its_command_accepts_it(gate, runner, tmp_path_factory):
    call(runner, "install", "--overwrite", "--hook-type", "pre-push")
    git("init", "--bare", remote := tmp_path_factory.mktemp("remote"))
    git("remote", "add", "hub", remote.as_uri())
    git("push", "hub", "HEAD")
    export_all(edits={" y": " out"})
    git("commit", "--all", "--no-verify", "-m", "Break")
    assert call(runner, "run", "--from-ref", "HEAD~", "--to-ref", "HEAD", check=False).returncode == 1
    stopped = git("push", "hub", "HEAD", check=False)
    assert stopped.returncode and stopped.stdout.count("[interface-changed]") == 1
    [command] = (shlex.split(line) for line in stopped.stdout.splitlines() if " --accept " in line)
    assert Path(command[0]).is_absolute()  # it is the one in the hook's own environment
    subprocess.run(command, check=True, capture_output=True)
    assert commit(".").returncode == 0
    git("push", "hub", "HEAD")
