import pytest

from tests.support.site import Site
from tests.support.supervisors import open_supervisors


@pytest.fixture
def site(tmp_path):
    """One where a change to a file needs no approval."""
    site = Site(tmp_path)
    site.use_preset("coding")
    site.put("log", "$")
    return site


@pytest.fixture
def careful(site):
    site.set_policy()
    return site


@pytest.fixture(scope="module")
def supervisors():
    with open_supervisors() as opened:
        yield opened
