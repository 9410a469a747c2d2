"""The user's work is safe in a scratch folder, and what is lost there is named."""

import pytest

from melra_executors import layer
from tests.support.site import file, sh
from tests.support.trees import held_paths, snapshot


@pytest.fixture(autouse=True)
def built(site):
    site.use_preset("coding")
    site.put(".gitignore", "dist\n")
    site.git("init")
    for number in range(layer._SMALL_SCRATCH + 1):
        site.put(f"dist/out/{number}")


def undo(done):
    return {"kind": "history", "action": "undo", "taskId": done["task"]["id"]}


async def test_a_repository_in_a_scratch_folder_is_guarded_and_journalled(site):
    pages = site.put("dist/deep/pages/notes", "mine").parent
    site.git("init", cwd=pages)
    before = snapshot(pages, times=False)
    async with site.kernel() as agent:
        hook = "dist/deep/pages/.git/hooks/pre-commit"
        assert held_paths(await agent.do(sh(f"echo x > {hook}"))) == [hook]
        assert (await agent.ok(sh("touch dist/out/new")))["receipt"]["scratch"] == ["dist"]
        removed = await agent.ok(sh("rm -rf dist"))
        assert removed["output"]["scratchRemovedForGood"] == ["dist/out"]
        assert (await agent.ok(undo(removed)))["output"]["scratchNotUndone"] == ["dist/out"]
    assert snapshot(pages, times=False) == before


async def test_what_was_moved_into_a_scratch_folder_outlives_a_rebuild(site):
    logo = site.put("assets/logo", "mine")
    async with site.kernel() as agent:
        moved = await agent.ok(file("move", "assets", destination="dist/assets"))
        await agent.ok(sh("rm -rf dist; mkdir dist"))
        await agent.ok(undo(moved))
    assert logo.read_text() == "mine"


async def test_a_rebuilt_folder_is_the_one_that_a_job_has_mounted(site):
    inode = (site.workspace / "dist").stat().st_ino
    (site.workspace / "dist").chmod(0o700)
    async with site.kernel() as agent:
        await agent.ok(sh("rm -rf dist; mkdir -m 755 dist; touch dist/new"))
    status = (site.workspace / "dist").stat()
    assert (status.st_ino, status.st_mode & 0o777) == (inode, 0o755)
    assert [path.name for path in (site.workspace / "dist").iterdir()] == ["new"]


async def test_git_waits_for_no_editor(site):
    async with site.kernel() as agent:
        done = await agent.do(sh("git add -A; git commit", env={"TERM": "xterm"}))
    assert "empty commit message" in done["output"]["stderr"]
