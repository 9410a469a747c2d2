"""Codes, access tokens and refresh tokens."""

from datetime import timedelta

import pytest

from melra.serve.oauth.codes import CODE_LIFE
from melra.serve.oauth.grants import ACCESS_LIFE, MAX_GRANTS_PER_CLIENT, REFRESH_LIFE
from tests.oauth.signing_in import App, refusal

INVALID_GRANT = (400, "invalid_grant")
SECOND = timedelta(seconds=1)


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_verifier": "x" * 43}, "invalid_grant"),
        ({"code_verifier": ""}, "invalid_grant"),
        ({"redirect_uri": "http://127.0.0.1:10/callback"}, "invalid_grant"),
        ({"resource": "https://other.invalid/mcp"}, "invalid_target"),
        ({"grant_type": "client_credentials"}, "unsupported_grant_type"),
    ],
    ids=str,
)
def test_a_code_is_only_for_whoever_asked_for_it(routes, changes, error):
    app = App(routes)
    code = app.code()
    assert refusal(app.redeem(code, **changes)) == (400, error)
    assert routes.admits(app.redeem(code).json())


def test_another_approved_client_can_use_neither_code_nor_refresh_token(routes):
    app, other = App(routes), App(routes)
    other.sign_in()
    code = app.code()
    assert refusal(app.redeem(code, client_id=other.id)) == INVALID_GRANT
    tokens = app.redeem(code).json()
    assert refusal(other.refresh(tokens)) == INVALID_GRANT
    assert routes.admits(app.refresh(tokens).json())


def test_a_code_used_twice_ends_what_it_bought(routes):
    app = App(routes)
    earlier, code = app.sign_in(), app.code()
    tokens = app.redeem(code).json()
    assert routes.admits(tokens)
    assert refusal(app.redeem(code)) == INVALID_GRANT
    assert (routes.admits(tokens), routes.admits(earlier)) == (False, True)


def test_a_code_expires(routes):
    app = App(routes)
    first, second = app.code(), app.code()
    routes.now += CODE_LIFE - SECOND
    assert app.redeem(first).status_code == 200
    routes.now += SECOND
    assert refusal(app.redeem(second)) == INVALID_GRANT


def test_tokens_expire(routes):
    app = App(routes)
    tokens = app.sign_in()
    routes.now += ACCESS_LIFE - SECOND
    assert routes.admits(tokens)
    routes.now += SECOND
    assert not routes.admits(tokens)
    tokens = app.refresh(tokens).json()
    assert routes.admits(tokens)
    routes.now += REFRESH_LIFE
    assert refusal(app.refresh(tokens)) == INVALID_GRANT


def test_a_refresh_token_rotates_and_a_spent_one_ends_its_successors(routes):
    app = App(routes)
    first = app.sign_in()
    second = app.refresh(first).json()
    assert (routes.admits(first), routes.admits(second)) == (False, True)
    assert refusal(app.refresh(first)) == INVALID_GRANT
    assert not routes.admits(second)
    assert refusal(app.refresh(second)) == INVALID_GRANT


def test_one_kind_of_secret_does_not_pass_for_another(routes):
    app = App(routes)
    tokens = app.sign_in()
    for secret in (tokens["refresh_token"], app.code(), app.id, ""):
        assert routes.oauth.caller_of(secret) is None
    assert refusal(app.refresh({"refresh_token": tokens["access_token"]})) == INVALID_GRANT
    assert app.consent(token=tokens["access_token"]).status_code == 403
    assert routes.admits(tokens)


def test_a_token_outlasts_a_restart_and_is_for_one_address(routes):
    app = App(routes)
    tokens = app.sign_in()
    assert routes.another().admits(tokens)
    app.server = routes.another("http://127.0.0.1:7458")
    assert not app.server.admits(tokens)
    assert refusal(app.refresh(tokens)) == INVALID_GRANT


def test_a_client_keeps_only_its_latest_sign_ins(routes):
    app = App(routes)
    oldest, *rest = [app.sign_in() for _ in range(MAX_GRANTS_PER_CLIENT + 1)]
    assert not routes.admits(oldest)
    assert all(map(routes.admits, rest))
