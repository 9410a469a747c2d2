"""A client may give up on its `server/discover`, and go on to the older handshake."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.support.site import MELRA
from tests.transports.wire import Bridged, bridged, initialize, rpc

ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
PROBE = rpc("server/discover", "probe", _meta=ENVELOPE)


@contextmanager
def started(site, *command):
    pipe = subprocess.PIPE
    with subprocess.Popen([MELRA, *command], env=site.environment, stdin=pipe, stdout=pipe) as process:
        yield Bridged(process)


@pytest.mark.parametrize("command", ["serve", "mesh serve", "connect"])
def test_the_older_handshake_is_accepted_after_a_probe_that_was_answered_late(request, site, command):
    if command == "connect":
        connected = bridged(request.getfixturevalue("on_socket").path)
    else:
        connected = started(site, *command.split())
    with connected as server:
        server.send(PROBE, initialize())
        assert "2026-07-28" in server.receive()["result"]["supportedVersions"]
        assert server.receive()["result"]["protocolVersion"] == "2025-11-25"
        server.send(rpc("notifications/initialized"))
        assert server.ask(rpc("tools/list", 1))["result"]["tools"]


def test_the_first_request_that_is_no_probe_settles_the_era(on_socket):
    with bridged(on_socket.path) as server:
        unknown = ENVELOPE | {"io.modelcontextprotocol/protocolVersion": "2999-01-01"}
        refused = server.ask(rpc("server/discover", 1, _meta=unknown))
        assert "2026-07-28" in refused["error"]["data"]["supported"]
        assert "error" in server.ask(rpc("server/discover", 2))
        first = server.ask(PROBE)
        assert server.ask(rpc("tools/list", 3, _meta=ENVELOPE))["result"]["tools"]
        assert server.ask(PROBE) == first
        assert "handshake is not accepted" in server.ask(initialize())["error"]["message"]
