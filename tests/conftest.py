import os

import pytest
from hypothesis import HealthCheck, settings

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


pytest.register_assert_rewrite("tests.rules.cases", "tests.repair.checks")
