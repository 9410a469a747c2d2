import pytest

from tests.support.sandboxes import Rig


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)
