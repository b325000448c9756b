import pytest

from tests.programs import git, use_lfs
from tests.repository.family import committed, export_all


@pytest.fixture(params=["git", "lfs"])
def store(request, repository):
    """The test's folder is a repository, with and without Git LFS."""
    git("checkout", "-b", "main")
    if request.param == "lfs":
        use_lfs()
    return request.param


@pytest.fixture
def family(repository):
    """A committed source with two variants, and no config. Returns the commit."""
    git("checkout", "-b", "main")
    export_all()
    return committed()
