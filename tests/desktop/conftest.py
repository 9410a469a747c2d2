from contextlib import closing

import pytest

from tests.support.desktops import UsersDisplay


@pytest.fixture
def display(tmp_path_factory):
    with closing(UsersDisplay(tmp_path_factory.mktemp("x"))) as started:
        yield started
