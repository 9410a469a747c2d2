import pytest


@pytest.fixture
def site(site):
    site.use_preset("coding")
    return site
