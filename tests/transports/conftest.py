import pytest

from tests.support.listening import listening
from tests.support.site import Site


def shared(tmp_path_factory, transport):
    site = Site(tmp_path_factory.mktemp(transport))
    site.set_policy(circuitBreaker={"threshold": 0})
    site.put("a", "hello")
    return listening(site, transport)


@pytest.fixture(scope="session")
def on_port(tmp_path_factory):
    with shared(tmp_path_factory, "http") as listener:
        yield listener


@pytest.fixture(scope="session")
def on_socket(tmp_path_factory):
    with shared(tmp_path_factory, "socket") as listener:
        yield listener


@pytest.fixture(params=["on_port", "on_socket"])
def listener(request):
    return request.getfixturevalue(request.param)
