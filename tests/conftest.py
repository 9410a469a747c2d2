import signal

import pytest
from hypothesis import settings

from tests.support.podman import podman  # noqa: F401  # A fixture.
from tests.support.postgres import scratch_server
from tests.support.site import Site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Background jobs ignore one, and `nohup` the other. The programs that tests signal would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

# Their tests run on both stores, unless marked `sqlite`.
ON_BOTH_STORES = ("store", "kernel", "workflows", "memory")


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    has_sites = "tmp_path" in metafunc.fixturenames
    if has_sites and test.path.parent.name in ON_BOTH_STORES and not test.get_closest_marker("sqlite"):
        metafunc.parametrize("store_kind", ["sqlite", "postgres"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    with scratch_server() as server:
        yield server


@pytest.fixture(autouse=True)
def store_kind(request):
    """On `postgres`, each site that the test makes gets a database of its own."""
    if (kind := getattr(request, "param", "sqlite")) == "sqlite":
        yield kind
        return
    server, made = request.getfixturevalue("postgres"), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Site, "new_database", lambda _: made.append(server.new_database()) or made[-1])
        yield kind
    for database in made:
        database.drop()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)
