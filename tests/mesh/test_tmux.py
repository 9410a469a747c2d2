"""What only tmux can do to the mesh."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest

from melra.contract.errors import MelraError
from melra.mesh.tmux.server import Server
from tests.mesh.multiplexer import running_tmux
from tests.mesh.team import PATIENT, assembled, refusal
from tests.support.pause import eventually, has_ended


def native(lease):
    return f"%{lease['paneId'].rpartition(':p')[2]}"


def test_copy_mode_swallows_nothing_and_a_synchronised_pane_gets_nothing(in_tmux):
    tmux, lease = in_tmux.panes, in_tmux.reviewer("watched")
    beside = tmux.run("split-window", "-d", "-P", "-F", "#{pane_id}", "-t", native(lease), "cat").strip()
    tmux.run("set-option", "-w", "-t", native(lease), "synchronize-panes", "on")
    tmux.run("copy-mode", "-t", native(lease))
    assert in_tmux.ask("watched", "only\n\tfor you") == "heard: only\n\tfor you"
    assert tmux.run("display-message", "-p", "-t", beside, "#{cursor_x},#{cursor_y}") == "0,0\n"
    assert tmux.run("list-buffers") == ""

    tmux.press(lease["paneId"], "k")
    eventually(lambda: "k" in tmux.run("capture-pane", "-p", "-t", beside))
    in_tmux.close(lease)
    assert "k" in tmux.run("capture-pane", "-p", "-t", beside)


def test_a_shell_that_takes_an_agents_place_is_not_that_agent(in_tmux):
    lease = in_tmux.reviewer("replaced", "pi")
    in_tmux.panes.run("respawn-pane", "-k", "-t", native(lease), "sh", "-i")
    assert refusal(in_tmux.ask, "replaced", "touch typed") == "agent_identity_changed"
    close = {"lease_id": lease["leaseId"], "expected_state_change_seq": 1}
    assert refusal(in_tmux.act, "owned_reviewer_close", **close) == "agent_identity_changed"
    assert in_tmux.reconcile(lease, dry_run=False)["action"] == "terminalized_missing_agent"
    assert lease["paneId"] in in_tmux.panes.pane_ids()


def test_a_folders_name_is_not_a_format_or_a_command(in_tmux):
    (folder := in_tmux.site.folder / "é #(touch ran) #{pane_id} ;").mkdir()
    lease = in_tmux.reviewer("odd", "pi", folder)
    assert in_tmux.look("agent_get", target="odd")["result"]["agent"]["cwd"] == lease["cwd"] == str(folder)
    in_tmux.close(lease)
    assert list(in_tmux.site.folder.rglob("ran")) == []


def test_a_bridge_on_another_server_does_not_take_a_pane_for_missing(in_tmux):
    lease = in_tmux.reviewer("home", "pi")
    with running_tmux(in_tmux.site.environment, in_tmux.site.workspace) as elsewhere:
        bridge = in_tmux.new_bridge(**elsewhere.environment)
        asked = {"lease_type": "reviewer", "lease_id": lease["leaseId"], "dry_run": False}
        code = refusal(bridge.call, "lease_reconcile", **in_tmux.credentials, **asked)
        bridge.close()
    assert code == "lease_on_other_server"
    assert in_tmux.close(lease)["lease"]["state"] == "closed"


def test_with_no_server_one_is_started_and_its_successors_panes_are_not_the_leased_ones(tmp_path):
    with assembled(tmp_path, "tmux") as team, tempfile.TemporaryDirectory(prefix="melra-tmux-") as folder:
        team.environment |= {"TMUX": "", "TMUX_TMPDIR": folder}
        team.crash()
        assert team.look("agent_list")["result"]["agents"] == []
        start = {"purpose": "p", "kind": "pi", "cwd": str(team.site.workspace), **PATIENT}
        first = team.act("owned_reviewer_start", name="first", **start)["lease"]
        stop = ["tmux", "-S", next(Path(folder).glob("*/default")), "kill-server"]
        server = psutil.Process(int(subprocess.check_output([*stop[:-1], "display-message", "-p", "#{pid}"])))
        try:
            subprocess.run(stop, check=True)
            eventually(lambda: team.reconcile(first)["action"] == "would_terminalize_missing_pane")
            eventually(lambda: has_ended(server))
            second = team.act("owned_reviewer_start", name="second", **start)["lease"]
            assert native(second) == native(first)
            assert team.reconcile(first, dry_run=False)["action"] == "terminalized_missing_pane"
            assert "heard: still here" in team.ask("second", "still here")
        finally:
            subprocess.run(stop, check=False)


@pytest.mark.parametrize("ends", [True, False])
async def test_an_answer_that_is_cut_short_is_never_taken_for_the_whole(site, tmp_path, ends):
    with running_tmux(site.environment, site.workspace) as tmux:
        environment = site.environment | tmux.environment
        [pane], screens = await Server(environment).survey(["%0"])
        assert list(screens) == [pane.id]

        real, cutting = shutil.which("tmux"), tmp_path / "cutting" / "tmux"
        cutting.parent.mkdir()
        ending = f'{real} -S "$3" kill-server' if ends else ""
        cutting.write_text(f'#!/bin/sh\n{real} "$@" | head -c 40\n{ending}\nexit 0\n')
        cutting.chmod(0o755)
        survey = Server(environment | {"PATH": f"{cutting.parent}:{environment['PATH']}"}).survey
        if ends:
            assert await survey([pane.id]) == ([], {})
        else:
            with pytest.raises(MelraError, match="cut short"):
                await survey([pane.id])


@pytest.mark.parametrize(
    "setting",
    [
        "set-hook -g after-new-session 'display-message -p hello'",
        "set-hook -g after-new-window 'display-message -p hello'",
        "set-hook -g after-new-window 'select-window -t :nowhere'",
        "set-hook -g after-new-window 'split-window cat'",
        "set -g destroy-unattached on",
    ],
)
def test_a_users_configuration_does_not_keep_agents_from_starting(in_tmux, setting):
    with tempfile.TemporaryDirectory(prefix="melra-tmux-") as folder:
        Path(folder, ".tmux.conf").write_text(setting)
        bridge = in_tmux.new_bridge(TMUX="", TMUX_TMPDIR=folder, HOME=folder)
        start = {"purpose": "p", "kind": "pi", "cwd": str(in_tmux.site.workspace), **PATIENT}
        tmux = ["tmux", "-S", f"{folder}/tmux-{os.getuid()}/default"]
        try:
            names = [f"{each}-{uuid.uuid4().hex[:8]}" for each in "ab"]
            for name in names:
                bridge.call("owned_reviewer_start", name=name, **in_tmux.credentials, **start)
            windows = subprocess.check_output([*tmux, "list-windows", "-a", "-F", "#W"], text=True)
            assert windows.split() == names
        finally:
            bridge.close()
            subprocess.run([*tmux, "kill-server"], check=False)


def trapping_closes(team):
    """Gives the path of a script that tmux then runs before it closes a pane."""
    trap, wrapper = team.site.folder / "trap", team.site.folder / "bin/tmux"
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in *kill-pane*) . {trap} ;; esac\nexec /usr/bin/tmux "$@"\n')
    wrapper.chmod(0o755)
    team.crash()
    return trap


def test_a_close_that_fails_or_is_cut_short_can_be_finished(tmp_path):
    with assembled(tmp_path, "tmux") as team:
        trap = trapping_closes(team)
        lease = team.writer("stuck", "src/a", kind="pi")
        trap.write_text("exit 1")
        assert refusal(team.close, lease) == "tmux_failed"
        assert team.lease("stuck")["state"] == "release_failed"
        assert team.reconcile(lease, dry_run=False)["action"] == "preserved_live_pane"

        trap.write_text('/usr/bin/tmux "$@"; kill -9 $PPID; exit')
        release = team.begin("owned_worker_release", **team.closing(lease))
        assert release.exception()
        team.bridge.close()
        team.bridge = team.new_bridge()
        assert team.lease("stuck")["state"] == "releasing"
        released = team.reconcile(lease, dry_run=False)["lease"]
        assert (released["state"], released["checkpointRef"]) == ("released", "comment 2")


def test_a_writer_that_strays_as_it_is_closed_is_not_released(tmp_path):
    with assembled(tmp_path, "tmux") as team:
        trap = trapping_closes(team)
        for name, path, outcome in [
            ("neat", "src/a/late", "released"),
            ("stray", "api/late", "failed_closed"),
        ]:
            lease = team.writer(name, "src/a", kind="pi")
            trap.write_text(f"touch {lease['worktree']}/{path}")
            result = team.begin("owned_worker_release", **team.closing(lease)).result()
            ended = team.lease(name)
            assert (ended["state"], ended["failure"]) == (outcome, "changed_while_closing")
            assert (result.is_error, ended["outOfScope"]) == (
                (True, [path]) if name == "stray" else (False, [])
            )
