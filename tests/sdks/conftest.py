import sys

import pytest

from tests.sdks.driving import Driver
from tests.sdks.packages import NODE, PROGRAMS, install_tarball, install_wheel, made_once
from tests.support.listening import listening
from tests.support.site import Site


@pytest.fixture(scope="session")
def venv(tmp_path_factory):
    """The `bin` of an environment that has the wheel."""
    return made_once(tmp_path_factory, "sdk-python", install_wheel) / "venv" / "bin"


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    """A project that has the tarball."""
    return made_once(tmp_path_factory, "sdk-typescript", install_tarball) / "app"


@pytest.fixture(scope="module", params=["python", pytest.param("typescript", marks=pytest.mark.slow)])
def argv(request):
    if request.param == "python":
        return [sys.executable, PROGRAMS / "driver.py", "asyncio"]
    return [NODE, request.getfixturevalue("app") / "driver.mjs"]


@pytest.fixture(scope="module")
def sdk(argv):
    driver = Driver(argv)
    yield driver
    driver.end()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """On a port, under the preset `careful`, which also admits python3."""
    with listening(Site(tmp_path_factory.mktemp("server")), "http") as listener:
        yield listener
