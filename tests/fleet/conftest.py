from contextlib import closing

import pytest

from tests.support import fleet as support


@pytest.fixture
def fleet(tmp_path, postgres):
    with closing(support.Fleet(tmp_path, postgres.new_database())) as made:
        yield made
    made.database.drop()


@pytest.fixture
def target():
    with support.target() as server:
        yield server


@pytest.fixture
def relay(fleet):
    with closing(support.Relay(fleet.database)) as made:
        yield made
