"""Classification, identity, receipts and certificates, in the contract's shapes."""

import pytest

from melra.contract.canonical import digest
from melra.contract.request import parse_request
from melra.kernel import outcomes
from melra.kernel.kernel import present_plan
from melra.receipts import chain as chain_format
from tests.support.records import chain, ending, files, tasks
from tests.support.site import CALLER, command, file, python, request

WRITE = file("write", "n.md", content="done")
FILLED = WRITE | {"encoding": "utf8", "recursive": False}


async def test_operations_are_classified_as_the_contract_says(site):
    low, medium = ("read", "low"), ("mutate", "medium")
    table = [
        *(
            (file(action, "./a"), f"file.{action}", *low, "a", [])
            for action in ("list", "read", "stat", "hash")
        ),
        (file("write", "d//b", content=""), "file.write", *medium, "d/b", []),
        (file("mkdir", "d"), "file.mkdir", *medium, "d", []),
        (file("move", "a", destination="b"), "file.move", *medium, "a", []),
        (file("move", "a", destination="b", overwrite=True), "file.move", "destructive", "high", "a", []),
        (file("delete", "a"), "file.delete", "destructive", "high", "a", []),
        (command("git", "status"), "terminal.run", *low, "command:git", []),
        (command("git", "diff", env={"GIT_EXTERNAL_DIFF": "x"}), "terminal.run", *medium, "command:git", []),
        (command("git", "push"), "terminal.run", *medium, "command:git", ["network"]),
        (
            command("npx", "x"),
            "terminal.run",
            "mutate",
            "high",
            "command:npx",
            ["package-install", "network"],
        ),
        ({"kind": "system", "action": "info"}, "system.info", *low, "local-system", []),
    ]
    async with site.kernel(rehearsal=True) as agent:
        for operation, *expected in table:
            found = (await agent.kernel.rehearse(parse_request(request(operation)), CALLER))["classified"]
            assert [found[name] for name in ("capability", "effect", "risk", "target", "traits")] == expected
    assert not tasks(site)


async def test_a_plan_has_the_contracts_fields(site):
    async with site.kernel() as agent:
        plan = present_plan(*await agent.kernel.plan(parse_request(request(WRITE)), CALLER))
    budget = {"maxSteps": 10, "maxDurationMs": 120_000, "maxRetries": 2}
    decision = {"outcome": "confirm", "effect": "mutate", "risk": "medium", "traits": []}
    assert plan["policyDecision"] == decision | {"reason": "explicit_approval_required", "policyVersion": "1"}
    assert plan["approval"].keys() == {"approvalId", "taskId", "actionDigest", "phrase", "expiresAt"}
    expected = {
        "contractVersion": "2025-11-25",
        "taskId": plan["id"],
        "identity": {"principal": {"kind": "agent", "id": "local"}, "onBehalfOf": []},
        "capability": "file.write",
        "operation": FILLED,
        "target": "n.md",
        "executionGuarantee": "at-most-once",
        "forbiddenEffects": [],
        "postconditions": plan["request"]["requiredEvidence"],
        "budget": budget,
        "policy": plan["policyDecision"],
        "authorization": plan["approval"],
        "metadata": {"goal": "test"},
        "footprint": {"read": [], "write": ["n.md"], "direct": []},
    }
    assert {name: plan["contract"][name] for name in expected} == expected


async def test_a_receipt_and_its_certificate_have_the_contracts_fields(site):
    async with site.kernel() as agent:
        done = await agent.ok(WRITE)
        task, receipt, certificate = done["task"], done["receipt"], done["certificate"]
        stored = await agent.kernel.receipts(CALLER, task["id"], None)
    assert stored == {"receipts": chain(site, "receipt"), "certificate": certificate}
    expected = {
        "schemaVersion": "1.0.0",
        "taskId": task["id"],
        "principal": "agent:local",
        "executionGuarantee": "at-most-once",
        "mode": "developer",
        "boundary": "none",
        "inputDigest": digest(FILLED),
        "success": True,
        "observedEffect": done["output"],
        "redactions": [],
    }
    assert {name: receipt[name] for name in expected} == expected
    assert receipt["policyDecision"]["approvalId"] == task["approval"]["approvalId"]
    assert task["createdAt"] <= receipt["startedAt"] <= receipt["endedAt"]
    assert certificate.pop("digest") == digest(certificate)
    assert certificate == {
        "schemaVersion": "1.0.0",
        "certificateId": task["certificateId"],
        "taskId": task["id"],
        "goal": "[REDACTED_SENSITIVE_FIELD]",
        "result": "VERIFIED_SUCCESS",
        "mode": "developer",
        "boundary": "none",
        "approvalChannel": "in_band",
        "approver": CALLER.owner,
        "policyVersion": "1",
        "receiptIds": [receipt["receiptId"]],
        "evidence": receipt["evidence"],
        "createdAt": certificate["createdAt"],
    }


async def test_a_failure_has_an_error_and_a_receipt_but_no_output(site):
    async with site.kernel() as agent:
        done = await agent.do(file("read", "missing"))
    assert done.keys() == {"task", "receipt", "certificate"}
    assert done["receipt"]["error"] == done["task"]["error"]
    assert done["task"]["advice"].keys() == {"cause", "fix"}
    assert [item["type"] for item in done["certificate"]["evidence"]] == ["execution_error"]
    assert (done["certificate"]["result"], done["certificate"]["approvalChannel"]) == (
        "FAILED",
        "not_required",
    )


@pytest.mark.parametrize(
    ("agent_id", "principal"),
    [
        ("ci", "organization:acme/human:ana/agent:ci"),
        ("x/human:bo", "organization:acme/human:ana/agent:x%2Fhuman:bo"),
    ],
)
async def test_a_receipt_writes_the_claimed_identity_outermost_first(site, agent_id, principal):
    above = [{"kind": "organization", "id": "acme"}, {"kind": "human", "id": "ana"}]
    identity = {"principal": {"kind": "agent", "id": agent_id}, "onBehalfOf": above}
    async with site.kernel() as agent:
        receipt = (await agent.ok(file("list", "."), identity=identity))["receipt"]
    assert (receipt["principal"], receipt["owner"]) == (principal, CALLER.owner)


async def test_a_set_too_long_to_list_still_gets_its_receipt(site, monkeypatch):
    monkeypatch.setattr(chain_format, "MAX_BYTES", 20_000)
    monkeypatch.setattr(outcomes, "MAX_LISTED_BYTES", 5_000)
    async with site.kernel() as agent:
        short = await agent.ok(python("open('a', 'w')"))
        long = await agent.do(python("for n in range(100): open(f'{n:0200}', 'w')"))
    assert (ending(long), len(files(site))) == (("verified_success", None), 101)
    receipt = long["receipt"]
    assert len(receipt["changes"]) + receipt["changesOmitted"]["count"] == 100
    assert "changesOmitted" not in short["receipt"]
