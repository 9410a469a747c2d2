import pytest

from tests.lanes.team import Team


@pytest.fixture
def team(site):
    return Team(site)
