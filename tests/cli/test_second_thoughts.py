"""Taking back an approval, a run, or the truth about one."""

import json
import signal
import subprocess

from melra.contract.canonical import digest
from tests.support.commands import approved, error_code, printed, status_of
from tests.support.records import files, sql, tasks
from tests.support.site import MELRA, command, file, request
from tests.support.supervisors import wait_until

WRITE = file("write", "a", content="x")


def test_a_terminated_run_records_its_end(site):
    site.use_preset("coding")
    assert site.cli("run", stdin=request(file("list", "."))).returncode == 0
    (site.folder / "request").write_text(json.dumps(request(command("sleep", "600", timeoutMs=600_000))))
    argv = [MELRA, "run", "--request", site.folder / "request"]
    with subprocess.Popen(argv, env=site.environment, stdout=subprocess.DEVNULL) as running:
        wait_until(lambda: tasks(site)[-1]["status"] == "running")
        running.send_signal(signal.SIGTERM)
    assert (running.returncode, tasks(site)[-1]["status"]) == (2, "cancelled")


def test_an_approval_can_be_taken_back_until_the_task_starts(site):
    task_id = approved(site, WRITE)
    printed(site.cli("approve", task_id, "--deny"))
    assert error_code(site.cli("run", "--task", task_id)) == "task_not_executable:cancelled"
    assert (status_of(site, task_id), files(site)) == ("cancelled", {})


def test_a_store_rolled_back_past_a_receipt_that_a_task_cites_is_caught(site):
    task_id = approved(site, WRITE)
    [(head,)] = sql(site, "SELECT signed_head FROM chain_heads")
    printed(site.cli("run", "--task", task_id))
    printed(site.cli("verify"))
    sql(site, "DELETE FROM chain_entries WHERE type = 'receipt'")
    sql(site, "UPDATE chain_heads SET signed_head = ?", head)
    assert error_code(site.cli("verify")) == "entry_missing"
    exported = site.cli("export", "--all")
    assert (error_code(exported), '"type":"head"' in exported.stdout) == ("entry_missing", False)


def test_the_export_of_a_failure_cannot_be_made_to_say_success(site):
    failed = printed(site.cli("run", stdin=request(command("ls", "missing"))), 2)
    honest = site.cli("export", failed["task"]["id"]).stdout
    printed(site.cli("verify", "-", stdin=honest))
    for part, change in (
        ("task", {"status": "verified_success"}),
        ("certificate", {"result": "VERIFIED_SUCCESS"}),
        ("certificate", {"evidence": []}),
    ):
        forged = json.loads(honest)
        forged[part] |= change
        del forged["certificate"]["digest"]
        forged["certificate"]["digest"] = digest(forged["certificate"])
        assert error_code(site.cli("verify", "-", stdin=forged)) == "export_mismatch"
