"""What is said of receipts and of changes is what the store really holds."""

import shlex
import subprocess

import pytest

from melra.serve.console.printed import MAX_CHARS
from melra.workflows.operator import WorkflowOperator
from melra.workflows.runs import Runs
from tests.console.reading import ask, done, found, read, refusal, with_kernel
from tests.console.showcase import start
from tests.support.records import sql
from tests.support.site import command, file, python, sh
from tests.support.workflows import definition, node, op

ENTRY = "UPDATE chain_entries SET line = replace(line, ?, ?) WHERE task_id = ?"
TASK = "UPDATE tasks SET document = replace(document, ?, ?) WHERE id = ?"


@pytest.fixture(scope="module")
def ids(bench):
    return done(bench.site, *(file("write", f"signed-{number}", content="a") for number in range(14)))


def signature(bench, task_id):
    found = read(bench, f"tasks/{task_id}")["signature"]
    return found.get("error", found["valid"])


def test_every_ended_task_of_a_day_is_signed_and_no_other(day):
    waiting = ("hook", "refund")
    assert {signature(day, day.ids[name]) for name in day.ids.keys() - {"release", *waiting}} == {True}
    assert [read(day, f"tasks/{day.ids[name]}")["signature"] for name in waiting] == [None, None]


def test_a_record_or_a_task_that_was_altered_is_not_called_signed(bench, ids):
    site = bench.site
    assert {signature(bench, each) for each in ids} == {True}
    sql(site, ENTRY, '"passed":true', '"passed":false', ids[1])
    sql(site, TASK, "signed-3", "innocent", ids[3])
    sql(site, "DELETE FROM chain_entries WHERE task_id = ?", ids[5])
    sql(site, TASK, "verified_success", "failed", ids[7])
    sql(site, "UPDATE tasks SET status = 'failed' WHERE id = ?", ids[7])
    [(theirs,), (ours,)] = (
        sql(site, "SELECT receipt_id FROM chain_entries WHERE task_id = ?", ids[at])[0] for at in (8, 9)
    )
    sql(site, TASK, ours, theirs, ids[9])
    assert [signature(bench, each) for each in ids[:10]] == [
        *("signature_invalid", "signature_invalid", True, "entry_mismatch", "chain_link_broken"),
        *("entry_missing", True, "entry_mismatch", True, "entry_mismatch"),
    ]
    assert read(bench, f"tasks/{ids[1]}")["record"] == {}


def test_who_approved_and_in_what_mode_is_shown_as_it_was_signed(bench):
    site = bench.site
    asked, held = done(site, file("write", ".envrc", content="a"), sh("mkdir -p a; echo > a/.envrc"))
    for task_id in (asked, held):
        assert site.cli("approve", task_id, "--yes").returncode == 0
        assert site.cli("run", "--task", task_id).returncode == 0
        page = read(bench, f"tasks/{task_id}")
        assert (page["approvedBy"]["channel"], page["mode"]) == ("out_of_band", "developer")
        sql(site, TASK, "out_of_band", "in_band", task_id)
        sql(site, TASK, '"developer"', '"enforced"', task_id)
        assert bench.get(f"/api/tasks/{task_id}").json()["mode"] == "enforced"
        assert read(bench, f"tasks/{task_id}") == page


def test_a_task_whose_plan_does_not_open_is_not_called_signed(bench):
    [task_id] = done(bench.site, command("echo", "true"))
    assert signature(bench, task_id) is True
    sql(bench.site, "DELETE FROM plans WHERE task_id = ?", task_id)
    assert signature(bench, task_id) == "payload_corrupt"


def test_output_is_shown_where_it_is_still_held_and_without_credentials(bench):
    script = "print('x' * 30_000, 'ghp_' + 'k' * 36, 'end'); raise SystemExit('It broke')"
    run_id = with_kernel(bench.site, lambda kernel: start(kernel, definition(op("a", python(script)))))
    [step] = read(bench, f"workflows/{run_id}", node="a")["steps"]
    out, error = read(bench, f"tasks/{step['id']}")["printed"]["streams"]
    assert out["text"].endswith("x [REDACTED_GITHUB_TOKEN] end\n")
    assert (len(out["text"]), out["isCut"]) == (MAX_CHARS, True)
    assert error == {"name": "stderr", "text": "It broke\n", "isCut": False}
    ran, listed = done(bench.site, python(script), file("list", "."))
    assert [read(bench, f"tasks/{each}")["printed"] for each in (ran, listed)] == [{"withheld": "gone"}, None]


def test_the_output_of_a_command_that_saw_hidden_paths_is_withheld(bench):
    site = bench.site
    site.put(".env", "garnet")
    script = "cat .env; mkdir -p b; echo > b/.envrc"
    blind, seeing = done(site, sh(script), sh(script) | {"reveal": [".env"]})
    assert site.cli("approve", seeing, "--yes").returncode == 0
    assert "garnet" in site.cli("run", "--task", seeing).stdout
    assert "streams" in read(bench, f"tasks/{blind}")["printed"]
    assert read(bench, f"tasks/{seeing}")["printed"] == {"withheld": "hidden"}


def test_a_command_is_shown_from_its_sealed_plan_and_as_a_shell_would_take_it(bench):
    words = ["it's", "a'$HOME`x`\"", "'\\n\\\\", "b'\\", "plain"]
    [task_id] = done(bench.site, command("echo", *words))
    sql(bench.site, TASK, "plain", "forged", task_id)
    shown = read(bench, f"tasks/{task_id}")["subject"].removeprefix("echo")
    taken = subprocess.run(["sh", "-c", f"printf '%s\\0' {shown}"], capture_output=True, text=True)
    assert taken.stdout.split("\0")[:-1] == words
    assert len(shown) < len(shlex.join(words))


def test_a_damaged_task_does_not_hide_the_others(bench):
    good, bad = done(bench.site, file("list", "."), file("list", "."))
    sql(bench.site, "UPDATE tasks SET document = '{' WHERE id = ?", bad)
    rows = read(bench, "tasks")["tasks"][:2]
    assert [(row["id"], row["status"]) for row in rows] == [(bad, "damaged"), (good, "verified_success")]
    assert ask(bench, f"tasks/{bad}").json()["error"] == "store_corrupt"

    undecodable, later = done(bench.site, file("list", "."), command("echo", "afterwards"))
    sql(bench.site, "UPDATE tasks SET document = CAST(x'ff' AS TEXT) WHERE id = ?", undecodable)
    assert found(bench, q="afterwards") == [later]
    sql(bench.site, "UPDATE tasks SET document = '{' WHERE id = ?", undecodable)


def test_a_span_is_the_net_of_its_tasks_and_owns_up_to_its_gaps(bench):
    site = bench.site
    first, _ = done(site, sh("mkdir span; echo 1 > span/a; echo 1 > span/brief"), sh("rm span/brief"))
    site.put("span/a", "by hand\n")
    second, dropped, _ = done(site, sh("echo 2 > span/a"), sh("echo 1 > span/old"), sh("touch span/d"))
    sql(site, "UPDATE change_sets SET state = 'expired' WHERE task_id = ?", dropped)
    span = read(bench, "changes", path="SPAN/")
    a, d = span["files"]
    assert (a["diff"], a["taskIds"], a["alsoByOthers"]) == ("@@ -0,0 +1,1 @@\n+2", [first, second], True)
    assert (d["path"], d["alsoByOthers"], span["expired"]) == ("span/d", False, 1)


def test_a_moved_branch_is_listed_and_gits_objects_are_only_counted(day):
    commit = read(day, f"tasks/{day.ids['commit']}/changes")
    assert [each["path"] for each in commit["files"]] == [".git/refs/heads/main"]
    assert commit["ofGit"] > 3


@pytest.mark.parametrize(
    ("path", "query", "code"),
    [
        ("tasks", {"status": "fine"}, "query_invalid"),
        ("tasks", {"before": "-1"}, "query_invalid"),
        ("tasks", {"q": "a" * 1001}, "query_invalid"),
        ("changes", {"from": "٣"}, "query_invalid"),
        ("changes", {"until": "\0"}, "time_invalid"),
        ("tasks/%00", {}, "not_found"),
        ("workflows/abc", {}, "workflow_not_found"),
    ],
)
def test_a_bad_query_gets_its_code(bench, path, query, code):
    assert refusal(ask(bench, path, **query))[1] == code


def test_the_questions_shown_are_those_that_the_operator_can_answer(bench):
    async def work(kernel):
        asks = definition(node("human_input", "ask", prompt="Go?"), id="asks")
        waiting, paused, cancelled = [await start(kernel, asks) for _ in range(3)]
        runs = Runs(kernel.store, None, None)
        await runs.control(paused, "pause")
        await runs.cancel(cancelled)
        return {waiting, paused}, await WorkflowOperator(kernel.store, "operator").questions()

    asking, answerable = with_kernel(bench.site, work)
    shown = {each["runId"] for each in read(bench, "overview")["questions"]}
    assert shown == {each.run.id for each in answerable} >= asking
