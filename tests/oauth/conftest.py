import httpx2
import pytest
import trio
from starlette.routing import Router

from melra.contract.times import now
from melra.serve.oauth import OAuth


class Routes:
    """The real routes in this process, with no listener, and a clock that the test moves."""

    token = "the-operator-token"

    def __init__(self, home, url="http://127.0.0.1:7457"):
        self.home, self.url, self.now = home, url, now()
        self.file = home / "oauth.json"
        self.oauth = OAuth(home, url, self.token, clock=lambda: self.now)

    def request(self, method, path, *, token, **options):
        async def send():
            transport = httpx2.ASGITransport(Router(self.oauth.routes))
            async with httpx2.AsyncClient(transport=transport) as client:
                return await client.request(method, self.url + path, **options)

        return trio.run(send)

    def admits(self, tokens):
        return self.oauth.caller_of(tokens["access_token"]) is not None

    def another(self, url=None):
        """A second server of the same home."""
        return Routes(self.home, url or self.url)


@pytest.fixture
def routes(site):
    return Routes(site.home)
