"""The tools, through the official client, in both eras."""

import hashlib
import json
import uuid

import pytest

from tests.support.pause import Pause, eventually, has_ended
from tests.support.served import approving
from tests.support.site import command, file, request, shell

WRITE = file("write", "n.md", content="done")
NO_SUCH_ID = str(uuid.UUID(int=1))


def digest(value):
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return hashlib.sha256(text.encode()).hexdigest()


def files(server):
    return sorted(path.name for path in server.site.workspace.iterdir())


class TestTaskTools:
    def test_a_plan_has_the_contracts_shape_and_runs_nothing(self, mcp):
        plan = mcp.plan(WRITE)
        operation = WRITE | {"encoding": "utf8", "recursive": False}
        action = digest({"taskId": plan["id"], "operation": operation})
        assert plan["status"] == "awaiting_approval"
        assert plan["request"]["operation"] == operation
        assert plan["request"]["budget"] == {"maxSteps": 10, "maxDurationMs": 120000, "maxRetries": 2}
        assert plan["policyDecision"] == {
            "outcome": "confirm",
            "effect": "mutate",
            "risk": "medium",
            "reason": "explicit_approval_required",
            "policyVersion": "1",
            "traits": [],
        }
        assert plan["approval"].keys() == {"approvalId", "taskId", "actionDigest", "phrase", "expiresAt"}
        assert plan["approval"]["actionDigest"] == action
        assert plan["approval"]["phrase"] == f"APPROVE {action[:12]}"
        assert (
            plan["contract"].items()
            >= {
                "contractVersion": "2025-11-25",
                "taskId": plan["id"],
                "identity": {"principal": {"kind": "agent", "id": "local"}, "onBehalfOf": []},
                "capability": "file.write",
                "operation": operation,
                "target": "n.md",
                "executionGuarantee": "at-most-once",
                "postconditions": plan["request"]["requiredEvidence"],
                "policy": plan["policyDecision"],
                "authorization": plan["approval"],
                "metadata": {"goal": "test"},
            }.items()
        )
        assert files(mcp) == []

    def test_an_execution_has_the_contracts_shape(self, mcp):
        plan = mcp.plan(WRITE)
        done = mcp.execute(plan)
        assert (mcp.site.workspace / "n.md").read_text() == "done"
        assert done.keys() == {"task", "output", "receipt", "certificate"}
        assert (
            done["output"].items()
            >= {
                "written": True,
                "path": "n.md",
                "size": 4,
                "sha256": hashlib.sha256(b"done").hexdigest(),
                "execution": {"attempts": 1, "retried": False},
            }.items()
        )
        assert (
            done["receipt"].items()
            >= {
                "schemaVersion": "1.0.0",
                "taskId": plan["id"],
                "principal": "agent:local",
                "success": True,
                "inputDigest": digest(plan["request"]["operation"]),
            }.items()
        )
        assert done["task"]["receiptIds"] == [done["receipt"]["receiptId"]]
        certificate = done["certificate"]
        assert certificate["result"] == "VERIFIED_SUCCESS"
        assert certificate.pop("digest") == digest(certificate)

    def test_status_and_receipts_outlive_the_call(self, mcp):
        done = mcp.execute(mcp.plan(WRITE))
        task_id, receipt_id = done["task"]["id"], done["receipt"]["receiptId"]
        kept = {"receipts": [done["receipt"]], "certificate": done["certificate"]}
        assert mcp.call("melra_task_status", taskId=task_id) == done["task"]
        assert done["task"]["request"]["operation"]["content"] == "[REDACTED_SENSITIVE_FIELD]"
        assert mcp.call("melra_receipt", taskId=task_id) == kept
        assert mcp.call("melra_receipt", taskId=NO_SUCH_ID, receiptId=receipt_id) == kept
        assert mcp.call("melra_receipt", taskId=NO_SUCH_ID) == {"receipts": []}

    def test_a_denial_is_a_result_and_not_an_error(self, mcp):
        plan = mcp.plan(command("sudo", "true"))
        assert (plan["status"], plan["policyDecision"]["reason"]) == (
            "policy_blocked",
            "command_not_allowlisted",
        )
        assert mcp.execute(plan).keys() == {"task"}

    def test_a_failure_is_a_result_and_not_an_error(self, mcp):
        done = mcp.execute(mcp.plan(file("read", "missing.txt")))
        assert done["task"]["status"] == "failed"
        assert done["task"]["error"].startswith("ENOENT")
        assert "output" not in done

    def test_a_refusal_is_a_bare_code_and_then_advice_and_leaves_the_task_as_it_was(self, mcp):
        plan = mcp.plan(WRITE)
        right = approving(plan)

        def code_of(tool, **arguments):
            code, advice = mcp.refused(tool, **arguments)
            assert advice.count(". ") >= 1, "a cause and a fix"
            return code

        def answering(**wrong):
            return code_of("melra_execute", taskId=plan["id"], approval=right["approval"] | wrong)

        assert code_of("melra_execute", taskId=plan["id"]) == "approval_required"
        assert answering(phrase="APPROVE") == "approval_phrase_mismatch"
        assert answering(approvalId=NO_SUCH_ID) == "approval_id_mismatch"
        for tool in ("melra_execute", "melra_task_status", "melra_task_cancel"):
            assert code_of(tool, taskId=NO_SUCH_ID) == "task_not_found"
        assert code_of("melra_receipt", receiptId=NO_SUCH_ID) == "receipt_not_found"
        assert files(mcp) == []
        assert mcp.execute(plan)["task"]["status"] == "verified_success"
        assert code_of("melra_execute", **right) == "task_not_executable:verified_success"

    def test_an_operators_approval_stands_in_for_the_phrase(self, mcp):
        plan = mcp.plan(WRITE)
        assert mcp.site.cli("approve", plan["id"], "--yes").returncode == 0
        done = mcp.call("melra_execute", taskId=plan["id"])
        assert done["certificate"]["approvalChannel"] == "out_of_band"

    def test_a_result_larger_than_a_pipe_arrives_whole_among_others(self, mcp):
        contents = {f"{number}.txt": f"{number} é 😀\n" * 30_000 for number in range(4)}
        for name, content in contents.items():
            mcp.site.put(name, content)
        calls = {name: mcp.start("read_file", path=name) for name in contents}
        results = {name: json.loads(call.result().content[0].text) for name, call in calls.items()}
        assert {name: result["result"]["content"] for name, result in results.items()} == contents


class TestHarnessTools:
    def test_reads_answer_at_once(self, mcp):
        mcp.site.put("src/a.txt", "hello")
        read = mcp.call("read_file", path="src/a.txt")
        assert read.keys() == {"status", "taskId", "result"}
        assert (read["status"], read["result"]["content"]) == ("verified_success", "hello")
        assert mcp.call("list_files", path=".")["result"]["entries"] == [{"name": "src", "type": "directory"}]
        assert len(mcp.call("list_files", path=".", recursive=True)["result"]["entries"]) == 2

    def test_a_write_waits_for_its_phrase(self, mcp):
        asked = mcp.call("write_file", path="a.txt", content="one")
        answer = {"taskId": asked["taskId"], "phrase": asked["phrase"]}
        assert asked.keys() == {"status", "taskId", "reason", "phrase", "expiresAt", "next"}
        assert mcp.refused("approve", **answer | {"phrase": "yes"})[0] == "approval_phrase_mismatch"
        assert files(mcp) == []
        assert mcp.call("approve", **answer)["status"] == "verified_success"
        assert (mcp.site.workspace / "a.txt").read_text() == "one"
        again = mcp.call("approve", **answer)
        assert again == {"status": "blocked", "taskId": asked["taskId"], "reason": "no_approval_pending"}

    def test_a_move_replaces_its_destination_only_when_told_to(self, mcp):
        mcp.site.put("a.txt", "a")
        target = mcp.site.put("b.txt", "b")
        blocked = mcp.call("move_file", path="a.txt", destination="b.txt")
        assert (blocked["status"], blocked["reason"]) == ("blocked", "file_destination_exists")
        assert mcp.approved("move_file", path="a.txt", destination="b.txt", overwrite=True)["result"]["moved"]
        assert (files(mcp), target.read_text()) == (["b.txt"], "a")

    def test_a_folder_is_deleted_with_its_contents(self, mcp):
        mcp.site.put("folder/a.txt")
        assert mcp.approved("delete_file", path="folder", recursive=True)["status"] == "verified_success"
        assert files(mcp) == []

    def test_a_command_gets_its_folder_and_variables(self, mcp):
        mcp.site.put("sub/a.txt")
        code = "import os; print(os.listdir(), os.environ['COLOUR'])"
        done = mcp.approved(
            "run_command", command="python3", args=["-c", code], cwd="sub", env={"COLOUR": "red"}
        )
        assert done["result"]["stdout"] == "['a.txt'] red\n"

    def test_even_a_command_that_only_reads_is_held_to_exit_code_0(self, mcp):
        done = mcp.call("run_command", command="pwd")
        [receipt] = mcp.call("melra_receipt", taskId=done["taskId"])["receipts"]
        assert [item["type"] for item in receipt["evidence"]] == ["exit_code"]

    def test_a_failed_command_carries_an_error_a_note_and_its_output(self, mcp):
        done = mcp.call("run_command", command="ls", args=["missing"])
        assert (done["status"], done["error"]) == ("failed", "not_verified")
        assert "exit code is 2" in done["note"]
        assert "missing" in done["result"]["stderr"]

    def test_a_protected_change_asks_again_with_its_diff(self, mcp):
        operation = shell("echo 'export A=1' > .envrc")
        held = mcp.approved("run_command", command=operation["command"], args=operation["args"])
        assert (held["status"], held["paths"]) == ("approval_required", [".envrc"])
        assert "+export A=1" in held["diff"]
        assert files(mcp) == []
        assert (
            mcp.call("approve", taskId=held["taskId"], phrase=held["phrase"])["status"] == "verified_success"
        )
        assert files(mcp) == [".envrc"]


class TestArguments:
    @pytest.mark.parametrize(
        ("tool", "arguments", "named"),
        [
            ("no_such_tool", {}, "no_such_tool"),
            ("melra_capabilities", {"verbose": True}, "`verbose`"),
            ("melra_plan", {"goal": "test"}, "`operation` is missing"),
            ("melra_plan", request(WRITE, budgt={}), "did you mean `budget`"),
            ("melra_plan", request(file("read", "a", colour="red")), "`operation.colour`"),
            ("melra_plan", request(file("read", 5)), "`operation.path` must be a string"),
            ("melra_plan", request(command("ls", 5)), "`operation.args[0]`"),
            ("melra_plan", request("{not json"), "`operation` must be an object"),
            ("melra_execute", {"taskId": "abc"}, "`taskId`"),
            ("melra_execute", {"task_id": NO_SUCH_ID}, "did you mean `taskId`"),
            ("melra_task_status", {"taskId": NO_SUCH_ID, "waitMs": -1}, "`waitMs`"),
            ("melra_receipt", {}, "`receiptId`"),
            ("write_file", {"path": "a", "content": {"a": 1}}, "`content` must be a string"),
            ("write_file", {"path": "a", "content": "x" * 200_001}, "200000"),
            ("read_file", {"path": "a", "action": "delete"}, "`action`"),
            ("list_files", {"path": ".", "recursive": 1}, "`recursive` must be a boolean"),
            ("run_command", {"command": "ls", "args": "-l"}, "`args` must be a list"),
            ("run_command", {"command": "ls", "args": "[" * 5000}, "`args` must be a list"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_bad_arguments_are_named(self, mcp, tool, arguments, named):
        [text] = mcp.refused(tool, **arguments)
        assert text.startswith("MCP error -32602: ")
        assert named in text

    def test_values_that_arrive_as_strings_are_decoded_before_hashing_and_approval(self, mcp):
        clean = command("python3", "-c", "print(1)", timeoutMs=5000, env={"A": "5"}, appendNewline=False)
        strings = {name: each if isinstance(each, str) else json.dumps(each) for name, each in clean.items()}
        expected = mcp.plan(clean)["request"]["operation"]
        for sent in (strings, json.dumps(clean), json.dumps(strings)):
            plan = mcp.plan(sent, budget='{"maxRetries": "1"}')
            assert plan["contract"]["operation"] == expected
            assert plan["request"]["budget"]["maxRetries"] == 1
            assert plan["approval"]["actionDigest"] == digest({"taskId": plan["id"], "operation": expected})
        approval = json.dumps(approving(plan)["approval"])
        done = mcp.call("melra_execute", taskId=plan["id"], approval=approval, waitMs="60000")
        assert done["receipt"]["inputDigest"] == digest(expected)
        assert done["output"]["stdout"] == "1\n"

    def test_harness_tools_decode_strings_too_and_take_blanks_as_unset(self, mcp):
        done = mcp.approved(
            "run_command", command="echo", args='["[1]", "5"]', timeoutMs="5000", cwd="", env=None
        )
        assert done["result"]["stdout"] == "[1] 5\n"

    @pytest.mark.parametrize("content", ['{"a":  1}', "null", ""])
    def test_text_that_looks_like_json_stays_text(self, mcp, content):
        mcp.approved("write_file", path="5", content=content)
        assert (mcp.site.workspace / "5").read_text() == content


class TestWaiting:
    def test_work_that_outlasts_the_wait_goes_on_and_status_gives_its_output(self, mcp):
        pause = Pause()
        plan = mcp.plan(pause.operation)
        started = mcp.execute(plan, waitMs=0)
        assert (started.keys(), started["task"]["status"]) == ({"task"}, "running")
        assert mcp.call("melra_task_status", taskId=plan["id"], waitMs=50)["status"] == "running"
        assert mcp.refused("melra_execute", **approving(plan))[0] == "task_not_executable:running"
        pause.release()
        ended = mcp.call("melra_task_status", taskId=plan["id"], waitMs=60_000)
        assert (ended["status"], ended["output"]["stdout"]) == ("verified_success", "finished\n")
        assert files(mcp) == ["after.txt", "before.txt"]

    def test_a_harness_call_that_outlasts_the_wait_says_what_to_call_next(self, mcp):
        pause = Pause()
        asked = mcp.call("run_command", **pause.arguments)
        started = mcp.call("approve", taskId=asked["taskId"], phrase=asked["phrase"], waitMs=0)
        assert started["status"] == "running"
        assert "melra_task_status" in started["note"]
        pause.release()
        ended = mcp.call("melra_task_status", taskId=asked["taskId"], waitMs=60_000)
        assert ended["output"]["stdout"] == "finished\n"

    def test_giving_up_on_a_status_call_does_not_stop_the_task(self, mcp):
        pause = Pause()
        plan = mcp.plan(pause.operation)
        mcp.execute(plan, waitMs=0)
        watching = mcp.start("melra_task_status", taskId=plan["id"], waitMs=60_000)
        pause.reached()
        assert watching.cancel()
        assert mcp.call("melra_task_status", taskId=plan["id"], waitMs=200)["status"] == "running"
        pause.release()
        assert mcp.call("melra_task_status", taskId=plan["id"], waitMs=60_000)["status"] == "verified_success"


class TestCancelling:
    def test_a_cancelled_plan_never_runs(self, mcp):
        plan = mcp.plan(WRITE)
        assert mcp.call("melra_task_cancel", taskId=plan["id"])["status"] == "cancelled"
        assert mcp.refused("melra_execute", **approving(plan))[0] == "task_not_executable:cancelled"

    def test_a_finished_task_is_returned_unchanged(self, mcp):
        task = mcp.execute(mcp.plan(WRITE))["task"]
        assert mcp.call("melra_task_cancel", taskId=task["id"]) == task

    @pytest.mark.parametrize("way", ["the cancel tool", "taking the call back"])
    def test_a_running_command_is_stopped_and_leaves_nothing(self, mcp, way):
        pause = Pause()
        plan = mcp.plan(pause.operation)
        executing = mcp.start("melra_execute", **approving(plan))
        waiting = pause.reached()
        if way == "the cancel tool":
            mcp.call("melra_task_cancel", taskId=plan["id"])
            assert json.loads(executing.result().content[0].text)["task"]["status"] == "cancelled"
        else:
            assert executing.cancel()
        eventually(lambda: has_ended(waiting))
        assert mcp.call("melra_task_status", taskId=plan["id"], waitMs=60_000)["status"] == "cancelled"
        assert files(mcp) == []
