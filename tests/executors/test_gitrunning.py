"""Git is said to be missing only when it is."""

import pytest

from melra_executors.failure import Failure
from melra_executors.gitrunning import git
from tests.support.trees import GIT_ENVIRONMENT


def version(folder, **variables):
    return git(["version"], str(folder), GIT_ENVIRONMENT | variables, lambda: None)


def test_git_that_is_not_on_path_is_missing(tmp_path):
    assert version(tmp_path).out.startswith(b"git version")
    with pytest.raises(Failure, match=r"^gate_git_missing$"):
        version(tmp_path, PATH=str(tmp_path))


def test_a_folder_that_has_gone_is_named_and_git_is_not_blamed(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        version(tmp_path / "gone")
    assert raised.value.filename == str(tmp_path / "gone")
