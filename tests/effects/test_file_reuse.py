"""A fork that is asked again is as confined as a fresh one."""

import shutil

from tests.support.sandboxes import Rig, before_main
from tests.support.site import file
from tests.support.trees import error_of

# Makes `hash` say which process it is, and what else that process can open.
TELLING = """
import os
from melra_executors import template
def telling(job):
    job.confine(read=[job.request["path"]])
    opened = []
    for path in ("a/f", "b/f"):
        try:
            opened.append(job.tree.read(path, 99).decode())
        except OSError:
            pass
    job.answer({"pid": os.getpid(), "opened": opened})
template._JOBS["hash"] = telling
"""


def fill(folder, content):
    folder.mkdir()
    (folder / "f").write_text(content)


async def ask(pool, path):
    """Always with one hint, so that only the fork's own check stands between the folders."""
    with await pool.ask("reader", "hint", {"type": "hash", "path": path}) as executor:
        message = (await executor.channel.receive("result"))[1]
    return message["pid"], message["opened"]


async def test_a_fork_serves_its_own_folder_again_and_no_other(tmp_path):
    rig = Rig(tmp_path)
    fill(rig.workspace / "a", "A")
    fill(rig.workspace / "b", "B")
    async with rig.pool(edit=before_main(TELLING)) as pool:
        pool.warm_up()
        answers = [await ask(pool, path) for path in ("a/f", "a/other", "b/f", "top", "b/f")]
        shutil.rmtree(rig.workspace / "b")
        fill(rig.workspace / "b", "new")
        answers.append(await ask(pool, "b/f"))
        with (
            await pool.ask("reader", "hint", {"type": "list", "path": "a"}) as executor,
        ):
            assert (await executor.channel.receive("result"))[1]["entries"] == [{"name": "f", "type": "file"}]
    pids, opened = zip(*answers, strict=True)
    # A fork for the whole workspace opens both, and is not let serve one folder.
    assert opened == (["A"], ["A"], ["B"], ["A", "B"], ["B"], ["new"])
    assert (pids[0], len(set(pids))) == (pids[1], 5)


async def test_a_warm_supervisor_sees_folders_replaced_moved_and_hidden(site):
    site.use_preset("coding")
    folder = site.workspace / "d"

    async def cycle(content):
        await agent.ok(file("write", "d/f", content=content))
        await agent.ok(file("edit", "d/f", edits=[{"old": content, "new": content * 2}]))
        assert (await agent.ok(file("read", "d/f")))["output"]["content"] == content * 2
        assert (folder / "f").read_text() == content * 2

    async with site.kernel(warm=True) as agent:
        for content in "12":
            await cycle(content)
        folder.rename(site.folder / "moved")
        await cycle("3")
        await cycle("4")
        site.workspace.rename(site.folder / "old")
        folder.mkdir(parents=True)
        await cycle("5")
        site.put("d/.melraignore", "f\n")
        assert error_of(await agent.do(file("read", "d/f")), "policy_blocked") == "path_hidden"
    assert [(site.folder / path).read_text() for path in ("moved/f", "old/d/f")] == ["22", "44"]


async def test_a_reused_writer_sees_what_has_become_protected(site):
    site.use_preset("coding")
    site.git("init")
    site.put("tools/keep")
    async with site.kernel(warm=True) as agent:
        await agent.ok(file("write", "tools/pre-commit", content="1"))
        site.git("config", "core.hooksPath", "tools")
        held = await agent.do(file("write", "tools/pre-commit", content="2"))
    assert held["task"]["status"] == "awaiting_approval"
    assert (site.workspace / "tools/pre-commit").read_text() == "1"
