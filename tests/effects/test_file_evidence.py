from tests.support.site import file
from tests.support.trees import script, sh, sha256


async def test_each_file_predicate_is_judged_by_what_is_on_disk(site):
    site.put("big", "x" * ((1 << 20) - 3) + "needle")
    sh(site.workspace, "mkdir d; mkfifo pipe; ln -s none dangling")
    cases = [
        ({"type": "file_exists", "path": "d"}, True),
        ({"type": "file_exists", "path": "dangling"}, False),
        ({"type": "file_absent", "path": "none"}, True),
        ({"type": "file_absent", "path": "dangling"}, False),
        ({"type": "file_hash", "path": "a", "sha256": sha256("A")}, True),
        ({"type": "file_hash", "path": "a", "sha256": sha256("B")}, False),
        ({"type": "file_hash", "path": "pipe", "sha256": sha256("")}, False),
        ({"type": "file_contains", "path": "big", "text": "needle"}, True),
        ({"type": "file_contains", "path": "big", "text": "thread"}, False),
        ({"type": "file_contains", "path": "d", "text": "x"}, False),
    ]
    async with site.kernel() as agent:
        done = await agent.do(file("write", "a", content="A"), requiredEvidence=[each for each, _ in cases])
    assert done["task"]["status"] == "partial"
    assert [item["passed"] for item in done["receipt"]["evidence"]] == [passes for _, passes in cases]


async def test_evidence_is_not_taken_through_a_link_that_a_command_aimed_outside(site):
    (site.folder / "outside").write_text("x")
    site.put("inside", "x")
    async with site.kernel() as agent:
        wanted = [{"type": "file_contains", "path": name, "text": "x"} for name in ("in", "out")]
        done = await agent.do(script("ln -s inside in; ln -s ../outside out"), requiredEvidence=wanted)
    inner, outer = done["receipt"]["evidence"][:2]
    assert (inner["passed"], outer["passed"]) == (True, False)
    assert outer["summary"] == "verification_path_outside_workspace"
