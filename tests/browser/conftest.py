import pytest

from tests.support.browsing import browsing, browsing_site, pages


@pytest.fixture(scope="module")
def web():
    with pages() as served:
        yield served


@pytest.fixture(scope="module")
def other():
    """Another origin, which a page reaches only if a request names it."""
    with pages("other.localhost") as served:
        yield served


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with browsing(browsing_site(tmp_path_factory.mktemp("browser"), maxFileBytes=1_000_000)) as found:
        yield found
