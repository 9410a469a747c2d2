import hashlib

import pytest

from melra.contract.request import parse_request
from melra.kernel.evidence import judge_result
from tests.support.records import ending
from tests.support.site import command, file, python, request

SHA256 = hashlib.sha256(b"some text").hexdigest()
RESULT = {
    "n": 1,
    "yes": True,
    "none": None,
    "list": [{"s": "abc"}],
    "exitCode": 0,
    "url": "a://b/c",
    "text": "hi",
}


def predicate(kind, **fields):
    return {"type": kind, **fields}


def equals(path, value):
    return predicate("result_equals", path=path, value=value)


def verdicts(done):
    return [(item["type"], item["passed"], item["strength"]) for item in done["receipt"]["evidence"]]


@pytest.mark.parametrize(
    ("holds", "misses"),
    [
        (equals("n", 1), equals("n", "1")),
        (equals("n", 1.0), equals("n", True)),
        (equals("yes", True), equals("yes", 1)),
        (equals("none", None), equals("missing", None)),
        (equals("list.0.s", "abc"), equals("list.1.s", "abc")),
        (
            predicate("result_contains", path="list.0.s", value="b"),
            predicate("result_contains", path="n", value="1"),
        ),
        (predicate("exit_code", value=0), predicate("exit_code", value=1)),
        (predicate("url_matches", pattern="a:*c"), predicate("url_matches", pattern="a://b")),
        (predicate("page_contains", text="i"), predicate("page_contains", text="I")),
    ],
)
def test_a_predicate_on_the_result_is_the_executors_own_word(holds, misses):
    declared = parse_request(request(file("list", "."), requiredEvidence=[holds, misses])).required_evidence
    judged = [judge_result(each, RESULT) for each in declared]
    assert [(item.passed, item.strength) for item in judged] == [(True, "execution"), (False, "execution")]
    assert not judge_result(declared[0], {}).passed


@pytest.mark.parametrize(
    ("kind", "holds", "misses"),
    [
        ("file_exists", {"path": "a"}, {"path": "b"}),
        ("file_absent", {"path": "b"}, {"path": "a"}),
        ("file_absent", {"path": "a/below"}, {"path": "dangling"}),
        ("file_hash", {"path": "a", "sha256": SHA256.upper()}, {"path": "a", "sha256": "0" * 64}),
        ("file_contains", {"path": "a", "text": "e t"}, {"path": "a", "text": "other"}),
        ("file_contains", {"path": "a", "text": "some"}, {"path": ".", "text": "a"}),
    ],
)
async def test_a_predicate_on_a_file_is_a_look_at_the_world(site, kind, holds, misses):
    site.put("a", "some text")
    (site.workspace / "dangling").symlink_to("nowhere")
    async with site.kernel() as agent:
        held = await agent.ok(file("list", "."), requiredEvidence=[predicate(kind, **holds)])
        both = [predicate(kind, **holds), predicate(kind, **misses)]
        missed = await agent.do(file("list", "."), requiredEvidence=both)
    assert verdicts(held) == [(kind, True, "state")]
    assert verdicts(missed) == [(kind, True, "state"), (kind, False, "state")]
    assert (ending(missed), missed["receipt"]["success"]) == (("partial", None), False)


@pytest.mark.parametrize(
    ("operation", "defaults"),
    [
        (
            file("write", "b", content="some text"),
            [predicate("file_exists", path="b"), predicate("file_hash", path="b", sha256=SHA256)],
        ),
        (file("mkdir", "d"), [predicate("file_exists", path="d")]),
        (file("delete", "a"), [predicate("file_absent", path="a")]),
        (
            file("move", "a", destination="b"),
            [predicate("file_absent", path="a"), predicate("file_exists", path="b")],
        ),
        (python("pass"), [predicate("exit_code", value=0)]),
        (file("read", "a"), []),
        (command("pwd"), []),
    ],
)
async def test_default_evidence_is_filled_in_at_plan_time(site, operation, defaults):
    site.put("a")
    async with site.kernel() as agent:
        done = await agent.ok(operation)
        plan = await agent.kernel.store.read(lambda r: r.tasks.plan(r.tasks.get(done["task"]["id"])))
    assert plan.request.to_json()["requiredEvidence"] == defaults
    expected = [each["type"] for each in defaults] or ["operation_completed"]
    assert [kind for kind, _, _ in verdicts(done)] == expected


async def test_changes_are_checked_even_when_no_predicate_covers_them(site):
    async with site.kernel() as agent:
        done = await agent.ok(file("write", "a", content="x"), requiredEvidence=[equals("written", True)])
    assert verdicts(done) == [("result_equals", True, "execution"), ("changes_applied", True, "state")]


@pytest.mark.parametrize(
    ("code", "declared", "ended"),
    [
        (3, predicate("exit_code", value=3), "verified_success"),
        (0, predicate("exit_code", value=3), "partial"),
        (4, predicate("exit_code", value=3), "failed"),
        (3, predicate("file_absent", path="a"), "failed"),
    ],
)
async def test_an_exit_code_is_a_success_only_if_it_is_zero_or_expected(site, code, declared, ended):
    async with site.kernel() as agent:
        done = await agent.do(python(f"exit({code})"), requiredEvidence=[declared])
    assert done["task"]["status"] == ended


@pytest.mark.parametrize("field", ["requiredEvidence", "reconciliation"])
async def test_evidence_outside_the_workspace_is_refused_at_plan_time(site, field):
    async with site.kernel() as agent:
        outside = await agent.plan(file("list", "."), **{field: [predicate("file_exists", path="../user")]})
        inside = await agent.plan(file("list", "."), **{field: [predicate("file_exists", path="user")]})
    assert outside["policyDecision"]["reason"] == "verification_path_outside_workspace"
    assert inside["status"] == "planned"


async def test_a_command_cannot_point_the_verifier_outside_the_workspace(site):
    link = python("import os, sys; os.symlink(sys.argv[1], 'a')", str(site.folder / "policy.json"))
    async with site.kernel() as agent:
        done = await agent.do(link, requiredEvidence=[predicate("file_exists", path="a")])
    assert ending(done) == ("partial", None)
    assert done["receipt"]["evidence"][0]["summary"] == "verification_path_outside_workspace"
