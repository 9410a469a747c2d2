"""A real `melra serve --http`, and the official client's OAuth provider."""

import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client
from mcp.client.auth import OAuthClientProvider
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.auth import AuthorizationCodeResult, OAuthClientMetadata

from melra.serve.web.accepting import LINES_PATH
from melra_executors.bridge import PROTOCOL
from tests.oauth.signing_in import CALLBACK, App, Page, answer_in, register
from tests.support.commands import error_code, printed
from tests.support.listening import listening
from tests.support.served import approving
from tests.support.site import Site, call, file, request


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with listening(Site(tmp_path_factory.mktemp("oauth")), "http") as listener:
        yield listener


class Person:
    """Keeps the client's tokens, and fills in the page that it opens."""

    def __init__(self, server, name, host="127.0.0.1"):
        self.server, self.name = server, name
        self.url = server.url.replace("127.0.0.1", host)
        self.tokens = self.client = self.answer = None
        self.consents = 0

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client

    async def _open(self, address):
        async with httpx2.AsyncClient(trust_env=False) as browser:
            page = Page((await browser.get(address)).text)
            assert self.name in page.text
            [action] = [each["action"] for tag, each in page.tags if tag == "form"]
            form = page.hidden_fields | {"token": self.server.token, "decision": "allow"}
            sent = await browser.post(self.url + action, data=form, headers={"Origin": self.url})
        self.answer = answer_in(sent)
        self.consents += 1

    async def _come_back(self):
        return AuthorizationCodeResult(**self.answer)

    @asynccontextmanager
    async def mcp(self, mode="auto"):
        metadata = OAuthClientMetadata(client_name=self.name, redirect_uris=[CALLBACK])
        self.provider = OAuthClientProvider(f"{self.url}/mcp", metadata, self, self._open, self._come_back)
        async with (
            httpx2.AsyncClient(auth=self.provider, trust_env=False, timeout=120) as http,
            Client(streamable_http_client(f"{self.url}/mcp", http_client=http), mode=mode) as client,
        ):
            yield client


@pytest.mark.parametrize(("mode", "host"), [("auto", "127.0.0.1"), ("legacy", "localhost")])
async def test_the_official_client_signs_in_works_and_refreshes(server, mode, host):
    person = Person(server, "My Editor", host)
    async with person.mcp(mode) as client:
        task = await call(client, "melra_plan", **request(file("write", f"{mode}.txt", content="hello")))
        first = person.tokens
        person.provider.context.token_expiry_time = 1
        done = await call(client, "melra_execute", **approving(task))
    assert (server.site.workspace / f"{mode}.txt").read_text() == "hello"
    assert (person.consents, person.tokens.refresh_token == first.refresh_token) == (1, False)
    client_id = person.client.client_id
    assert done["task"]["owner"] == f"oauth:{client_id}"
    assert done["receipt"]["principal"] == f"harness:My Editor#{client_id[:8]}/agent:local"


async def test_a_client_heads_whatever_identity_it_claims(server):
    link = {"kind": "human", "id": "ana"}
    async with Person(server, "Editor").mcp() as client:
        asked = request(file("list", "."), identity={"principal": link, "onBehalfOf": [link] * 6})
        task = await call(client, "melra_plan", **asked)
        assert [each["kind"] for each in task["contract"]["identity"]["onBehalfOf"][:2]] == [
            "harness",
            "human",
        ]
        asked["identity"]["onBehalfOf"].append(link)
        assert (await client.call_tool("melra_plan", asked)).content[0].text == "identity_chain_too_deep"


async def test_two_clients_cannot_see_each_others_tasks(server):
    ana, ben = Person(server, "Editor"), Person(server, "Editor")
    async with ana.mcp() as anas, ben.mcp() as bens:
        task = await call(anas, "melra_plan", **request(file("write", "ana.txt", content="hers")))
        named = {"taskId": task["id"]}
        for tool in ("melra_task_status", "melra_task_cancel", "melra_execute"):
            refused = await bens.call_tool(tool, approving(task) if tool == "melra_execute" else named)
            assert refused.content[0].text == "task_not_found"
        await call(anas, "melra_execute", **approving(task))
        assert len((await call(anas, "melra_receipt", **named))["receipts"]) == 1
        assert await call(bens, "melra_receipt", **named) == {"receipts": []}
    for token, sees in ((ana.tokens.access_token, True), (ben.tokens.access_token, False), (True, True)):
        assert (task["id"] in server.get("/api/tasks", token=token).text) is sees
        assert server.get(f"/api/tasks/{task['id']}", token=token).status_code == (200 if sees else 404)


async def test_revoking_counts_at_once_and_the_client_must_ask_again(server):
    person = Person(server, "Editor")
    async with person.mcp("legacy") as client:
        token = person.tokens.access_token
        assert server.get("/api/tasks", token=token).status_code == 200
        printed(server.site.cli("clients", "--revoke", person.client.client_id))
        assert (server.get("/api/tasks", token=token).status_code, person.consents) == (401, 1)
        await call(client, "melra_capabilities")
        assert person.consents == 2


def test_an_access_token_opens_nothing_that_could_outlast_it_or_be_logged(server):
    token = App(server).sign_in()["access_token"]
    upgrade = {"Connection": "Upgrade", "Upgrade": PROTOCOL}
    assert server.get(LINES_PATH, token=token, headers=upgrade).status_code == 404
    assert server.get(LINES_PATH).json()["error"] == "upgrade_required"
    assert server.get("/api/tasks", token=None, params={"token": token}).status_code == 401
    assert server.get("/api/tasks", token=token).status_code == 200
    assert token not in server.log.read_text()


def test_the_routes_are_behind_the_host_check_and_the_limit_on_bodies(server):
    path = "/.well-known/oauth-authorization-server"
    assert server.get(path, token=None).json()["issuer"] == server.url
    assert server.get(path, token=None, headers={"Host": "rebound.invalid"}).status_code == 403
    assert register(server, client_name="x" * 100_000).status_code == 413


@pytest.mark.parametrize(
    ("transport", "environment"),
    [("http", {"MELRA_MODE": "enforced"}), ("socket", {}), ("http", {"MELRA_HTTP_OAUTH": "0"})],
    ids=["enforced", "socket", "turned off"],
)
def test_where_there_is_no_oauth_not_even_an_earlier_token_counts(site, transport, environment):
    with listening(site, "http") as first:
        token = App(first).sign_in()["access_token"]
        assert first.get("/api/tasks", token=token).status_code == 200
    with listening(site, transport, **environment) as server:
        # As if this server's address had been the one to issue it.
        records = site.home / "oauth.json"
        records.write_text(records.read_text().replace(first.url, server.url))
        refused = server.get("/api/tasks", token=token)
        assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
        assert register(server).status_code == 401
        for path in ("/.well-known/oauth-protected-resource", "/oauth/authorize"):
            assert server.get(path).status_code == 404
    assert len(json.loads(records.read_text())["clients"]) == 1


def test_a_damaged_file_stops_the_server_from_starting(site):
    site.home.mkdir(0o700)
    (site.home / "oauth.json").write_text("{")
    (site.home / "oauth.json").chmod(0o600)
    assert error_code(site.cli("serve", "--http", "--port", "0")) == "oauth_file_damaged"
