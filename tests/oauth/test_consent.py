"""Registering, and the consent page."""

import json

import pytest

from melra.serve.oauth import allowance, endpoints, grants
from tests.oauth.signing_in import CALLBACK, App, Page, answer_in, refusal, register

ALLOWED = [
    "http://localhost/callback",
    "http://[::1]:8080/callback?client=editor",
    "https://client.invalid/oauth/callback",
    "com.example.editor:/callback",
    "cursor://anysphere.cursor-mcp/oauth/callback",
]
REFUSED = [
    "http://client.invalid/callback",
    "http://localhost.client.invalid/callback",
    "http://localhost@client.invalid/",
    "http://127.0.0.1:99999/",
    "https://user@client.invalid/",
    "https://client.invalid\\@localhost/",
    "https://client.invalid/#fragment",
    "http://localhost/\r\nSet-Cookie: a=b",
    "http://localhost/\n",
    "javascript://x/%0aalert(1)",
    "JavaScript://x/%0aalert(1)",
    "data:/text/html,x",
    "file:///etc/passwd",
    "//client.invalid/",
    "https://client.invalid/" + "x" * 512,
    5,
]


@pytest.mark.parametrize("uri", ALLOWED)
def test_a_code_goes_to_loopback_https_or_an_apps_own_scheme(routes, uri):
    allowed = App(routes, redirect_uris=[uri]).consent()
    assert allowed.headers["location"].startswith(uri)
    assert answer_in(allowed).keys() >= {"code", "state", "iss"}


@pytest.mark.parametrize("uri", REFUSED, ids=lambda uri: ascii(uri)[:50])
def test_no_other_address_can_be_registered(routes, uri):
    assert refusal(register(routes, redirect_uris=[CALLBACK, uri])) == (400, "invalid_redirect_uri")
    assert not routes.file.exists()


@pytest.mark.parametrize("body", [b"", b"[]", b"\xff", b"[" * 20_000, b'{"client_name": 5}'], ids=len)
def test_a_registration_that_is_no_object_has_a_code(routes, body):
    answer = routes.request("POST", "/oauth/register", token=None, content=body)
    assert refusal(answer) == (400, "invalid_client_metadata")


def test_a_client_that_asks_for_a_secret_is_told_that_it_has_none(routes):
    registered = register(routes, token_endpoint_auth_method="client_secret_post").json()
    assert registered["token_endpoint_auth_method"] == "none"
    assert "client_secret" not in registered


def test_only_a_loopback_port_may_differ_from_what_was_registered(routes):
    app = App(routes, redirect_uris=[CALLBACK, "https://client.invalid/callback"])
    elsewhere = "http://127.0.0.1:5555/callback"
    assert app.consent(redirect_uri=elsewhere).headers["location"].startswith(f"{elsewhere}?code=")
    for uri in (
        f"{CALLBACK}/more",
        f"{CALLBACK}?more",
        "http://localhost:9/callback",
        "https://client.invalid:444/callback",
        "",
    ):
        for answer in (app.page(redirect_uri=uri), app.consent(redirect_uri=uri)):
            assert (answer.status_code, answer.headers.get("location")) == (400, None), uri


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": ""}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": ""}, "invalid_request"),
        ({"state": ["one", "two"]}, "invalid_request"),
        ({"state": "line\nbreak"}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"client_id": "nobody"}, "invalid_client"),
        ({"resource": "http://127.0.0.1:7458/mcp"}, "invalid_target"),
    ],
    ids=str,
)
def test_a_bad_request_is_explained_and_never_redirected(routes, changes, error):
    app = App(routes)
    for answer in (app.page(**changes), app.consent(**changes)):
        assert (answer.status_code, answer.headers.get("location")) == (400, None)
        assert error in Page(answer.text).text


def test_what_a_client_chose_stays_text_on_the_page(routes):
    markup = "\"'><img src=x onerror=alert(1)>"
    uri = "https://client.invalid/?a=1&lt=2"
    shown = App(routes, client_name=f"{markup}\u202e\x1b\ud7ff", redirect_uris=[uri]).page(state=markup)
    page = Page(shown.text)
    assert not {"img", "script"} & {tag for tag, _ in page.tags}
    assert f"It calls itself{markup}\n" in page.text
    assert uri in page.text
    assert "goes to a website" in page.text
    assert page.hidden_fields["state"] == markup
    assert routes.token not in shown.text
    policy = shown.headers["content-security-policy"].split("; ")
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy)
    assert (shown.headers["x-frame-options"], shown.headers["cache-control"]) == ("DENY", "no-store")


@pytest.mark.parametrize("token", ["", "the-operator-toke", "é"])
def test_consent_takes_the_operator_token(routes, token):
    app = App(routes)
    answer = app.consent(token=token)
    assert (answer.status_code, answer.headers.get("location")) == (403, None)
    assert "approvedAt" not in routes.file.read_text()
    assert "code" in answer_in(app.consent(token=f" {routes.token}\n"))


def test_denying_tells_the_client_and_needs_no_token(routes):
    answer = answer_in(App(routes).consent(decision="deny", token=""))
    assert answer == {"error": "access_denied", "state": "some state", "iss": routes.url}


@pytest.mark.parametrize("origin", ["https://site.invalid", "http://127.0.0.1:7458", "null"])
def test_another_sites_page_can_neither_register_nor_consent(routes, origin):
    app, body = App(routes), {"redirect_uris": [CALLBACK]}
    for sender, statuses in ((origin, (403, 403)), (routes.url, (201, 303))):
        headers = {"Origin": sender}
        registered = routes.request("POST", "/oauth/register", token=None, json=body, headers=headers)
        assert (registered.status_code, app.consent(headers).status_code) == statuses


def test_guessing_the_token_is_limited_and_the_limit_passes(routes, monkeypatch):
    app = App(routes)
    tries = range(endpoints.WRONG_TOKENS_PER_MINUTE)
    assert {app.consent(token=f"guess {number}").status_code for number in tries} == {403}
    limited = app.consent()
    assert (limited.status_code, limited.headers["retry-after"]) == (429, "60")
    monkeypatch.setattr(allowance, "WINDOW_S", 0)
    assert app.consent().status_code == 303


def test_registering_is_limited(routes):
    assert {register(routes).status_code for _ in range(endpoints.REGISTRATIONS_PER_MINUTE)} == {201}
    assert refusal(register(routes)) == (429, "temporarily_unavailable")


def test_a_flood_of_registrations_pushes_out_no_approved_client(routes, monkeypatch):
    monkeypatch.setattr(allowance, "WINDOW_S", 0)
    tokens, unapproved = App(routes).sign_in(), App(routes)
    for _ in range(grants.MAX_UNAPPROVED):
        newest = App(routes)
    assert len(json.loads(routes.file.read_text())["clients"]) == grants.MAX_UNAPPROVED + 1
    assert routes.admits(tokens)
    assert (unapproved.page().status_code, newest.page().status_code) == (400, 200)


def test_at_the_limit_of_approved_clients_a_new_one_is_refused(routes, monkeypatch):
    monkeypatch.setattr(grants, "MAX_APPROVED", 1)
    first = App(routes)
    tokens = first.sign_in()
    assert "melra clients --revoke" in App(routes).consent().text
    assert routes.admits(tokens)
    assert routes.admits(first.sign_in())
