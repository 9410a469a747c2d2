"""`oauth.json`, and `melra clients`."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from melra.contract.errors import MelraError
from melra.serve.oauth import records
from tests.oauth.signing_in import CALLBACK, App, refusal, register
from tests.support.commands import error_code, printed
from tests.support.tmux import on_terminal


def test_the_home_holds_no_secret_and_is_private(routes):
    app = App(routes)
    code = app.code()
    tokens = app.redeem(code).json()
    kept = b"".join(path.read_bytes() for path in routes.home.iterdir()).decode()
    assert app.id in kept
    for secret in (code, routes.token, tokens["access_token"], *tokens["refresh_token"].split(".")):
        assert secret not in kept
    assert (routes.home.stat().st_mode & 0o777, routes.file.stat().st_mode & 0o777) == (0o700, 0o600)


DAMAGE = {
    "empty": ("", "oauth_file_damaged"),
    "cut short": ('{"version": 1, "clients": [{"id', "oauth_file_damaged"),
    "another program's": ('{"clients": {}}', "oauth_file_damaged"),
    "wrong shape": ('{"version": 1, "clients": [5]}', "oauth_file_damaged"),
    "deep": ("[" * 100_000, "oauth_file_damaged"),
    "newer": ('{"version": 2}', "oauth_file_too_new"),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_file_admits_nobody_and_is_never_overwritten(site, routes, case):
    content, code = DAMAGE[case]
    tokens = App(routes).sign_in()
    whole = routes.file.read_bytes()
    routes.file.write_text(content)
    assert not routes.admits(tokens)
    assert register(routes).json()["error_description"].startswith(code)
    assert error_code(site.cli("clients", "--revoke", "all")) == code
    with pytest.raises(MelraError, match=code):
        routes.another()
    assert routes.file.read_text() == content
    routes.file.write_bytes(whole)
    assert routes.admits(tokens)


def test_a_file_that_an_editor_saved_still_reads(routes):
    tokens = App(routes).sign_in()
    routes.file.write_bytes(routes.file.read_text().replace("\n", "\r\n").encode("utf-16"))
    assert routes.admits(tokens)


def test_a_file_that_others_can_write_or_a_pipe_is_refused(site, routes):
    tokens = App(routes).sign_in()
    routes.file.chmod(0o660)
    assert not routes.admits(tokens)
    assert error_code(site.cli("clients")) == "oauth_file_too_open"
    routes.file.unlink()
    os.mkfifo(routes.file)
    assert error_code(site.cli("clients")) == "oauth_file_damaged"


def test_servers_that_write_at_once_lose_nothing(routes):
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda _: App(routes.another()).id, range(24)))
    assert {client["id"] for client in json.loads(routes.file.read_text())["clients"]} == ids


def test_a_lock_that_is_never_given_up_has_a_code(routes, monkeypatch):
    monkeypatch.setattr(records, "_LOCK_WAIT_S", 0)
    with records.RecordFile(routes.home).changing():
        assert register(routes).json()["error_description"].startswith("oauth_file_locked")
    assert register(routes).status_code == 201


def test_with_no_clients_no_home_is_made(site):
    assert printed(site.cli("clients")) == {"clients": []}
    assert printed(site.cli("clients", "--revoke", "all")) == {"revoked": []}
    assert error_code(site.cli("clients", "--revoke", "3f2a")) == "oauth_client_not_found"
    assert not site.home.exists()


def test_the_list_says_who_is_approved(site, routes):
    approved, waiting = App(routes), App(routes, client_name="Stranger\x1b]0;owned\x07")
    approved.sign_in()
    first, second = printed(site.cli("clients"))["clients"]
    assert first.keys() == {"id", "name", "redirectUris", "registeredAt", "approvedAt"}
    assert (first["id"], first["redirectUris"], "approvedAt" in second) == (approved.id, [CALLBACK], False)
    with on_terminal(site, "clients") as terminal:
        assert terminal.exit_code() == 0
        rows = [line.split() for line in terminal.transcript().splitlines()[1:3]]
        assert [row[:2] for row in rows] == [[approved.id[:8], "yes"], [waiting.id[:8], "no"]]
        assert terminal.title() != "owned"


def test_revoking_ends_tokens_and_codes_of_that_client_alone(site, routes):
    app, other = App(routes), App(routes)
    tokens, code, others = app.sign_in(), app.code(), other.sign_in()
    assert printed(site.cli("clients", "--revoke", app.id[:8])) == {"revoked": [app.id]}
    assert (routes.admits(tokens), routes.admits(others)) == (False, True)
    assert refusal(app.refresh(tokens)) == refusal(app.redeem(code)) == (400, "invalid_grant")
    # It can ask again, which brings back nothing of before.
    routes.now += timedelta(seconds=1)
    again = app.sign_in()
    assert (routes.admits(again), routes.admits(tokens)) == (True, False)
    assert refusal(app.redeem(code)) == (400, "invalid_grant")
    assert printed(site.cli("clients", "--revoke", "all")) == {"revoked": [app.id, other.id]}
    assert not routes.admits(again) and not routes.admits(others)


def test_a_start_that_fits_two_ids_revokes_neither(site, routes):
    starts = [App(routes).id[0] for _ in range(17)]
    shared = max(starts, key=starts.count)
    assert error_code(site.cli("clients", "--revoke", shared)) == "oauth_client_id_ambiguous"
