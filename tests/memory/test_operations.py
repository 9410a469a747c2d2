"""The five actions, as the contract has them, and what policy makes of them."""

import uuid

import pytest

from melra.contract.request import parse_request
from melra.kernel.describing import describe
from melra.kernel.operator import Operator
from tests.approvals.helpers import BOB, lasting, office
from tests.memory.remembering import CLEARED, memory, values
from tests.support.records import chain, refused, sql
from tests.support.site import request

NOBODYS = str(uuid.UUID(int=7))


async def test_a_put_and_what_is_read_back_have_the_contracts_shape(site, mind):
    done = await mind.do(memory("put", key="editor", value="Uses Helix", tags=["tools"]))
    stored, task = done["output"], done["task"]
    assert stored == {
        "stored": True,
        "id": stored["id"],
        "scope": "workspace",
        "key": "editor",
        "tags": ["tools"],
        **dict.fromkeys(("speaker", "episodeId", "sequence", "expiresAt", "supersedesId")),
        "redactions": [],
        "compacted": {"expired": 0, "superseded": 0, "evicted": 0},
        "execution": {"attempts": 1, "retried": False},
    }
    assert (task["target"], task["policyDecision"]["reason"]) == ("workspace:put:editor", "memory_change")
    assert task["request"]["requiredEvidence"] == [
        {"type": "result_equals", "path": "stored", "value": "[REDACTED_SENSITIVE_FIELD]"}
    ]
    [listed] = await mind.list()
    origin = {"owner": mind.caller.owner, "workspace": str(site.workspace), "taskId": task["id"]}
    assert listed == {
        "id": stored["id"],
        "scope": "workspace",
        "key": "editor",
        "value": "Uses Helix",
        "source": "mcp-client",
        "confidence": 1,
        "tags": ["tools"],
        **dict.fromkeys(("createdAt", "updatedAt"), listed["createdAt"]),
        "provenance": origin | {"principal": "agent:local"},
    }
    found = await mind.ok(memory("search", query="helix"))
    [scored] = found["memories"]
    assert (found["candidateCount"], found["untrustedContent"]) == (1, True)
    assert scored.pop("score") == sum(scored.pop("scoreBreakdown").values()) > 0
    assert scored == listed
    receipts = chain(site, "receipt")
    assert [each["sandbox"] for each in receipts] == [{"backend": "supervisor"}] * 3
    assert receipts[0]["undoable"] is False


async def test_a_repeated_key_adds_a_record_and_an_id_replaces_one(mind):
    first = await mind.put("apples")
    await mind.put("pears")
    [_, before] = await mind.list()
    await mind.put("plums", id=first["id"].upper())
    after = await mind.list()
    assert values(after) == ["plums", "pears"]
    assert (after[0]["id"], after[0]["createdAt"]) == (first["id"], before["createdAt"])
    assert await mind.search("apples") == []
    assert values(await mind.list(limit=1)) == ["plums"]


async def test_delete_and_clear_remove_only_what_they_name(mind):
    gone, _, _ = await mind.put("one"), await mind.put("two"), await mind.put("mine", scope="user")
    deleted = await mind.ok(memory("delete", id=gone["id"]))
    assert deleted.items() >= {"deleted": True, "id": gone["id"], "scope": "workspace"}.items()
    assert values(await mind.list()) == ["two"]
    again = await mind.do(memory("delete", id=gone["id"]))
    assert (again["task"]["status"], again["output"]["deleted"]) == ("partial", False)
    assert await mind.blocked(memory("clear")) == "mutation_requires_evidence"
    assert (await mind.ok(memory("clear"), requiredEvidence=CLEARED))["cleared"] == 1
    assert (await mind.list(), values(await mind.list(scope="user"))) == ([], ["mine"])


async def test_what_cannot_work_is_refused_at_plan_time(mind):
    elsewhere = (await mind.put("kept", scope="user"))["id"]
    await mind.put("kept too", tags=["keep"])
    put = memory("put", key="k", value="v")
    refusals = [
        (memory("put", key="k"), "memory_put_requires_key_and_value"),
        (memory("put", value="v"), "memory_put_requires_key_and_value"),
        (memory("search"), "memory_search_requires_query"),
        (memory("delete", key="note"), "memory_delete_requires_id"),
        (memory("delete", id=elsewhere), "memory_scope_mismatch"),
        (put | {"id": elsewhere}, "memory_scope_mismatch"),
        (put | {"supersedesId": elsewhere}, "memory_supersedes_target_invalid"),
        (put | {"supersedesId": NOBODYS}, "memory_supersedes_target_invalid"),
        (
            put | {"id": elsewhere, "supersedesId": elsewhere, "scope": "user"},
            "memory_supersedes_target_invalid",
        ),
        (put | {"expiresAt": "8h"}, "time_invalid"),
        (put | {"expiresAt": "0001-01-01T00:00+10:00"}, "time_invalid"),
    ]
    assert [(each, await mind.blocked(each)) for each, _ in refusals] == refusals
    for name, value in {"tags": ["old"], "limit": 1, "sequence": 0, "query": "", "confidence": 0.5}.items():
        some = memory("clear", **{name: value})
        assert await mind.blocked(some, requiredEvidence=CLEARED) == f"memory_field_unused:{name}"
    assert values(await mind.list()) == ["kept too"]


@pytest.mark.parametrize(
    "fields",
    [
        *({"value": "x" * 200_001}, {"key": "k" * 513}, {"tags": ["t"] * 51}, {"limit": 101}, {"id": "7"}),
        *({"scope": "global"}, {"confidence": 1.5}, {"confidence": float("nan")}, {"value": "\ud800"}),
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_a_field_past_its_limit_is_invalid(fields):
    parse_request(request(memory("put", key="k" * 512, value="x" * 200_000, tags=["t"] * 50)))
    with refused("request_invalid"):
        parse_request(request(memory("put", key="k", value="v") | fields))


async def test_any_text_comes_back_as_it_was_stored(mind):
    texts = ["", "!!!", "\x00\r\n\ufeff\u202e", "'); DROP TABLE memories; --", "😀" * 1000, "a" * 200_000]
    for text in texts:
        await mind.put(text, key="?")
    assert values(await mind.list()) == texts[::-1]


async def test_an_answer_is_cut_between_records_when_it_would_be_huge(mind):
    for letter in "abc":
        await mind.put(f"big {letter * 150_000}")
    found = await mind.ok(memory("search", query="big"))
    assert (list(map(len, values(found["memories"]))), found["truncated"]) == ([150_004] * 2, True)
    assert "truncated" not in await mind.ok(memory("list", limit=2))


async def test_careful_asks_before_a_change_and_shows_the_value(site):
    site.use_preset("careful")
    async with site.kernel() as agent:
        task = await agent.plan(memory("put", key="k", value="two\nlines"))
        assert task["status"] == "awaiting_approval"
        assert (await agent.ok(memory("list")))["output"]["memories"] == []
        shown = describe(await Operator(agent.kernel.store, "cli:ana").question(task["id"]), 100)
        assert shown.startswith("Content:\n  | two\n  | lines\n")
        stored = (await agent.execute(task))["output"]
        decision = (await agent.plan(memory("delete", id=stored["id"])))["policyDecision"]
        assert (decision["outcome"], decision["effect"], decision["risk"]) == (
            "confirm",
            "destructive",
            "high",
        )


async def test_a_reference_is_checked_again_when_the_task_runs(site):
    async with site.kernel() as agent:
        old = (await agent.ok(memory("put", key="k", value="old")))["output"]["id"]
        first, second = [await agent.plan(memory("put", key="k", value=v, supersedesId=old)) for v in "ab"]
        await agent.execute(first)
        late = (await agent.execute(second))["task"]
        assert late["policyDecision"]["reason"] == "memory_supersedes_target_invalid"


async def test_policy_can_forbid_changes_or_a_scope(site, mind):
    await mind.put("allowed", scope="user")
    grant = {"id": "here", "capability": "memory.*", "effects": ["read", "mutate"], "target": "workspace:*"}
    site.use_preset("ci", capabilities=[grant])
    await mind.put("allowed")
    assert await mind.blocked(memory("list", scope="user")) == "capability_not_granted:memory.list"
    site.use_preset("coding", mutations="deny")
    assert await mind.blocked(memory("put", key="k", value="v")) == "mutations_disabled"
    assert values(await mind.list()) == ["allowed"]


async def test_a_grant_on_some_keys_cannot_supersede_another(site, mind):
    rule = (await mind.put("Never on Fridays", key="rules"))["id"]
    grant = {"id": "notes", "capability": "memory.put", "effects": ["mutate"]}
    site.use_preset("coding", capabilities=[grant | {"target": "workspace:put:notes/*"}])
    await mind.put("v", key="notes/a")
    hiding = memory("put", key="notes/a", value="v", supersedesId=rule)
    assert await mind.blocked(hiding) == "capability_not_granted:memory.put"
    site.use_preset("coding", capabilities=[grant | {"target": "workspace:put:*"}])
    await mind.ok(hiding)


async def test_a_standing_approval_for_some_keys_cannot_supersede_another(site):
    site.use_preset("careful")
    note = memory("put", key="notes/a", value="v")
    async with office(site) as at:
        rule = (await at.do(memory("put", key="rules", value="Never on Fridays"))).output["id"]
        await at.do(note, terms=lasting(target="workspace:put:notes/*"))
        assert await at.is_covered(note | {"key": "notes/b"})
        assert not await at.is_covered(note | {"supersedesId": rule})


@pytest.mark.parametrize("scope", ["task", "workspace", "project", "user"])
async def test_an_approval_shows_what_would_be_lost(site, scope):
    site.use_preset("careful")
    put = memory("put", key="rules", value="Never\non \x1b[2JFridays", scope=scope)
    async with office(site) as at:

        async def shown(operation, **fields):
            task = await at.plan(operation, **fields)
            return describe(await at.operator.question(task.id), 100)

        rule = (await at.do(put)).output["id"]
        delete = memory("delete", id=rule.upper(), scope=scope)
        changes = {
            "deletes": delete,
            "replaces": put | {"id": rule},
            "supersedes": put | {"supersedesId": rule},
        }
        for verb, change in changes.items():
            lost = f'Diff:\n  | -Never\n  | -on \\u001b[2JFridays\n  | \\ It {verb} this memory, "rules"\n'
            assert lost in await shown(change)
        clearing = await shown(memory("clear", scope=scope), requiredEvidence=CLEARED)
        assert "which is now 1\n" in clearing and "limit" not in clearing
        assert "Diff" not in await shown(put)
        assert "Diff" not in await shown(delete, caller=BOB)
        sql(site, "UPDATE memories SET sealed_record = ?", b"\0")
        assert "It deletes a memory that is damaged" in await shown(delete)
