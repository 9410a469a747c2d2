"""A writer changes its scopes and scratch folders, and nothing else of its worktree."""

import json
import subprocess

import pytest

from melra.policy.lanes import Lane
from tests.lanes.team import API, approved, script
from tests.support.jobs import start, started, until
from tests.support.sandboxes import SUPERVISOR, on_altered_host
from tests.support.site import file, sh

OUTSIDE = "lane_path_outside_scopes"
KNOWN_AT_PLAN = {
    "write": file("write", "src/web/page.js", content="x"),
    "a name that starts alike": file("write", "src/api-docs/index.md", content="x"),
    "a way round": file("edit", "src/api/../web/page.js", edits=[{"old": "page", "new": "x"}]),
    "through a link": file("write", "src/api/link/page.js", content="x"),
    "a file in place of a folder above": file("write", "new", content="x"),
    "mkdir": file("mkdir", "new/other"),
    "delete": file("delete", "README.md"),
    "move out": file("move", "src/api/a.py", destination="src/web/a.py"),
    "move in": file("move", "README.md", destination="src/api/README.md"),
    "a tracked folder with a scratch name": file("delete", "src/web/build/tracked.js"),
    "direct writes": sh("echo x > src/web/page.js", writes=["src/web"]),
    "direct writes above a scope": sh("echo x > src/api/a.py", writes=["src"]),
    "direct writes everywhere": sh("echo x > src/api/a.py", writes=["."]),
    "a job's writes": start("true", writes=["src/api/link"]),
}
KNOWN_AFTERWARDS = {
    "one path of many": sh("echo x > src/api/a.py; echo x > src/web/page.js"),
    "with a scratch folder": sh("mkdir node_modules; touch node_modules/x README.txt"),
    "a protected path": sh("echo x > .envrc"),
    "through a link": sh("echo x > src/api/link/page.js"),
    "a mode": sh("chmod +x README.md"),
    "the mode of a folder above": sh("chmod 700 src"),
    "a link in place of a folder above": sh("ln -s src/web new"),
    "a link in place of a scratch folder": sh("ln -s ../api src/web/node_modules"),
    "a tracked folder with a scratch name": sh("echo x > src/web/build/tracked.js"),
    "a folder above, with all it holds": file("delete", "src", recursive=True),
    "a folder above, moved": file("move", "src", destination="new/deep/scope"),
}


@pytest.fixture
def linked(team):
    (team.api / "src/api/link").symlink_to("../web")
    return team


@pytest.mark.parametrize("case", KNOWN_AT_PLAN)
async def test_what_is_known_is_refused_at_once(linked, case):
    assert "'src/api'" in await linked.refuses(API, KNOWN_AT_PLAN[case], OUTSIDE, at_plan=True)


@pytest.mark.parametrize("case", KNOWN_AFTERWARDS)
async def test_a_change_set_is_refused_whole(linked, case):
    assert "'src/api'" in await linked.refuses(API, KNOWN_AFTERWARDS[case], OUTSIDE)


async def test_scopes_scratch_and_the_folders_above_can_be_changed(team):
    async with team.agent(API) as agent:
        for operation in (
            file("write", "new/deep/scope/x", content="x"),
            file("move", "new/deep/scope/x", destination="src/api/x"),
            file("delete", "new", recursive=True),
            file("write", "uv.lock", content="relocked"),
            sh("mkdir -p new/deep/scope; touch new/deep/scope/y"),
            sh("mkdir -p node_modules/a tool/__pycache__ build; touch node_modules/a/b build/c"),
            file("write", "node_modules/a/patched", content="x"),
            sh("rm -r build"),
            sh("echo direct > src/api/a.py", writes=["src/api"]),
        ):
            done = await agent.ok(operation)
            assert done["receipt"]["footprint"]["lane"] == {
                "writable": list(API.writable),
                "branch": API.branch,
            }
    made = ["src/api/x", "new/deep/scope/y", "node_modules/a/b", "node_modules/a/patched", "tool/__pycache__"]
    assert [path for path in made if not (team.api / path).exists()] == []
    assert not (team.api / "build").exists()
    assert (team.api / "src/api/a.py").read_text() == "direct\n"


async def test_a_file_that_is_only_written_again_is_left_alone(team):
    page = team.api / "src/web/page.js"
    before = page.stat()
    async with team.agent(API) as agent:
        done = await agent.ok(sh("sed -i 's/^a$/A/' src/api/a.py src/web/page.js"))
    assert [change["path"] for change in done["receipt"]["changes"]] == ["src/api/a.py"]
    assert page.stat().st_ctime_ns == before.st_ctime_ns


async def test_a_protected_path_in_a_scope_is_held_as_usual(team):
    async with team.agent(API) as agent:
        held = (await agent.do(sh("echo x > src/api/.envrc")))["task"]
        assert (held["status"], held["hold"]["paths"]) == ("awaiting_approval", ["src/api/.envrc"])
        await agent.execute(held)
    assert (team.api / "src/api/.envrc").read_text() == "x\n"


async def test_an_approval_does_not_widen_a_lane(team):
    team.site.use_preset("coding", mutations="confirm")
    await team.refuses(API, sh("echo x > README.md"), OUTSIDE)


@pytest.mark.parametrize("operation", [file("write", ".git", content="x"), start("true", writes=["."])])
async def test_no_scope_covers_the_git_file(team, operation):
    async with team.agent(Lane((".", ".git"), API.branch)) as agent:
        assert (await agent.plan(operation))["policyDecision"]["reason"] in ("lane_git_refused", OUTSIDE)
    async with team.agent(None) as control:
        assert (await control.plan(operation))["status"] != "policy_blocked"


async def test_undo_cannot_reach_what_was_done_without_the_lane(team):
    async with team.agent(None) as earlier:
        wrote = await earlier.ok(file("write", "README.md", content="theirs"))
        tagged = await earlier.ok(script("git tag theirs"))
    undo = {"kind": "history", "action": "undo"}
    await team.refuses(API, undo | {"taskId": wrote["task"]["id"]}, OUTSIDE, at_plan=True)
    await team.refuses(API, undo | {"taskId": tagged["task"]["id"]}, "lane_git_refused")


async def test_a_job_writes_only_what_it_names_even_under_careful(team):
    team.site.set_policy()
    code = "open('src/web/page.js', 'w').write('job')"
    job = {"kind": "terminal", "action": "start", "command": "python3", "args": ["-c", code]}
    page = team.api / "src/web/page.js"
    async with team.agent(API) as agent:
        job_id = (await agent.ok(job))["output"]["jobId"]
        asked = {"kind": "terminal", "action": "status", "jobId": job_id, "pollMs": 30_000}
        assert (await agent.ok(asked))["output"]["exitCode"] == 1
    assert page.read_text() == "page\n"
    async with team.agent(None) as control:
        await approved(control, job)
        await until(lambda: page.read_text() == "job")


async def test_a_job_writes_in_a_scope(team):
    async with team.agent(API) as agent:
        await started(agent, "echo job > src/api/a.py", writes=["src/api"])
        await until(lambda: (team.api / "src/api/a.py").read_text() == "job\n")


def test_with_no_overlay_no_command_may_write(team):
    def supervised(options):
        python, flag, code = SUPERVISOR
        code = code.replace("load_settings(os.environ", f"load_settings(os.environ, {options}")
        argv = on_altered_host(
            ["--tmpfs", team.api / "mounted"], python, flag, f"from melra.policy.lanes import Lane\n{code}"
        )
        environment = team.site.environment | {"MELRA_WORKSPACE": str(team.api)}
        asked = json.dumps([sh("echo x > README.md")])
        done = subprocess.run(argv, input=asked, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)["task"]

    (team.api / "mounted").mkdir()
    for lane in (API, Lane()):
        assert supervised(f"lane={lane!r}")["policyDecision"]["reason"] == "lane_needs_overlay"
    assert (team.api / "README.md").read_text() == "read me\n"
    assert supervised("lane=None")["status"] == "verified_success"
    assert (team.api / "README.md").read_text() == "x\n"
