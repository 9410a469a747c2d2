import pytest

from tests.mesh.git.repositories import Repository


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)
