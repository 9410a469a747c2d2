"""`run`, `approve`, `inspect`, `resolve` and `policy test`, off a terminal."""

import json
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.commands import approved, error_code, printed, status_of, waiting
from tests.support.pause import Pause, eventually, has_ended
from tests.support.site import MELRA, command, file, request, shell

WRITE = file("write", "a.txt", content="one")


@contextmanager
def paused_run(site):
    """A `melra run` whose command is half way through."""
    pause = Pause()
    task_id = approved(site, pause.operation)
    with subprocess.Popen(
        [MELRA, "run", "--task", task_id],
        env=site.environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            yield task_id, process, pause.reached()
        finally:
            process.kill()


class TestRun:
    def test_a_verified_task_exits_0_and_can_be_inspected(self, site):
        site.put("a.txt", "hello")
        done = printed(site.cli("run", stdin=request(file("read", "a.txt"))))
        assert done.keys() == {"task", "output", "receipt", "certificate"}
        assert done["output"]["content"] == "hello"
        found = printed(site.cli("inspect", done["task"]["id"][:8].upper()))
        assert found == {
            "task": done["task"],
            "receipts": [done["receipt"]],
            "certificate": done["certificate"],
        }

    def test_a_failed_task_exits_2(self, site):
        assert (
            printed(site.cli("run", stdin=request(command("ls", "missing"))), 2)["task"]["status"] == "failed"
        )

    def test_a_task_whose_evidence_misses_exits_2(self, site):
        asked = request(command("pwd"), requiredEvidence=[{"type": "file_exists", "path": "missing"}])
        assert printed(site.cli("run", stdin=asked), 2)["task"]["status"] == "partial"

    def test_a_task_that_needs_approval_exits_3_and_says_what_comes_next(self, site):
        done = printed(site.cli("run", stdin=request(WRITE)), 3)
        assert done.keys() == {"task", "next"}
        assert f"melra approve {done['task']['id'][:8]}" in done["next"]
        assert not (site.workspace / "a.txt").exists()

    def test_a_blocked_task_exits_4(self, site):
        done = printed(site.cli("run", stdin=request(command("sudo", "true"))), 4)
        assert (done.keys(), done["task"]["status"]) == ({"task"}, "policy_blocked")

    def test_a_repeated_idempotency_key_reports_the_first_run(self, site):
        asked = request(command("pwd"), idempotencyKey="once")
        first, second = (printed(site.cli("run", stdin=asked)) for _ in range(2))
        assert (second["task"], second["receipt"]) == (first["task"], first["receipt"])

    def test_unsafe_local_warns_and_its_receipt_names_no_sandbox(self, site):
        done = site.cli("run", "--unsafe-local", stdin=request(WRITE))
        assert printed(done)["receipt"]["sandbox"]["backend"] == "none"
        assert done.stderr.startswith("melra: warning: ")

    @pytest.mark.slow
    def test_an_interrupt_exits_130_and_cancels_the_command(self, site):
        with paused_run(site) as (task_id, process, command_process):
            process.send_signal(signal.SIGINT)
            assert (process.wait(), process.stderr.read()) == (130, b"")
        eventually(lambda: has_ended(command_process))
        assert status_of(site, task_id) == "cancelled"
        assert list(site.workspace.iterdir()) == []


class TestApprove:
    @pytest.mark.slow
    def test_an_approval_runs_nothing_and_then_admits_one_run(self, site):
        site.extra_environment["MELRA_APPROVER"] = "ana"
        task_id = waiting(site, WRITE)
        printed(site.cli("run", "--task", task_id), 3)
        decision = printed(site.cli("approve", task_id[:8], "--yes"))["decision"]
        assert (decision["approver"], decision["channel"]) == ("cli:ana", "out_of_band")
        assert not (site.workspace / "a.txt").exists()
        assert error_code(site.cli("approve", task_id, "--yes")) == "approval_already_decided"
        assert printed(site.cli("run", "--task", task_id))["task"]["approvedBy"]["approver"] == "cli:ana"
        assert (site.workspace / "a.txt").read_text() == "one"
        assert error_code(site.cli("run", "--task", task_id)) == "task_not_executable:verified_success"
        assert error_code(site.cli("approve", task_id)) == "task_not_awaiting_approval:verified_success"

    def test_a_piped_yes_is_no_approval(self, site):
        task_id = waiting(site, WRITE)
        shown = printed(site.cli("approve", task_id, stdin="y\n"), 3)
        assert shown.keys() == {"taskId", "renderDigest", "shownDigest", "contract", "diff", "next"}
        assert shown["contract"]["operation"]["content"] == "one"
        decision = printed(site.cli("approve", task_id, "--yes"))["decision"]
        assert decision["renderDigest"] == shown["renderDigest"]

    def test_a_denial_cancels_the_task(self, site):
        task_id = waiting(site, WRITE)
        assert printed(site.cli("approve", task_id, "--deny"))["task"]["status"] == "cancelled"
        assert error_code(site.cli("run", "--task", task_id)) == "task_not_executable:cancelled"

    async def test_an_expired_challenge_is_not_offered_but_can_be_denied(self, site):
        site.set_policy(approvalTtlMs=1)
        async with site.kernel() as agent:
            task_id = (await agent.plan(WRITE))["id"]
        assert error_code(site.cli("approve", task_id)) == "approval_expired"
        assert printed(site.cli("approve", task_id, "--deny"))["task"]["status"] == "cancelled"

    async def test_a_prefix_of_two_tasks_is_refused(self, site):
        async with site.kernel() as agent:
            # Of seventeen ids, two start with the same hex digit.
            firsts = [(await agent.plan(WRITE))["id"][0] for _ in range(17)]
        shared = max(firsts, key=firsts.count)
        assert error_code(site.cli("approve", shared, "--yes")) == f"task_id_ambiguous:{shared}"

    @pytest.mark.slow
    def test_a_held_change_is_shown_as_a_diff_and_needs_an_approval_of_its_own(self, site):
        task_id = approved(site, shell("echo 'export A=1' >> .envrc"))
        assert "+export A=1" in printed(site.cli("run", "--task", task_id), 3)["diff"]
        assert "+export A=1" in printed(site.cli("approve", task_id), 3)["diff"]
        assert not (site.workspace / ".envrc").exists()
        printed(site.cli("approve", task_id, "--yes"))
        printed(site.cli("run", "--task", task_id))
        assert (site.workspace / ".envrc").read_text() == "export A=1\n"


@pytest.mark.slow
class TestResolve:
    @pytest.mark.parametrize(
        ("flag", "status"), [("--applied", "verified_success"), ("--not-applied", "failed")]
    )
    def test_a_task_whose_supervisor_was_killed_is_settled_once(self, site, flag, status):
        # With no overlay to discard, what the command left is unknown.
        site.set_policy(sandbox={"backend": "none"})
        with paused_run(site) as (task_id, process, command_process):
            assert "task_not_recovery_required:running" in site.cli("resolve", task_id, flag).stderr
            process.kill()
            process.wait()
            eventually(lambda: has_ended(command_process))
        done = printed(site.cli("resolve", task_id[:8], flag))
        assert done["task"]["status"] == status
        assert done["receipt"]["evidence"][-1]["strength"] == "attested"
        assert error_code(site.cli("resolve", task_id, flag)) == f"task_not_recovery_required:{status}"
        assert printed(site.cli("verify"))["verified"]


class TestPolicyTest:
    @pytest.mark.parametrize(
        ("operation", "outcome", "capability", "target"),
        [
            (file("list", "."), "allow", "file.list", "."),
            (WRITE, "confirm", "file.write", "a.txt"),
            (command("sudo", "true"), "deny", "terminal.run", "command:sudo"),
        ],
    )
    def test_any_decision_exits_0_and_nothing_is_recorded(self, site, operation, outcome, capability, target):
        path = site.folder / "request.json"
        path.write_text(json.dumps(request(operation)))
        found = printed(site.cli("policy", "test", "--request", path))
        assert found["decision"]["outcome"] == outcome
        assert found["classified"].items() >= {"capability": capability, "target": target}.items()
        assert ("challenge" in found) == (outcome == "confirm")
        assert printed(site.cli("verify"))["entries"] == 0
