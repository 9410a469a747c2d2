import signal

import pytest
from hypothesis import settings

from tests.support.podman import podman  # noqa: F401  # A fixture.
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts background jobs with it ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
