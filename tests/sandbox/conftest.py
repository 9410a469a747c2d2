import pytest

from tests.support.sandboxes import ContainerSite, Rig
from tests.support.site import Site


@pytest.fixture(params=["bubblewrap", pytest.param("container", marks=pytest.mark.slow)])
def backend(request):
    return request.param


@pytest.fixture
def rig(request, backend, tmp_path):
    return Rig(tmp_path, request.getfixturevalue("podman") if backend == "container" else None)


@pytest.fixture
def site(request, backend, tmp_path):
    if backend == "container":
        return ContainerSite(tmp_path, request.getfixturevalue("podman"))
    return Site(tmp_path)
