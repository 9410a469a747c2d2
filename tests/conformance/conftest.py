from contextlib import ExitStack
from functools import cache

import pytest

from tests.support.served import served
from tests.support.site import Site


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """Gives a real server in a mode, which the module's tests share."""
    with ExitStack() as stack:

        @cache
        def in_mode(mode):
            site = Site(tmp_path_factory.mktemp(mode))
            site.extra_environment["MELRA_MODE"] = mode
            return stack.enter_context(served(site, "legacy"))

        yield in_mode
