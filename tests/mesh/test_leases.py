"""Starting, adopting and closing agents, and the ways out when something dies."""

import hashlib
from pathlib import Path

import pytest

from tests.mesh.team import AUTHORITY, CLEAN, PATIENT, Refused, do, refusal, result_of
from tests.support.pause import eventually


def outcome(future):
    try:
        return result_of(future)["lease"]
    except Refused as refused:
        return refused.code


def branches(site):
    return set(site.git("branch", "--format=%(refname:short)").split())


def writer_in_own_worktree(team, name, **more):
    """The arguments of the contract's tool, for a worktree that the coordinator's process has made."""
    worktree, head = team.site.folder / f"own-{name}", team.site.git("rev-parse", "main").strip()
    team.site.git("worktree", "add", "-b", name, worktree, "main")
    git = {"worktree": str(worktree), "branch": name, "base_commit": head, "protected_branches": ["main"]}
    expected = {"expected_head": head.upper(), "expected_status_sha256": CLEAN}
    start = {
        "purpose": "p",
        "ticket_ref": "t",
        "name": name,
        "kind": "pi",
        "parent_pane_id": team.panes.root_pane,
    }
    return git | expected | start | AUTHORITY | PATIENT | {"owned_scopes": [name], "locked_scopes": []} | more


def test_of_twenty_racing_writers_with_overlapping_scopes_one_is_admitted(team):
    rivals = [writer_in_own_worktree(team, f"racer{n}", owned_scopes=["race" + "/x" * n]) for n in range(20)]
    bridges = [team.bridge, team.new_bridge()]
    try:
        calls = [
            bridges[n % 2].begin("owned_worker_start", **team.credentials, **each)
            for n, each in enumerate(rivals)
        ]
        outcomes = list(map(outcome, calls))
    finally:
        bridges[1].close()
    [winner] = [each for each in outcomes if each != "scope_conflict"]
    assert set(team.panes.pane_ids()) == {team.panes.root_pane, winner["paneId"]}
    team.close(winner)
    loser = next(each for each in rivals if each["name"] != winner["agentName"])
    team.close(team.act("owned_worker_start", **loser)["lease"])


def test_eight_lanes_from_a_remote_tracking_branch_all_start_and_leave_no_strays(team):
    site = team.site
    site.git("remote", "add", "origin", site.workspace)
    site.git("fetch", "origin")
    before, names = branches(site), [f"par{n}" for n in range(8)]
    start = {"purpose": "p", "kind": "pi", "base": "origin/main", **PATIENT}
    leases = list(
        map(outcome, [team.begin("lane_start", name=each, owned_scopes=[each], **start) for each in names])
    )
    assert [each["state"] for each in leases] == ["active"] * 8
    assert branches(site) - before == {f"lane/{each}" for each in names}
    for lease in leases:
        team.close(lease)


def test_a_writer_is_refused_for_each_thing_that_is_not_as_the_coordinator_says(team):
    good = writer_in_own_worktree(team, "picky", locked_scopes=["api"], shared_scopes=["deps.lock"])
    for change, code in [
        ({"branch": "other"}, "worktree_branch_mismatch"),
        ({"expected_head": "a" * 40}, "worktree_head_mismatch"),
        ({"expected_status_sha256": "a" * 64}, "worktree_status_mismatch"),
        ({"protected_branches": [" picky "]}, "branch_protected"),
        ({"owned_scopes": ["../x"]}, "scope_invalid"),
        ({"owned_scopes": ["api/v1"]}, "scope_conflict"),
        ({"parent_pane_id": "w9:p99"}, "pane_not_found"),
    ]:
        assert refusal(team.act, "owned_worker_start", **good | change) == code
    lease = team.act("owned_worker_start", **good)["lease"]
    assert refusal(team.act, "owned_worker_start", **good | {"name": "second"}) == "worktree_occupied"
    before = branches(team.site)
    assert refusal(team.writer, "picky", "elsewhere") == "agent_name_taken"
    assert refusal(team.writer, "locker", "elsewhere", locked_scopes=["picky/sub"]) == "scope_conflict"
    assert refusal(team.writer, "taker", "deps.lock") == "scope_conflict"
    assert branches(team.site) == before
    team.close(lease)


def test_release_sees_a_further_edit_to_a_file_that_was_dirty_already(team):
    lease = team.writer("dirty", "src/a", kind="pi")
    (edited := Path(lease["worktree"], "src/a/a.txt")).write_text("first")
    seen = team.evidence(lease)
    edited.write_text("second")
    assert team.evidence(lease)["expected_status_sha256"] == seen["expected_status_sha256"]
    assert refusal(team.close, lease, **seen) == "worktree_content_mismatch"
    assert team.close(lease)["lease"]["worktreeSha256"] != seen["expected_worktree_sha256"]
    assert edited.read_text() == "second"


def test_closing_needs_a_quiet_agent_as_last_seen_with_nothing_to_collect(team):
    lease = team.reviewer("busy")
    stale, token = team.seq("busy"), team.tell("busy", do("until('closing')"))
    eventually(lambda: team.look("agent_get", target="busy")["result"]["agent"]["state_change_seq"] > stale)
    [kept] = team.act("owned_reviewer_cleanup", dry_run=False)["results"]
    assert (kept["action"], kept["status"]) == ("preserved", "working")
    team.site.put("closing")
    assert refusal(team.close, lease) == "handoff_outstanding"
    team.act("collect_handoffs", receipts=[token])
    assert refusal(team.close, lease, expected_state_change_seq=stale) == "agent_seq_moved"
    assert [each["action"] for each in team.act("owned_reviewer_cleanup")["results"]] == ["would_close"]
    assert lease["paneId"] in team.panes.pane_ids()

    [done] = team.act("owned_reviewer_cleanup", dry_run=False)["results"]
    closed, output = done["result"]["lease"], done["result"]["terminalOutput"]
    assert (closed["state"], closed["captureSha256"]) == (
        "closed",
        hashlib.sha256(output.encode()).hexdigest(),
    )
    assert "until('closing')" in output
    assert lease["paneId"] not in team.panes.pane_ids()
    assert refusal(team.act, "collect_handoffs", receipts=[token]) == "answer_not_kept"


def test_an_adopted_pane_is_not_enforced_takes_prompts_and_can_be_closed(team):
    cwd = str(team.site.workspace)
    pane_id = team.panes.open_agent("found", "pi", [team.site.folder / "bin/pi"], cwd)
    good = team.adoption("found", pane_id, cwd)
    assert refusal(team.ask, "found", "x") == "target_not_leased"
    for change, code in [
        ({"expected_kind": "codex"}, "agent_identity_mismatch"),
        ({"expected_state_change_seq": 999_999}, "agent_seq_moved"),
        ({"controller_pane_id": pane_id}, "pane_protected"),
        ({"protected_pane_ids": [pane_id]}, "pane_protected"),
    ]:
        assert refusal(team.act, "owned_pane_adopt", **good | change) == code
    lease = team.act("owned_pane_adopt", **good)["lease"]
    assert refusal(team.act, "owned_pane_adopt", **good) == "agent_already_leased"
    [listed] = [each for each in team.look("lease_inventory")["agents"] if each["paneId"] == pane_id]
    assert (listed["leaseStatus"], listed["lease"]["enforced"]) == ("matched", False)
    assert "heard: hello" in team.ask("found", "hello")
    assert team.close(lease)["lease"]["checkpointRef"] == "comment 2"
    assert pane_id not in team.panes.pane_ids()
    # A lease that has ended does not keep its name.
    team.close(team.adopted("found"))


def test_nothing_is_typed_into_the_shell_that_an_adopted_agent_leaves(team):
    lease = team.adopted("quitter")
    team.panes.press(lease["paneId"], "C-c")
    eventually(lambda: team.reconcile(lease)["action"] == "would_terminalize_missing_agent")
    assert refusal(team.ask, "quitter", "touch typed") == "agent_identity_changed"
    assert team.reconcile(lease, dry_run=False)["lease"]["state"] == "closed"
    assert "touch" not in team.panes.screen(lease["paneId"])
    team.panes.kill_pane(lease["paneId"])


def test_a_writer_whose_pane_died_frees_its_name_and_scope_and_keeps_its_work_and_answer(team):
    lease = team.writer("mortal", "src/b")
    assert team.reconcile(lease, dry_run=False)["action"] == "preserved_live_pane"
    token = team.tell("mortal", do("call('write_file', path='src/b/kept', content='work')\n'last words'"))
    eventually(lambda: "collect its answer" in team.status())
    team.panes.kill_pane(lease["paneId"])

    eventually(
        lambda: (
            team.begin("lease_reconcile", lease_type="writer", lease_id=lease["leaseId"]).result().is_error
        )
    )
    assert refusal(team.reconcile, lease, dry_run=False) == "handoff_outstanding"
    assert team.answer(team.act("collect_handoffs", receipts=[token])) == "last words"
    assert team.reconcile(lease)["terminalState"] == "failed_closed"
    assert team.lease("mortal")["state"] == "active"
    assert team.reconcile(lease, dry_run=False)["action"] == "terminalized_missing_pane"
    assert Path(lease["worktree"], "src/b/kept").read_text() == "work"
    assert refusal(team.writer, "mortal", "src/b", kind="pi").startswith("branch_")
    assert "lane/mortal" in branches(team.site)
    team.close(team.writer("mortal", "src/b", kind="pi", branch="mortal-2"))


def test_a_handoff_whose_agent_dies_in_its_turn_is_reported(team):
    lease = team.reviewer("doomed")
    waiting = team.begin("collect_handoffs", receipts=[team.tell("doomed", do("sleep(300)"))])
    team.panes.kill_pane(lease["paneId"])
    assert [each["code"] for each in result_of(waiting)["failed"]] == ["identity_changed"]
    eventually(lambda: team.reconcile(lease, dry_run=False)["lease"]["state"] == "closed")


def test_a_start_that_fails_says_why_and_leaves_nothing(team):
    before = branches(team.site), team.panes.pane_ids(), team.site.git("worktree", "list")
    with pytest.raises(Refused, match="codex") as refused:
        team.writer("absent", "absent", kind="codex")
    assert refused.value.code == "agent_start_failed"
    assert (branches(team.site), team.panes.pane_ids(), team.site.git("worktree", "list")) == before
    assert team.lease("absent")["state"] == "failed_closed"


def test_a_start_that_a_crash_cut_short_is_undone_by_reconciling(team):
    (slow := team.site.folder / "bin/amp").write_text("#!/bin/sh\nexec sleep 300\n")
    slow.chmod(0o755)
    before = branches(team.site), team.panes.pane_ids()
    team.begin("lane_start", purpose="p", name="halfway", kind="amp", owned_scopes=["halfway"], **PATIENT)
    lease = eventually(lambda: (found := team.lease("halfway")) and found["paneId"] and found)
    assert team.reconcile(lease, dry_run=False)["action"] == "preserved_live_pane"
    assert team.look("bridge_status")["reservationLocks"]["writer"]["state"] == "active"
    team.crash()

    assert team.look("bridge_status")["reservationLocks"]["writer"]["state"] == "stale"
    assert refusal(team.writer, "next", "halfway", kind="pi") == "scope_conflict"
    assert team.reconcile(lease, dry_run=False)["action"] == "terminalized_unfinished_start"
    assert (branches(team.site), team.panes.pane_ids()) == before
    assert team.look("bridge_status")["reservationLocks"]["writer"]["state"] == "absent"


def test_an_agent_that_changes_its_folder_or_pane_keeps_its_lease(team):
    lease = team.reviewer("rover", "pi")
    assert "moved:src" in team.ask("rover", do("os.chdir('src')\n'moved:' + os.path.basename(os.getcwd())"))
    if team.backend == "herdr":
        assert team.panes.move_pane(lease["paneId"]) != lease["paneId"]
    assert "heard: again" in team.ask("rover", "again")
    assert team.close(lease)["lease"]["state"] == "closed"


def test_an_adopted_agent_that_is_no_longer_as_leased_is_let_go_and_not_closed(team):
    lease = team.adopted("renamed")
    if team.backend == "herdr":
        team.panes.call("agent.rename", target="renamed", name="mine")
    else:
        team.panes.run("rename-window", "-t", "renamed", "mine")
    assert refusal(team.ask, "renamed", "x") == "agent_identity_changed"
    assert team.reconcile(lease, dry_run=False)["action"] == "terminalized_missing_agent"
    assert "for shortcuts" in team.panes.screen(lease["paneId"])
    team.panes.kill_pane(lease["paneId"])
