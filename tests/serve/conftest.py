import shutil

import pytest

from tests.support.served import served
from tests.support.site import Site


@pytest.fixture(scope="module", params=["legacy", "auto"])
def era(request):
    return request.param


@pytest.fixture(scope="module")
def shared_server(era, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp(era))
    # One test's failures must not open the breaker on the next.
    site.set_policy(circuitBreaker={"threshold": 0})
    with served(site, era) as server:
        yield server


@pytest.fixture
def mcp(shared_server):
    """A server takes over a second to start, so tests share one, each with its workspace emptied."""
    for entry in shared_server.site.workspace.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    return shared_server
