"""The hooks, installed from this checkout by the real pre-commit and prek, and run by the real git."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from filelock import FileLock

from tests.measure.models import LARGE, NORM
from tests.programs import call, commit, git, use_lfs
from tests.samples import UPCAST, write_text, write_with_data
from tests.support import CLEAN, FAULTY, onnxlint_cli, run, write


@pytest.fixture(params=["pre-commit", "prek"])
def runner(request):
    return request.param


@pytest.fixture
def use_hook(runner, repository, checkout, shared, monkeypatch):
    monkeypatch.setenv("PRE_COMMIT_HOME", str(shared / "pre-commit"))
    monkeypatch.setenv("PREK_HOME", str(shared / "prek"))
    revision = git("rev-parse", "HEAD", cwd=checkout).stdout.strip()

    def use(hook, *args):
        entry = {"repo": checkout.as_posix(), "rev": revision, "hooks": [{"id": hook, "args": args}]}
        write_text(".pre-commit-config.yaml", json.dumps({"repos": [entry]}))
        git("add", ".pre-commit-config.yaml")
        git("commit", "--no-verify", "-m", "Set the hook", ".pre-commit-config.yaml")
        with FileLock(shared / f"{runner}.lock"):
            call(runner, "install", "--install-hooks")

    return use


@pytest.fixture
def lfs(repository):
    use_lfs()


def committed():
    return set(git("ls-tree", "-r", "--name-only", "HEAD").stdout.splitlines())


def test_a_faulty_model_is_blocked_then_repaired_then_committed(use_hook):
    use_hook("onnxlint")
    path = write("models/m.onnx", FAULTY)
    faulty = path.read_bytes()
    blocked = commit(path)
    assert blocked.returncode == 1
    assert "error[folded-float64]" in blocked.stdout
    assert "the hook `onnxlint-fix`" in blocked.stdout
    assert path.read_bytes() == faulty

    use_hook("onnxlint-fix")
    repaired = commit(path)
    assert repaired.returncode == 1
    assert "git add models/m.onnx" in repaired.stdout
    assert "models/m.onnx" not in committed()

    assert commit(path).returncode == 0
    assert "models/m.onnx" in committed()
    assert git("status", "--porcelain").stdout == ""
    assert run(path, x=[2, 4])[0].tolist() == [1, 2]


def test_awkward_names_reach_the_hook_and_other_files_do_not(use_hook):
    use_hook("onnxlint", "--output-format=concise")
    for name in ("-x.onnx", "with space.onnx", "UPPER.ONNX", "m.onnx.bak"):
        write(name, FAULTY)
    lines = [line.strip() for line in commit(".").stdout.splitlines() if "error[" in line]
    assert sorted(line.partition(",")[0] for line in lines) == ["-x.onnx", "UPPER.ONNX", "with space.onnx"]


def test_a_users_args_keep_the_fix(use_hook):
    use_hook("onnxlint-fix", "--ignore", "scalar-upcast")
    write("faulty.onnx", FAULTY)
    deliberate = write("upcast.onnx", UPCAST).read_bytes()
    assert "Fixed 1 finding in 1 model" in commit(".").stdout
    assert Path("upcast.onnx").read_bytes() == deliberate


@pytest.mark.parametrize("name", ["m.onnx.data", "m.onnx_data"])
@pytest.mark.parametrize("hook", ["onnxlint", "onnxlint-fix"])
def test_a_commit_of_the_data_file_alone_checks_its_model(use_hook, hook, name):
    use_hook(hook)
    data = write_with_data("models/m.onnx", name)
    assert commit("models").returncode == 0
    data.write_bytes(bytes(100))
    blocked = commit(data)
    assert blocked.returncode == 1
    assert f"`{name}` is too short: it has 100 bytes" in blocked.stdout
    data.write_bytes(bytes(256))
    assert commit(data).returncode == 0


def test_an_untracked_data_file_blocks_the_commit_of_its_model(use_hook):
    use_hook("onnxlint")
    data = write_with_data("models/m.onnx", "weights.bin")
    blocked = commit("models/m.onnx")
    assert blocked.returncode == 1
    assert "`weights.bin` is neither tracked nor ignored" in blocked.stdout
    assert commit(data).returncode == 0


def test_an_ignored_data_file_does_not(use_hook):
    use_hook("onnxlint")
    write_with_data("m.onnx", "m.onnx.data")
    assert commit("m.onnx", write_text(".gitignore", "*.data\n")).returncode == 0


def test_the_config_and_its_baseline_apply(use_hook):
    use_hook("onnxlint")
    write("old.onnx", FAULTY)
    write("vendor/theirs.onnx", FAULTY)
    write_text(".onnxlint.yaml", "baseline: known.json\nexclude: vendor\n")
    onnxlint_cli("--write-baseline", "known.json")
    assert commit(".").returncode == 0
    assert commit(write("new.onnx", FAULTY)).returncode == 1


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_a_link_is_fixed_in_its_target(use_hook):
    use_hook("onnxlint-fix")
    Path("m.onnx").symlink_to(write("store/v1", FAULTY))
    assert "git add store/v1" in commit(".").stdout
    assert Path("m.onnx").is_symlink()
    assert commit("store/v1").returncode == 0


def test_a_model_in_git_lfs_is_repaired_and_stays_there(use_hook, lfs):
    use_hook("onnxlint-fix")
    data = write_with_data("m.onnx", "m.onnx.data", scale="double")
    assert "git add m.onnx" in commit(".").stdout
    assert commit("m.onnx").returncode == 0
    assert git("show", "HEAD:m.onnx").stdout.startswith("version https://git-lfs")
    Path("m.onnx").unlink()
    data.unlink()
    git("checkout", "--", ".")
    assert onnx.load("m.onnx").graph.initializer[0].data_type == onnx.TensorProto.FLOAT
    assert run("m.onnx", x=[2] * 64)[0].tolist() == list(range(64))


def test_an_unfetched_lfs_pointer_fails_unless_pointers_are_skipped(runner, use_hook, lfs):
    use_hook("onnxlint")
    assert commit(write("m.onnx", CLEAN)).returncode == 0
    Path("m.onnx").unlink()
    git("checkout", "--", "m.onnx", env=os.environ | {"GIT_LFS_SKIP_SMUDGE": "1"})
    failed = call(runner, "run", "--all-files", check=False)
    assert failed.returncode == 1
    assert "git lfs pull" in failed.stdout
    use_hook("onnxlint", "--skip-pointers")
    assert "Passed" in call(runner, "run", "--all-files").stdout


def test_a_new_sample_alone_has_its_model_measured(use_hook):
    use_hook("onnxlint-measure")
    assert commit(write("m.onnx", NORM.model())).returncode == 0
    np.savez("m.inputs.loud.npz", **LARGE)
    blocked = commit("m.inputs.loud.npz")
    assert blocked.returncode == 1 and "warning[float16-overflow]" in blocked.stdout
    assert "`--measure --fix` repairs 1." in blocked.stdout
