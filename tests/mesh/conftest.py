import pytest

from tests.mesh.team import assembled


@pytest.fixture(scope="module", params=["tmux", "herdr"])
def team(request, tmp_path_factory):
    """Shared by a module's tests, which give their agents names and scopes of their own."""
    with assembled(tmp_path_factory.mktemp("team"), request.param) as team:
        yield team


@pytest.fixture(scope="module")
def in_tmux(tmp_path_factory):
    with assembled(tmp_path_factory.mktemp("team"), "tmux") as team:
        yield team
