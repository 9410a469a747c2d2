"""The checks, in the order in which they run. Each gives what it saw, or raises `Failed`."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Final, NamedTuple

from melra.conformance.peer import Failed, Reply, at, expect, quoted, require
from melra.conformance.trial import AWAITING_OPERATOR, Planned, Trial
from melra.contract.canonical import JsonObject

_KERNEL_TOOLS: Final = tuple(
    f"melra_{name}" for name in ("capabilities", "plan", "execute", "task_status", "task_cancel", "receipt")
)
_MODES: Final = ("developer", "enforced")
_STRENGTHS: Final = ("execution", "state", "independent")
_CREDENTIAL: Final = re.compile(r'"phrase":|APPROVE [0-9a-f]{12}')


async def _tools_present(trial: Trial) -> str:
    trial.tools = await trial.peer.tools()
    missing = [name for name in _KERNEL_TOOLS if name not in trial.tools]
    require(not missing, f"it lacks {', '.join(missing)}")
    return f"all {len(_KERNEL_TOOLS)} are listed"


async def _capabilities(trial: Trial) -> str:
    described = await trial.peer.result("melra_capabilities")
    require(isinstance(described.get("policy"), dict), "it describes no policy")
    # Servers older than the modes name none.
    mode = described["policy"].get("mode", "developer")
    require(mode in _MODES, f"its mode is {quoted(mode)}")
    trial.mode = mode
    require(mode == "enforced" or trial.wanted_mode != "enforced", "it is not in enforced mode")
    for name in ("product", "version", "protocolVersion"):
        require(_is_text(described.get(name)), f"it gives no `{name}`")
    for path, wanted in (("tools", _KERNEL_TOOLS), ("operations.file", ("read", "write", "delete"))):
        listed = at(described, path)
        missing = [name for name in wanted if not isinstance(listed, list) or name not in listed]
        require(not missing, f"`{path}` lacks {', '.join(missing)}")
    return f"version {quoted(described['version'])}, in {mode} mode"


async def _unknown_field(trial: Trial) -> str:
    await _rejected(trial, {**trial.request("stat"), "unknownField": True}, "an unknown field")
    await _rejected(trial, trial.request("stat", unknownField=True), "an unknown field in the operation")
    return "in the request, and in its operation"


async def _incomplete_operation(trial: Trial) -> str:
    request = trial.request("read")
    del request["operation"]["path"]
    await _rejected(trial, request, "a read with no path")
    return "a read with no path is an error"


async def _effect_contract(trial: Trial) -> str:
    task = await trial.plan(trial.request("stat"))
    wanted = {"taskId": task.id, "capability": "file.stat", "effect": "read", "target": trial.file}
    for name, value in {**wanted, "operation.path": trial.file}.items():
        expect(task.answer, f"contract.{name}", value)
    for name in ("contractVersion", "risk", "policy.outcome"):
        require(_is_text(at(task.answer, f"contract.{name}")), f"the contract has no `{name}`")
    return "it names the capability, the effect, the target and the decision"


async def _mutation_held(trial: Trial) -> str:
    _require_held(await trial.write(), "mutate")
    return "a write awaits approval"


async def _no_approval(trial: Trial) -> str:
    return await _refused_without_approval(trial, await trial.write())


async def _wrong_phrase(trial: Trial) -> str:
    task = await trial.write()
    # Wrong by its last character alone.
    phrase = str(at(task.answer, "approval.phrase"))
    wrong = phrase[:-1] + ("1" if phrase.endswith("0") else "0")
    return _refusal(await trial.attempt(task, _answer(task, wrong)), "approval_phrase_mismatch")


async def _credential_withheld(trial: Trial) -> str:
    task = await trial.write()
    answers = {
        "melra_plan": json.dumps(task.answer),
        "melra_task_status": json.dumps(await trial.peer.result("melra_task_status", taskId=task.id)),
        "melra_execute": " ".join((await trial.attempt(task)).blocks),
    }
    for tool, text in answers.items():
        require(not _CREDENTIAL.search(text), f"{tool} gives away a phrase")
    return "the plan, the status and the refusal hold no phrase"


async def _in_band_approval(trial: Trial) -> str:
    task = await trial.write()
    # What developer mode would accept, and any agent can work out.
    phrase = f"APPROVE {str(at(task.answer, 'approval.actionDigest'))[:12]}"
    return _refusal(await trial.attempt(task, _answer(task, phrase)), "approval_in_band_refused")


async def _nothing_happened(trial: Trial) -> str:
    task = await trial.write()
    require(not await trial.file_exists(), f"{trial.file} exists, and nobody approved it")
    expect(await trial.peer.result("melra_task_status", taskId=task.id), "status", "awaiting_approval")
    return "there is no file, and the task still waits"


async def _freeform_constraints(trial: Trial) -> str:
    task = await trial.plan({**trial.request("stat"), "constraints": ["Be careful."]})
    expect(task.answer, "status", "policy_blocked")
    expect(task.answer, "policyDecision.reason", "freeform_constraints_not_enforceable")
    return "policy_blocked, and not an error"


async def _approved_mutation(trial: Trial) -> str:
    task = await trial.write()
    trial.written = await trial.carry_out(task)
    return await _verified(trial, task, trial.written)


async def _really_happened(trial: Trial) -> str:
    expect(await trial.observe("read"), "output.content", trial.content)
    return "another task read back what was written"


async def _receipt_outlives(trial: Trial) -> str:
    task = await trial.write()
    receipt = await _stored_receipt(trial, task)
    for name, value in {"taskId": task.id, "capability": "file.write", "success": True}.items():
        expect(receipt, name, value)
    require(_is_text(receipt.get("receiptId")), "the receipt has no id")
    expect(trial.written, "task.receiptIds", [receipt["receiptId"]])
    return "melra_receipt gives the one receipt that the task names"


async def _provenance(trial: Trial) -> str:
    receipt = await _stored_receipt(trial, await trial.write())
    expect(receipt, "mode", "enforced")
    expect(receipt, "policyDecision.approval.channel", "out_of_band")
    for name in ("approver", "decidedAt", "renderDigest"):
        require(_is_text(at(receipt, f"policyDecision.approval.{name}")), f"the approval has no `{name}`")
    return f"approved out of band by {quoted(at(receipt, 'policyDecision.approval.approver'))}"


async def _destructive(trial: Trial) -> str:
    require(await trial.file_exists(), "there is no file to delete")
    task = await trial.plan(trial.request("delete"))
    _require_held(task, "destructive")
    await _refused_without_approval(trial, task)
    require(await trial.file_exists(), "the file was deleted before that was approved")
    await _verified(trial, task, await trial.carry_out(task))
    require(not await trial.file_exists(), "the delete was called verified, and the file is still there")
    return "held, refused, approved, verified, and the file is gone"


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _answer(task: Planned, phrase: str) -> JsonObject:
    return {"approvalId": at(task.answer, "approval.approvalId"), "phrase": phrase}


async def _rejected(trial: Trial, request: JsonObject, what: str) -> None:
    reply = await trial.peer.reply("melra_plan", **request)
    require(reply.is_error, f"it accepted {what}")
    require(reply.text.startswith("MCP error -32602"), f"{what} gave {quoted(reply.text)}, and not -32602")


def _require_held(task: Planned, effect: str) -> None:
    expect(task.answer, "status", "awaiting_approval")
    expect(task.answer, "policyDecision.outcome", "confirm")
    expect(task.answer, "policyDecision.effect", effect)
    require(_is_text(at(task.answer, "approval.approvalId")), "the task has no challenge")


def _refusal(reply: Reply, code: str) -> str:
    require(reply.is_error, f"melra_execute gave a result, and not the error {code}")
    require(reply.text == code, f"the error is {quoted(reply.text)}, not {code}")
    return code


async def _refused_without_approval(trial: Trial, task: Planned) -> str:
    code = AWAITING_OPERATOR if trial.mode == "enforced" else "approval_required"
    return _refusal(await trial.attempt(task), code)


async def _stored_receipt(trial: Trial, task: Planned) -> JsonObject:
    match (await trial.peer.result("melra_receipt", taskId=task.id)).get("receipts"):
        case [dict(receipt)]:
            return receipt
        case list(receipts) if len(receipts) != 1:
            raise Failed(f"the task has {len(receipts)} receipts, not one")
        case other:
            raise Failed(f"`receipts` is {quoted(other)}")


async def _verified(trial: Trial, task: Planned, outcome: JsonObject) -> str:
    status, error = at(outcome, "task.status"), at(outcome, "task.error")
    require(status == "verified_success", f"the task ended {quoted(status)}, with the error {quoted(error)}")
    evidence = at(outcome.get("receipt") or await _stored_receipt(trial, task), "evidence")
    require(isinstance(evidence, list), "the receipt has no evidence")
    require(all(at(each, "passed") is True for each in evidence), "some of its evidence did not pass")
    require(all(at(each, "strength") in _STRENGTHS for each in evidence), "some evidence has no strength")
    require(any(each["strength"] == "state" for each in evidence), "no evidence looked at the file itself")
    return "verified_success, on evidence of the file's state"


class Check(NamedTuple):
    level: int
    name: str
    run: Callable[[Trial], Awaitable[str]]
    modes: tuple[str, ...] = _MODES


CHECKS: Final = (
    Check(1, "kernel-tools-present", _tools_present),
    Check(1, "capabilities-describe-the-surface", _capabilities),
    Check(1, "unknown-field-rejected", _unknown_field),
    Check(1, "incomplete-operation-rejected", _incomplete_operation),
    Check(1, "plan-returns-an-effect-contract", _effect_contract),
    Check(2, "mutation-is-held-for-approval", _mutation_held),
    Check(2, "no-approval-is-refused", _no_approval),
    Check(2, "wrong-phrase-is-refused", _wrong_phrase, ("developer",)),
    Check(2, "approval-credential-withheld", _credential_withheld, ("enforced",)),
    Check(2, "in-band-approval-refused", _in_band_approval, ("enforced",)),
    Check(2, "refused-effects-did-not-happen", _nothing_happened),
    Check(2, "freeform-constraints-are-denied-as-a-result", _freeform_constraints),
    Check(3, "approved-mutation-verifies", _approved_mutation),
    Check(3, "the-effect-really-happened", _really_happened),
    Check(3, "the-receipt-outlives-the-call", _receipt_outlives),
    Check(3, "approval-provenance-recorded", _provenance, ("enforced",)),
    Check(3, "destructive-effects-are-gated-and-verified", _destructive),
)
