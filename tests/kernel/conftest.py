import pytest

from tests.support.supervisors import open_supervisors


@pytest.fixture(scope="module")
def supervisors():
    with open_supervisors() as opened:
        yield opened
