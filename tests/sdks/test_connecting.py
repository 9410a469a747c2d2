"""Starting a supervisor, reaching one, and where a token may go."""

import grp
import json
import os
import socket

import psutil
import pytest

from tests.sdks.driving import Driver, raised, refused_connection
from tests.sdks.stand_in import standing_in
from tests.support import web
from tests.support.listening import TOKEN, listening, until
from tests.support.site import MELRA, file, request

UNAVAILABLE = "MelraUnavailableError"


def started_in(site):
    def is_its(process):
        return (
            process.info["cmdline"][-1:] == ["serve"] and str(site.home) in process.info["environ"].values()
        )

    found = psutil.process_iter(["cmdline", "environ"], ad_value={})
    return [each for each in found if each.info["cmdline"] and each.info["environ"] and is_its(each)]


def test_a_started_supervisor_inherits_the_mode_shows_its_warnings_and_ends_with_the_client(argv, site):
    sdk = Driver(argv, MELRA_MODE="enforced", HOME=str(site.user_home))
    try:
        with sdk.connected(command=MELRA, workspace=site.workspace, data_directory=site.home) as melra:
            policy = melra.capabilities()["policy"]
            assert (policy["mode"], policy["workspaceRoot"]) == ("enforced", str(site.workspace))
            assert (site.home / "melra.sqlite").exists()
            assert "nothing is seen to confine" in sdk.stderr
            assert started_in(site)
        until(lambda: not started_in(site))
        error = raised(melra.capabilities)
        assert (error.kind, error.code) == (UNAVAILABLE, "client_not_open")
    finally:
        sdk.end()


def test_a_supervisor_that_cannot_start_gives_its_own_reason(sdk, site):
    site.set_policy(mutatons="deny")
    error = refused_connection(sdk, command=MELRA, environment=site.environment)
    assert (error.kind, error.code) == (UNAVAILABLE, "policy_invalid")
    assert f"melra: policy_invalid: {error.cause} {error.fix}\n" == site.cli("serve").stderr


@pytest.mark.parametrize(
    ("command", "args", "said"),
    [
        ("/missing/melra", [], "/missing/melra"),
        ("sh", ["-c", "echo out of luck >&2"], "out of luck"),
        ("sleep", ["300"], "no answer in"),
    ],
    ids=["missing", "dead", "silent"],
)
def test_a_command_that_is_no_supervisor_says_what_it_did(sdk, command, args, said):
    error = refused_connection(
        sdk, command=command, args=args, timeout_ms=200 if command == "sleep" else 60_000
    )
    assert (error.kind, error.code) == (UNAVAILABLE, "supervisor_unavailable")
    assert said in error.cause


def test_an_address_with_no_listener_is_unavailable(sdk, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = refused_connection(sdk, url=f"http://127.0.0.1:{closed.getsockname()[1]}")
        closed.listen()
        silent = refused_connection(sdk, url=f"http://127.0.0.1:{closed.getsockname()[1]}", timeout_ms=200)
    assert "no answer in 200 ms" in silent.cause
    path = refused_connection(sdk, socket=tmp_path / "none")
    assert {(each.kind, each.code) for each in (port, silent, path)} == {
        (UNAVAILABLE, "supervisor_unavailable")
    }
    assert "refused" in port.cause.lower()
    assert "ENOENT" in path.cause or "No such file" in path.cause


@pytest.mark.parametrize(
    "options",
    [
        {"url": "ftp://localhost.invalid"},
        {"url": "localhost.invalid:1"},
        {"url": f"http://localhost.invalid/mcp?token={TOKEN}"},
        {"url": f"https://me:{TOKEN}@localhost.invalid"},
        {"url": "https://localhost.invalid", "socket": "/missing"},
        {"url": "https://localhost.invalid", "workspace": "/missing"},
        {"socket": "/missing", "token": f"{TOKEN}\r\nX-Other: 1"},
        {"socket": "/missing", "timeout_ms": 0},
        {"command": "/missing", "args": "serve"},
        {"command": "/missing", "workspace": ""},
        {"command": "/missing", "data_directory": ""},
        {"url": 7457},
        {"token": TOKEN},
    ],
    ids=str,
)
def test_options_that_make_no_sense_are_refused_without_the_token(sdk, options):
    error = refused_connection(sdk, **options)
    assert (error.kind, error.code) == ("MelraError", "usage")
    assert TOKEN not in error.shown


def test_a_token_is_given_and_never_taken_from_the_environment_or_shown(argv, server):
    sdk = Driver(argv, MELRA_HTTP_TOKEN=TOKEN)
    try:
        assert refused_connection(sdk, url=server.url).cause == "The request has no token."
        wrong = refused_connection(sdk, url=server.url, token=f"not-{TOKEN}")
        assert (wrong.kind, wrong.code, wrong.cause) == (UNAVAILABLE, "unauthorized", "The token is wrong.")
        # As it is read from a file.
        with sdk.to(server, token=f"{TOKEN}\n") as melra:
            assert melra.capabilities()["product"] == "MELRA"
            assert "MelraClient" in melra.shown()
            assert TOKEN not in melra.shown() + wrong.shown + sdk.stderr
    finally:
        sdk.end()


def test_a_token_that_a_server_quotes_is_not_in_the_error(sdk):
    def quote(call):
        call.send(
            403, json.dumps({"error": "not_you", "detail": f"Not {call.headers['Authorization']}. Go."})
        )

    with standing_in(quote) as server, sdk.connected(url=server.url, token=TOKEN) as melra:
        error = raised(melra.capabilities)
    assert (error.code, error.cause, error.fix) == ("not_you", "Not Bearer [token].", "Go.")
    assert TOKEN not in error.shown


def test_plain_http_goes_to_no_other_host_unless_told(sdk):
    # It is no loopback address, and yet Linux takes it to this test's own server, through loopback.
    with standing_in(lambda call: call.tool_result({"reached": True})) as server:
        url = f"http://0.0.0.0:{server.server_port}"
        assert refused_connection(sdk, url=url, token=TOKEN).code == "plain_http_refused"
        # As it is read from a variable.
        assert refused_connection(sdk, url=url, unsafe_plain_http="false").code == "plain_http_refused"
        with sdk.connected(url=url, token=TOKEN, unsafe_plain_http=True) as melra:
            assert melra.call_tool("any") == {"reached": True}


@pytest.mark.parametrize("where", ["same origin", "another port"])
def test_no_redirect_is_followed(sdk, where):
    def redirect(call):
        call.send(307, "", Location="/moved" if where == "same origin" else f"{other.url}/mcp")

    with (
        standing_in(lambda call: call.tool_result({})) as other,
        standing_in(redirect) as server,
        sdk.connected(url=server.url, token=TOKEN) as melra,
    ):
        assert raised(melra.capabilities).code == "redirect_refused"
        assert (len(server.seen), other.seen) == (1, [])


def test_no_proxy_is_used_and_a_certificate_is_checked(argv, sdk, tmp_path, monkeypatch):
    monkeypatch.setattr(web, "NAMES", ["localhost"])
    authority, key = web.make_authority(tmp_path)
    with socket.socket() as proxy, standing_in(lambda call: call.tool_result({"over": "TLS"}), key) as server:
        proxy.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        url = f"https://localhost:{server.server_port}"
        untrusted = refused_connection(sdk, url=url, token=TOKEN)
        assert (untrusted.code, "certificate" in untrusted.cause) == ("supervisor_unavailable", True)
        trust = dict.fromkeys(["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"], str(authority))
        trusting = Driver(argv, **trust, https_proxy=address, NODE_USE_ENV_PROXY="1")
        try:
            with trusting.connected(url=url, token=TOKEN) as melra:
                assert melra.call_tool("any") == {"over": "TLS"}
        finally:
            trusting.end()


def test_a_groups_socket_needs_no_token_and_a_client_outlives_a_restart(sdk, site):
    group = ["--socket-group", grp.getgrgid(os.getegid()).gr_name]
    with listening(site, "socket", *group) as listener, sdk.connected(socket=listener.path) as melra:
        task = melra.plan(request(file("write", "a", content="once")))
        listener.stop()
        error = raised(melra.execute, task["id"], task["approval"])
        assert (error.kind, error.code) == (UNAVAILABLE, "supervisor_unavailable")
        listener.start()
        assert melra.execute(task["id"], task["approval"])["task"]["status"] == "verified_success"
