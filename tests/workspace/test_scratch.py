"""Scratch folders land by renaming, and are named on the receipt but not journalled."""

import os
import tempfile

import pytest

from tests.effects.test_undo import undo
from tests.support.trees import error_of, held_paths, kinds, mode_of, script, sh, snapshot

START = """
mkdir -p node_modules/old/deep node_modules/stays node_modules/remade; cd node_modules
echo 1 | tee old/deep/x stays/x stays/y stays/z remade/x file > folder-to-be; ln -s stays link
"""
INSTALL = """
mkdir -p app/.venv/closed; echo x > app/.venv/closed/x; chmod 0 app/.venv/closed
cd node_modules; rm -r old stays/y remade link folder-to-be; mkdir remade link folder-to-be new
echo 2 | tee -a stays/x remade/y link/x > new/x; ln -s ../new/x stays/l; chmod 750 stays
mv file new/file; touch -d @1000 new/x
"""


@pytest.fixture(autouse=True)
def coding(site):
    site.use_preset("coding")


@pytest.mark.parametrize("elsewhere", [False, True], ids=["one filesystem", "two filesystems"])
async def test_scratch_folders_end_as_they_would_if_the_command_ran_directly(site, elsewhere):
    control = site.folder / "control"
    control.mkdir()
    sh(control, f"({START}); {INSTALL.strip()}")
    sh(site.workspace, START)
    with tempfile.TemporaryDirectory(dir="/dev/shm" if elsewhere else site.folder) as home:
        site.extra_environment["MELRA_HOME"] = home
        async with site.kernel() as agent:
            done = await agent.ok(script(INSTALL + "ln new/x new/twin"))
        renames = os.stat(home).st_dev == site.workspace.stat().st_dev
    made = site.workspace / "node_modules/new/x"
    # Only a rename keeps two names on one file.
    assert (made.stat().st_nlink, made.stat().st_mtime) == (2 if renames else 1, 1000)
    made.with_name("twin").unlink()
    assert snapshot(site.workspace) == snapshot(control)
    assert (kinds(done), done["receipt"]["scratch"]) == ({"app": "created"}, ["app/.venv", "node_modules"])


async def test_no_privilege_special_file_or_mark_of_the_overlay_lands(site):
    sh(site.workspace, f"echo x > source; {START}")
    text = """
        cd node_modules; rm -r remade; mkdir remade; mv ../source remade; echo 2 >> file
        mkfifo pipe remade/pipe
        touch tool remade/tool; chmod 6555 tool remade/tool; chmod 2755 remade; stat -c %a tool"""
    async with site.kernel() as agent:
        assert (await agent.ok(script(text)))["output"]["stdout"] == "6555\n"
    top = site.workspace / "node_modules"
    assert [mode_of(top / name) for name in ("tool", "remade/tool", "remade")] == [0o555, 0o555, 0o755]
    assert list(top.rglob("pipe")) == []
    marks = [(path, name) for path in top.rglob("*") for name in os.listxattr(path) if "overlay" in name]
    assert marks == []


async def test_a_killed_command_leaves_no_scratch(site):
    async with site.kernel() as agent:
        done = await agent.do(script("mkdir node_modules; touch node_modules/x; kill -9 $$"))
    assert (error_of(done), snapshot(site.workspace)) == ("terminal_killed:SIGKILL", {})
    assert "scratch" not in done["receipt"]


async def test_only_a_folder_that_no_repository_tracks_is_scratch(site):
    folders = ["build", "node_modules", "dist", "obj", "lib/node_modules", "target"]
    for folder in folders:
        site.put(f"{folder}/x")
    site.put(".gitignore", "dist\nobj\ntarget\n")
    site.git("init", "-q")
    site.git("add", "node_modules")
    site.git("init", "-q", "dist")
    site.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},obj")
    async with site.kernel() as agent:
        done = await agent.ok(script("; ".join(f"echo 1 > {folder}/x" for folder in folders)))
    assert done["receipt"]["scratch"] == ["lib/node_modules", "target"]
    assert list(kinds(done)) == ["build/x", "dist/x", "node_modules/x", "obj/x"]


async def test_a_folder_that_is_protected_or_that_a_hook_leads_into_is_not_scratch(site):
    site.git("init", "-q")
    sh(site.workspace, "mkdir .venv; touch .venv/hook; ln -s ../../.venv/hook .git/hooks/pre-commit")
    text = "mkdir -p .vscode/node_modules node_modules; echo x | tee .vscode/node_modules/x node_modules/x"
    async with site.kernel() as agent:
        held = await agent.do(script(f"{text} .venv/hook"))
    assert held_paths(held) == [".venv/hook", ".vscode/node_modules/x"]
    assert sorted(os.listdir(site.workspace)) == [".git", ".venv", "node_modules"]


async def test_a_removed_scratch_folder_comes_back_only_if_it_was_small(site):
    sh(site.workspace, "mkdir -p app/node_modules app/.venv; cd app; touch x .venv/x")
    sh(site.workspace / "app/node_modules", "touch $(seq 1001)")
    async with site.kernel() as agent:
        done = await agent.ok(script("rm -r app"))
        assert (done["receipt"]["scratch"], snapshot(site.workspace)) == (["app/node_modules"], {})
        await agent.ok(undo(done))
    assert sorted(snapshot(site.workspace)) == ["app", "app/.venv", "app/.venv/x", "app/x"]


async def test_many_deep_scratch_folders_do_not_crowd_the_top_ones_off_the_receipt(site):
    async with site.kernel() as agent:
        done = await agent.ok(script("mkdir -p node_modules $(seq -f a/%g/__pycache__ 101)"))
    assert (len(done["receipt"]["scratch"]), done["receipt"]["scratch"][-1]) == (100, "node_modules")
