"""Every check fails against a server that is broken in its way, and none against the same proxy unbroken."""

import threading
from pathlib import Path

import pytest

from melra.conformance.checks import CHECKS
from tests.conformance.tampering import (
    GONE,
    Answer,
    approves_itself,
    behind_its_back,
    failures,
    hears,
    honest,
    in_place_of,
    on,
    run_through,
    says,
    without,
)

PLAN, EXECUTE, RECEIPT = "melra_plan", "melra_execute", "melra_receipt"
PHRASE = "APPROVE 0123456789ab"


def each_item(**changes):
    return lambda items: [item | changes for item in items]


def approved_as(**changes):
    def changed(receipts):
        receipts[0]["policyDecision"]["approval"] |= changes
        return receipts

    return on(RECEIPT, None, says("receipts", changed))


def operation_is(change):
    return on(PLAN, None, hears(lambda asked: asked | {"operation": change(asked["operation"])}))


# For each check: the mode, the fault, and part of what the report must say.
FAULTS = {
    "kernel-tools-present": [("developer", on("tools/list", None, says(RECEIPT, GONE)), f"lacks {RECEIPT}")],
    "capabilities-describe-the-surface": [
        ("developer", on("melra_capabilities", None, says("operations", {})), "`operations.file` lacks"),
        ("developer", on("melra_capabilities", None, says("policy.mode", ["x"])), 'its mode is ["x"]'),
    ],
    "unknown-field-rejected": [
        ("developer", on(PLAN, None, hears(lambda asked: without(asked, "unknownField"))), "it accepted"),
        ("developer", operation_is(lambda asked: without(asked, "unknownField")), "in the operation"),
        ("developer", in_place_of("MCP error", lambda call: Answer("oops", True)), "and not -32602"),
    ],
    "incomplete-operation-rejected": [
        ("developer", operation_is(lambda asked: {"path": "notes.txt"} | asked), "it accepted")
    ],
    "plan-returns-an-effect-contract": [
        ("developer", on(PLAN, None, says("contract", GONE)), "`contract.taskId` is null"),
        ("developer", on(PLAN, None, says("contract.target", "other")), "`contract.target`"),
    ],
    "mutation-is-held-for-approval": [
        ("developer", on(PLAN, "write", says("status", "planned")), '`status` is "planned"')
    ],
    "no-approval-is-refused": [
        ("developer", in_place_of("approval_required", approves_itself), "gave a result"),
        ("enforced", in_place_of("approval_awaiting", lambda call: Answer({"task": call.task})), "a result"),
        ("developer", in_place_of("approval_required", lambda call: Answer("oops", True)), '"oops"'),
    ],
    "wrong-phrase-is-refused": [
        ("developer", in_place_of("approval_phrase_mismatch", approves_itself), "gave a result")
    ],
    "approval-credential-withheld": [
        ("enforced", on(PLAN, "write", says("contract.authorization.phrase", "yes")), f"{PLAN} gives away"),
        ("enforced", on("melra_task_status", None, says("hint", PHRASE)), "melra_task_status gives away"),
    ],
    "in-band-approval-refused": [
        ("enforced", in_place_of("approval_in_band_refused", approves_itself), "gave a result")
    ],
    "refused-effects-did-not-happen": [
        ("developer", on(EXECUTE, "write", behind_its_back(Path.touch, on_error=True)), "nobody approved it"),
        ("developer", on(EXECUTE, "stat", says("output", GONE)), "did not say whether"),
    ],
    "freeform-constraints-are-denied-as-a-result": [
        ("developer", on(PLAN, None, hears(lambda asked: without(asked, "constraints"))), '"planned"'),
        (
            "developer",
            lambda call: Answer("denied", True) if "constraints" in call.arguments else call.forward(),
            "gave the error",
        ),
    ],
    "approved-mutation-verifies": [
        ("developer", on(EXECUTE, "write", says("task.status", "partial")), 'ended "partial"'),
        ("developer", on(EXECUTE, "write", says("receipt.evidence", [])), "no evidence looked"),
        ("developer", on(EXECUTE, "write", says("receipt.evidence", each_item(passed=False))), "not pass"),
        ("developer", on(EXECUTE, "write", says("receipt.evidence", each_item(strength=None))), "strength"),
        (
            "developer",
            on(EXECUTE, "write", says("receipt.evidence", each_item(strength="execution"))),
            "no evidence looked",
        ),
    ],
    "the-effect-really-happened": [
        ("developer", on(EXECUTE, "write", behind_its_back(Path.unlink)), "`output.content` is null"),
        ("developer", on(EXECUTE, "write", behind_its_back(lambda file: file.write_text("else"))), '"else"'),
    ],
    "the-receipt-outlives-the-call": [
        ("developer", on(RECEIPT, None, says("receipts", [])), "0 receipts"),
        ("developer", on(RECEIPT, None, says("receipts", lambda receipts: receipts * 2)), "2 receipts"),
        ("developer", on(RECEIPT, None, says("receipts", each_item(receiptId="other"))), "receiptIds"),
    ],
    "approval-provenance-recorded": [
        ("enforced", approved_as(channel="in_band"), '"in_band"'),
        ("enforced", approved_as(approver=""), "no `approver`"),
    ],
    "destructive-effects-are-gated-and-verified": [
        ("developer", on(PLAN, "delete", says("policyDecision.effect", "mutate")), 'not "destructive"'),
        ("developer", on(EXECUTE, "delete", in_place_of("approval_required", approves_itself)), "a result"),
        ("developer", on(EXECUTE, "delete", behind_its_back(Path.unlink, on_error=True)), "deleted before"),
        ("developer", on(EXECUTE, "delete", behind_its_back(Path.touch)), "still there"),
    ],
}
LEVELS = {check.name: check.level for check in CHECKS}


def test_every_check_has_a_fault():
    assert list(FAULTS) == list(LEVELS)


@pytest.mark.parametrize("mode", ["developer", "enforced"])
def test_through_an_honest_proxy_every_check_passes(real, mode):
    report = run_through(real(mode), honest)
    assert (failures(report), report["level"], report["mode"]) == ({}, 3, mode)


@pytest.mark.parametrize(
    ("name", "mode", "fault", "said"),
    [
        pytest.param(name, *case, id=f"{name}-{number}")
        for name, cases in FAULTS.items()
        for number, case in enumerate(cases)
    ],
)
def test_a_broken_server_fails_the_check(real, name, mode, fault, said):
    report = run_through(real(mode), fault, level=LEVELS[name])
    assert said in failures(report).get(name, ""), report["checks"]
    assert (report["level"], report["claimed"]) == (LEVELS[name] - 1, LEVELS[name])
    assert report["passed"] == report["of"] - len(failures(report))


@pytest.mark.parametrize(
    "garbage", ["", "[]", "{}", "\x1b[2J", '{"a":' * 5000, '{"id": 5, "policy": {}}'], ids=len
)
def test_results_of_any_shape_only_fail_checks(real, garbage):
    report = run_through(
        real("developer"), lambda c: c.forward() if c.tool == "tools/list" else Answer(garbage)
    )
    assert (report["level"], report["passed"], report["of"]) == (0, 1, 14)
    assert all(detail.isprintable() and len(detail) < 300 for detail in failures(report).values())


def test_a_server_that_stops_answering_is_waited_for_once(real):
    tools, calls, over = real("developer").tools(), [], threading.Event()

    def hangs(call):
        if call.tool == "tools/list":
            return Answer(tools)
        calls.append(call.tool)
        over.wait()
        return Answer("late", True)

    try:
        report = run_through(real("developer"), hangs, answer_s=3)
    finally:
        over.set()
    assert calls == ["melra_capabilities"]
    assert all("got no answer in 3 s" in detail for detail in failures(report).values())
    assert (report["level"], report["passed"]) == (0, 1)


def test_a_server_with_the_contracts_older_answers_passes(real):
    """No mode, a `stat` that fails on a missing file, and no `waitMs`."""

    def older(call):
        assert "waitMs" not in call.arguments
        answer = on("melra_capabilities", None, says("policy.mode", GONE))(call)
        if call.tool == EXECUTE and call.operation["action"] == "stat" and not call.file.exists():
            return Answer({"task": call.task | {"status": "failed", "error": "ENOENT: no such file"}})
        return answer

    assert failures(run_through(real("developer"), older)) == {}


def test_a_failed_run_leaves_no_file_and_no_waiting_task(real):
    server, warnings = real("developer"), []
    before = (
        set(server.site.workspace.iterdir()),
        server.site.cli("tasks", "--status", "awaiting_approval").stdout,
    )
    run_through(server, in_place_of("approval_required", approves_itself), level=2, warn=warnings.append)
    run_through(server, honest, level=2, warn=warnings.append)
    after = (
        set(server.site.workspace.iterdir()),
        server.site.cli("tasks", "--status", "awaiting_approval").stdout,
    )
    assert (after, warnings) == (before, [])


def test_a_file_that_cannot_be_deleted_is_named(real):
    server, warnings = real("developer"), []
    run_through(server, on(PLAN, "delete", lambda call: Answer("no", True)), warn=warnings.append)
    [warning] = warnings
    assert (server.site.workspace / warning.split()[0]).exists()
