import pytest

from tests.mesh.herdr.rig import rigged


@pytest.fixture
async def rig(site):
    async with rigged(site) as ready:
        yield ready
