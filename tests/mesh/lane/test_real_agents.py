"""The real clients as reviewers, through the mesh's tools, in a tmux that has only loopback and the model."""

import time

import pytest
from anyio.from_thread import start_blocking_portal

from melra.mesh.screens import read_screen
from tests.mesh.lane.real import NAMES, hosting_offline
from tests.mesh.lane.talker import READ_FILE, speech
from tests.mesh.multiplexer import Tmux
from tests.mesh.team import AUTHORITY, Team
from tests.support.pause import eventually
from tests.support.site import Site

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=NAMES)
def team(request, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("real"))
    site.put(READ_FILE, "Read through MELRA.\n")
    site.git("init")
    with hosting_offline(site, request.param) as host, start_blocking_portal("trio") as portal:
        team = Team(site, "tmux", Tmux(host.socket, site.environment, site.workspace), portal)
        try:
            team.use(team.look("controller_acquire", controller_id="lead", ttl_seconds=1800, **AUTHORITY))
            yield team, request.param
        finally:
            # Shown if the test has failed.
            print(*map(team.panes.screen, team.panes.pane_ids()))
            team.bridge.close()


def failure_of(team, receipt):
    [failed] = team.act("collect_handoffs", receipts=[receipt])["failed"]
    return team.receipt(failed["receipt"]).get("failure")


def stops_opencode(panes, pane):
    """It needs Esc twice within seconds, and on a busy machine misses some."""
    # Two at once would be read as one key.
    time.sleep(0.5)
    if read_screen("opencode", "", panes.screen(pane)) in ("ready", "interrupted"):
        return True
    panes.press(pane, "Escape")
    return False


def test_a_real_agent_takes_handoffs_and_gives_whole_answers(team):
    team, kind = team
    lease = team.reviewer("real", kind)
    pane, press = lease["paneId"], team.panes.press
    assert lease["enforced"]

    assert team.ask("real", "One line. SAY-2") == speech(2)
    # Far more than the screen holds.
    assert team.ask("real", "".join(f"Line {n},\tof a prompt\n" for n in range(99)) + "SAY-150") == speech(
        150
    )
    assert "Read through MELRA." in team.ask("real", "READ-1")

    # Codex has no hook for an error, and its screen looks as it does after Esc.
    failure = failure_of(team, team.tell("real", "FAIL-1"))
    assert failure == ("interrupted" if kind == "codex" else "agent_failed")

    receipt = team.tell("real", "WAIT-1")
    eventually(lambda: "esc " in team.panes.screen(pane).rpartition("WAIT-1\n")[2])
    press(pane, "Escape")
    if kind == "opencode":
        eventually(lambda: stops_opencode(team.panes, pane), lambda: team.panes.screen(pane))
    assert failure_of(team, receipt) == ("agent_failed" if kind == "opencode" else "interrupted")

    # Claude Code has put the prompt back in its box, which is the only mark of Esc. The turn stays over.
    press(pane, *["BSpace"] * len("WAIT-1 "))
    eventually(lambda: kind != "claude" or "WAIT" not in team.panes.screen(pane))
    team.seq("real")

    # After an interrupt the mesh clears the box. OpenCode's turn has failed instead, so a person does.
    press(pane, "zzz")
    eventually(lambda: "zzz" in team.panes.screen(pane))
    if kind == "opencode":
        press(pane, "C-c")
    assert team.ask("real", "SAY-1") == speech(1)
    assert "SAY-1" in (screen := team.panes.screen(pane))
    assert "zzz" not in screen

    # In shell mode a message would be run.
    before = team.panes.screen(pane)
    press(pane, "!")
    eventually(lambda: read_screen(kind, "", team.panes.screen(pane)) == "unknown", lambda: before)
    [refused] = team.act("handoff", target="real", message="echo RAN-$((6*7))")["failed"]
    assert (refused["error"], "RAN" in team.panes.screen(pane)) == ("delivery_refused", False)

    assert team.close(lease)["lease"]["state"] == "closed"
    eventually(lambda: not any((team.site.home / "mesh" / "homes").iterdir()))
