import os
import shutil
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from tests.programs import commit, git
from tests.support import ROOT

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_AMBIENT = (
    "PRE_COMMIT",
    "NO_COLOR",
    "GITHUB_WORKSPACE",
    "CI_PROJECT_DIR",
    "GIT_DIR",
    "GIT_INDEX_FILE",
    "GIT_WORK_TREE",
)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Each test starts in an empty folder, outside any CI job or hook."""
    monkeypatch.chdir(tmp_path)
    for name in _AMBIENT:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def plain_git(monkeypatch):
    """git without the developer's own settings and hooks, and with this environment's programs."""
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture
def repository(plain_git):
    """The test's folder is a git repository."""
    git("init", "--quiet")


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A folder for installs, the same in all pytest-xdist workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "installs"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def checkout(shared, plain_git):
    """This checkout's package and manifests as a repository, so that uncommitted edits are tested too."""
    copy = shared / "checkout"
    with FileLock(shared / "checkout.lock"):
        if not copy.exists():
            shutil.copytree(ROOT / "onnxlint", copy / "onnxlint", ignore=shutil.ignore_patterns("__pycache__"))
            for file in filter(Path.is_file, ROOT.iterdir()):
                if file.name != ".git":  # a file, in a worktree
                    shutil.copy(file, copy)
            git("init", "--quiet", cwd=copy)
            assert commit(".", cwd=copy).returncode == 0
    return copy


pytest.register_assert_rewrite("tests.rules.cases", "tests.repair.checks")
