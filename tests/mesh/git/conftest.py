import sys
from pathlib import Path

import pytest

from tests.mesh.git.repositories import Repository
from tests.support import registries


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path)


@pytest.fixture
def equipped(tmp_path):
    """Its user has the real toolchains, and `just`."""
    repository, just = registries.equipped(tmp_path, Repository), Path(sys.executable).with_name("just")
    assert just.exists(), f"{just} is missing: run `scripts/setup --tests`"
    (tmp_path / "tools/just").symlink_to(just)
    return repository


@pytest.fixture
def registry(equipped):
    with registries.mirrored(equipped) as found:
        yield found
