import pytest

from tests.approvals.helpers import enforce
from tests.support.site import Site


@pytest.fixture
def site(tmp_path):
    return enforce(Site(tmp_path))


@pytest.fixture
def developer_site(tmp_path):
    return Site(tmp_path)
