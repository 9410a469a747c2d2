import pytest
import trio

from tests.console.chromium import chromium
from tests.console.pages import beside, visiting
from tests.console.showcase import work
from tests.support.listening import listening
from tests.support.site import Site


@pytest.fixture(scope="session")
def worked(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("day"))
    return site, beside(trio.run, work, site)


@pytest.fixture(scope="module")
def day(worked):
    """A supervisor whose home has the showcase's work. No test changes it."""
    site, ids = worked
    with listening(site, "http") as listener:
        listener.ids = ids
        yield listener


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    """A supervisor to whose home a module's tests add."""
    site = Site(tmp_path_factory.mktemp("bench"))
    site.use_preset("coding")
    with listening(site, "http") as listener:
        yield listener


# Not for the session: while Playwright runs it holds this thread's asyncio loop, which other tests need.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    with visiting(browser) as visit:
        yield visit
