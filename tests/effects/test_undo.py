"""Undo takes back what tasks did, and nothing that anyone else did."""

import os

import pytest

from tests.support.site import file
from tests.support.trees import error_of, held_paths, kinds, mode_of, refusal_of, script, sh, snapshot

START = "mkdir -p d/e; echo a > a; echo b > b; echo f > d/f; echo g > d/e/g; ln -s d link"
COMMIT = "git add -A; git commit -qm work"


def undo(done):
    return {"kind": "history", "action": "undo", "taskId": done["task"]["id"]}


NIGHT = {"kind": "history", "action": "undo", "since": "8h"}


@pytest.fixture(autouse=True)
def start(site):
    site.use_preset("coding")
    sh(site.workspace, START)
    return snapshot(site.workspace)


@pytest.fixture
def repository(site):
    site.git("init", "-q")
    site.git("add", "-A")
    site.git("commit", "-qm", "first")
    return site.git("rev-parse", "HEAD")


async def test_each_file_effect_is_undone_and_the_undo_is_undone(site, start):
    effects = [
        file("write", "n/m/x", content="x"),
        file("edit", "a", edits=[{"old": "a", "new": "A"}]),
        file("mkdir", "n/m"),
        file("delete", "d", recursive=True),
        file("move", "d", destination="moved"),
        file("move", "d", destination="n/m/moved"),
        file("move", "a", destination="b", overwrite=True),
    ]
    async with site.kernel() as agent:
        for effect in effects:
            done = await agent.ok(effect)
            changed = snapshot(site.workspace)
            undone = await agent.ok(undo(done))
            assert snapshot(site.workspace) == start, effect
            redone = await agent.ok(undo(undone))
            assert snapshot(site.workspace) == changed != start, effect
            await agent.ok(undo(redone))


async def test_an_undo_has_a_receipt_and_happens_once(site):
    async with site.kernel() as agent:
        done = await agent.ok(script("rm a; echo x > new; chmod 700 b"))
        undone = await agent.ok(undo(done))
        assert error_of(await agent.do(undo(done))) == "nothing_to_undo"
        assert refusal_of(await agent.plan(undo(await agent.ok(script("true"))))) == "nothing_to_undo"
        assert refusal_of(await agent.plan(undo(done) | NIGHT)) == "undo_requires_task_or_since"
    receipt = undone["receipt"]
    assert (receipt["capability"], receipt["undoable"]) == ("history.undo", True)
    assert receipt["footprint"]["write"] == ["a", "b", "new"]
    assert kinds(undone) == {"a": "created", "b": "modified", "new": "deleted"}


async def test_policy_governs_an_undo_and_its_approval_covers_a_fixed_span(site):
    async with site.kernel() as agent:
        await agent.ok(script("rm a"))
    site.use_preset("coding", mutations="deny")
    async with site.kernel() as agent:
        assert refusal_of(await agent.plan(NIGHT)) == "mutations_disabled"
    site.use_preset("coding", mutations="confirm")
    async with site.kernel() as agent:
        waiting = await agent.plan(NIGHT)
        assert waiting["status"] == "awaiting_approval"
        await agent.ok(script("rm b"))
        assert kinds(await agent.execute(waiting)) == {"a": "created"}


async def test_another_workspace_cannot_undo_a_task(site):
    async with site.kernel() as agent:
        done = await agent.ok(script("rm a"))
    site.extra_environment["MELRA_WORKSPACE"] = str(site.workspace / "d")
    async with site.kernel() as agent:
        assert refusal_of(await agent.plan(undo(done))) == "task_not_found"
        assert refusal_of(await agent.plan(NIGHT)) == "nothing_to_undo"


@pytest.mark.parametrize(
    ("task", "later"),
    [
        ("echo A > a", "echo mine > a"),
        ("echo A > a", "chmod 700 a"),
        ("rm a", "echo mine > a"),
        ("chmod 700 d", "chmod 750 d"),
        ("rm d/e/g", "rmdir d/e"),
        ("rm a; mkdir a", "echo mine > a/x"),
        ("git init -q", "git add a"),
    ],
)
async def test_a_later_edit_stops_the_whole_undo(site, start, task, later):
    async with site.kernel() as agent:
        control = await agent.do(undo(await agent.ok(script(task))))
        if "hold" in control["task"]:
            await agent.execute(control["task"])
        assert snapshot(site.workspace) == start
        done = await agent.ok(script(f"{task}; echo B > b"))
        sh(site.workspace, later)
        edited = snapshot(site.workspace)
        assert error_of(await agent.do(undo(done))) == "undo_conflict"
    assert snapshot(site.workspace) == edited


@pytest.mark.parametrize(
    ("first", "between", "left"),
    [
        ("echo 1 > a", "echo mine > a", None),
        ("echo 1 > a", "echo a > a", "a"),
        ("touch a", "echo me > a", "me"),
    ],
)
async def test_an_edit_between_two_tasks_is_never_lost(site, first, between, left):
    async with site.kernel() as agent:
        await agent.ok(script(first))
        sh(site.workspace, between)
        await agent.ok(script("echo 2 > a"))
        done = await agent.do(NIGHT)
    assert done["task"].get("error") == (None if left else "undo_conflict")
    assert (site.workspace / "a").read_text() == f"{left or 2}\n"


@pytest.mark.parametrize("then", ["true", "rm n/m/mine", "rm -r n"])
async def test_a_new_folder_stays_for_what_someone_else_put_in_it(site, then):
    async with site.kernel() as agent:
        await agent.ok(file("write", "n/m/x", content="x"))
        site.put("n/m/mine", "mine")
        await agent.ok(script(then))
        assert (await agent.ok(NIGHT))["output"]["keptFolders"] == ["n"]
    assert os.listdir(site.workspace / "n/m") == ["mine"]


async def test_scratch_folders_do_not_stand_in_the_way_of_a_nights_undo(site, start):
    sh(site.workspace, "mkdir node_modules d/__pycache__; echo 0 > node_modules/x; echo 1 > d/__pycache__/f")
    async with site.kernel() as agent:
        for step in (
            script("rm -r node_modules; echo A > a"),
            script("mkdir node_modules; echo 2 > node_modules/x"),
            script("mkdir -p n/__pycache__; touch n/x n/__pycache__/x"),
            script("rm -r n"),
            file("move", "d", destination="moved"),
            script("echo 2 > moved/__pycache__/f"),
        ):
            await agent.ok(step)
        assert (await agent.ok(NIGHT))["output"]["keptFolders"] == ["moved", "node_modules"]
    now = snapshot(site.workspace)
    assert {path: now[path] for path in start} == start
    rest = ["moved", "moved/__pycache__", "moved/__pycache__/f", "node_modules", "node_modules/x"]
    assert (sorted(now.keys() - start.keys()), now["node_modules/x"][1]) == (rest, b"2\n")


async def test_commits_are_taken_back_and_made_again_though_an_editor_ran_git_status(site, repository):
    async with site.kernel() as agent:
        for step in (f"echo A > a; {COMMIT}", f"git checkout -qb topic; git mv d moved; {COMMIT}"):
            await agent.ok(script(step))
            os.utime(site.workspace / "b", (len(step), len(step)))
            site.git("status")
        last = site.git("rev-parse", "HEAD")
        undone = await agent.ok(NIGHT)
        assert (site.git("rev-parse", "HEAD"), site.git("branch")) == (repository, "* main\n")
        assert site.git("status", "--porcelain") == ""
        await agent.ok(undo(undone))
    assert (site.git("rev-parse", "HEAD"), site.git("status", "--porcelain")) == (last, "")
    site.git("fsck", "--strict")


@pytest.mark.parametrize("later", [("commit", "--allow-empty", "-m", "mine"), ("pack-refs", "--all")])
async def test_a_commit_that_was_built_on_or_packed_is_not_half_undone(site, repository, later):
    site.git("pack-refs", "--all")
    async with site.kernel() as agent:
        done = await agent.ok(script(f"echo A > a; {COMMIT}"))
        site.git(*later)
        assert error_of(await agent.do(undo(done))) == "undo_conflict"


async def test_what_the_user_staged_survives_a_task_that_only_refreshed_the_index(site, repository):
    os.utime(site.workspace / "b", (1, 1))
    async with site.kernel() as agent:
        done = await agent.ok(script("git update-index --refresh; echo A > a"))
        assert ".git/index" in kinds(done)
        site.git("rm", "-q", "b")
        await agent.ok(undo(done))
    assert site.git("status", "--porcelain") == "D  b\n"


@pytest.mark.parametrize(("path", "hidden"), [(".envrc", []), ("a", ["a"]), ("d/f", ["d/"])])
async def test_an_undo_waits_for_a_person_if_it_changes_what_is_now_protected_or_hidden(site, path, hidden):
    site.put(path, "old")
    site.use_preset("coding", sandbox={"protected": ["!.envrc"]})
    async with site.kernel() as agent:
        done = await agent.ok(file("write", path, content="new"))
    site.use_preset("ci", sandbox={"hidden": hidden})
    async with site.kernel() as agent:
        planned = await agent.plan(undo(done))
        # A hidden file stops it before there is a diff to hand to the agent.
        refused = planned if hidden else await agent.execute(planned)
        reason = "hidden_path_revealed" if hidden else "protected_path_changed"
        assert refusal_of(refused) == f"approval_unavailable:{reason}"
    site.use_preset("coding", mutations="confirm", sandbox={"hidden": hidden})
    async with site.kernel() as agent:
        held = await agent.do(undo(done))
        assert (held_paths(held), (site.workspace / path).read_text()) == ([path], "new")
        await agent.execute(held["task"])
    assert (site.workspace / path).read_text() == "old"


async def test_a_held_change_cannot_be_landed_by_undoing(site):
    async with site.kernel() as agent:
        held = await agent.do(script("echo x > .envrc; chmod 700 a"))
        assert refusal_of(await agent.plan(undo(held))) == "undo_not_landed"
        assert refusal_of(await agent.plan(NIGHT)) == "nothing_to_undo"
    assert mode_of(site.workspace / "a") != 0o700


async def test_direct_writes_are_said_to_be_beyond_undo(site):
    async with site.kernel() as agent:
        direct = await agent.ok(script("echo F > d/f", writes=["d"]))
        assert refusal_of(await agent.plan(undo(direct))) == "changes_not_recorded"
        await agent.ok(script("rm a"))
        assert (await agent.ok(NIGHT))["output"]["notRecorded"] == [direct["task"]["id"]]
