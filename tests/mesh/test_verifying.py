"""What the tools add to a writer's checks: evidence before and after, and a record that outlasts a crash."""

from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trio

from melra.mesh.checks import run_checks
from melra.mesh.verdicts import Wanted
from melra.store.home import workspace_folder
from melra.workspace import lock
from tests.mesh.team import AUTHORITY, refusal, result_of
from tests.support.pause import eventually
from tests.support.records import refused, tasks

# The digits tell this sleep from every other.
SLEEP = ["sleep", "200.7193"]


@pytest.fixture(scope="module")
def writer(in_tmux):
    in_tmux.site.put("check", f"#!/bin/sh\necho checking\n{' '.join(SLEEP)}\ntrue\n", 0o755)
    in_tmux.site.git("commit", "-am", "A check that waits")
    return in_tmux.writer("checked", "src/a", kind="pi")


def begin(team, writer):
    """The call, and its check once that is waiting."""
    call = team.begin("owned_worker_verify", base_commit=writer["baseCommit"], **team.evidence(writer))

    def waiting():
        assert not call.done(), call.result()
        with suppress(psutil.Error):
            children = psutil.Process(team.bridge.pid).children(recursive=True)
            return [each for each in children if each.cmdline() == SLEEP]
        return []

    return call, eventually(waiting)[0]


def last_record(team):
    return team.look("owned_worker_verification_list", controller_id="lead")["records"][-1]


def test_the_lease_can_be_renewed_during_a_run_that_passes(in_tmux, writer):
    call, check = begin(in_tmux, writer)
    assert last_record(in_tmux)["state"] == "running"
    assert "its checks are running" in in_tmux.status()
    in_tmux.act("controller_renew")
    check.terminate()
    result = result_of(call)
    assert "its checks are running" not in in_tmux.status()
    record = result["record"]
    assert (record["state"], record["afterWorktreeSha256"]) == ("passed", record["worktreeSha256"])
    assert "checking" in result["stdoutTail"]
    assert Path(record["attestation"]).is_file()
    assert last_record(in_tmux) == record


def test_a_lease_that_would_expire_during_a_run_is_extended(in_tmux, writer):
    def lease():
        return in_tmux.look("controller_list")["leases"][0]

    first = in_tmux.act("controller_renew", ttl_seconds=60)["lease"]["expiresAt"]
    call, check = begin(in_tmux, writer)
    eventually(lambda: lease()["expiresAt"] > first)
    check.terminate()
    assert (result_of(call)["record"]["state"], lease()["expired"]) == ("passed", False)
    in_tmux.act("controller_renew", ttl_seconds=1800)


def test_a_snapshot_and_a_run_need_the_evidence_as_it_is(in_tmux, writer):
    given = in_tmux.evidence(writer) | {"base_commit": writer["baseCommit"]}
    digest, before = given.pop("expected_worktree_sha256"), in_tmux.look("owned_worker_verification_list")
    snapshot = in_tmux.look("owned_worker_verification_snapshot", controller_id="lead", **given)
    assert (snapshot["worktreeSha256"], snapshot["branch"]) == (digest, "lane/checked")
    for change, code in [
        ({"base_commit": "a" * 40}, "lease_base_mismatch"),
        ({"expected_head": "a" * 40}, "worktree_head_mismatch"),
        ({"expected_worktree_sha256": "a" * 64}, "worktree_content_mismatch"),
        ({"bootstrap_python_locks": ["../requirements.lock"]}, "python_lock_invalid"),
    ]:
        asked = given | {"expected_worktree_sha256": digest} | change
        assert refusal(in_tmux.act, "owned_worker_verify", **asked) == code
    assert in_tmux.look("owned_worker_verification_list") == before


def test_a_worktree_that_changes_meanwhile_invalidates_the_run(in_tmux, writer):
    call, check = begin(in_tmux, writer)
    (added := Path(writer["worktree"], "src/a/late.txt")).touch()
    check.terminate()
    assert result_of(call)["record"]["state"] == "invalidated"
    added.unlink()


def test_a_controller_that_loses_its_lease_stops_its_run(in_tmux, writer):
    call, check = begin(in_tmux, writer)
    in_tmux.use(in_tmux.look("controller_resume", controller_id="lead", **AUTHORITY))
    record = result_of(call)["record"]
    assert (record["state"], record["failure"].partition(":")[0]) == ("invalidated", "controller_fence_stale")
    assert not check.is_running()


@pytest.mark.parametrize("how", ["cancelled", "killed"])
def test_a_run_that_is_cut_short_does_not_stay_running(in_tmux, writer, how):
    call, check = begin(in_tmux, writer)
    call.cancel() if how == "cancelled" else in_tmux.crash()
    eventually(lambda: last_record(in_tmux)["state"] == "invalidated" and not check.is_running())
    if how == "cancelled":
        eventually(lambda: "cancelled" in [each["status"] for each in tasks(in_tmux.site)])


def test_a_turn_meanwhile_invalidates_the_run(in_tmux, writer):
    call, check = begin(in_tmux, writer)
    in_tmux.ask("checked", "anything")
    check.terminate()
    assert result_of(call)["record"]["failure"].startswith("agent_seq_moved")


def test_no_change_set_lands_meanwhile(in_tmux, writer, monkeypatch):
    async def land():
        async with lock.WorkspaceLock(workspace_folder(in_tmux.site.home, Path(writer["worktree"]))):
            return "landed"

    monkeypatch.setattr(lock, "WAIT_SECONDS", 0.05)
    call, check = begin(in_tmux, writer)
    with refused("workspace_locked"):
        trio.run(land)
    check.terminate()
    assert result_of(call)["record"]["state"] == "passed"
    assert trio.run(land) == "landed"


async def test_the_gate_checks_no_other_commit_than_the_one_inspected(in_tmux, writer, tmp_path):
    wanted = Wanted(writer["baseCommit"], False, (), 60, head="a" * 40)
    checked = await run_checks(in_tmux.environment, Path(writer["worktree"]), wanted, tmp_path / "out")
    assert (checked.state, checked.facts["failure"][:22]) == ("preflight_failed", "worktree_head_mismatch")
