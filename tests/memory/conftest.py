import pytest

from tests.memory.remembering import Mind


@pytest.fixture
def site(site):
    site.use_preset("coding")
    return site


@pytest.fixture
async def mind(site):
    async with site.kernel() as agent:
        yield Mind(agent.kernel)
