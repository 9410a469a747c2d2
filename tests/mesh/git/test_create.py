import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from melra.contract.errors import MelraError
from melra.mesh.worktrees import create, discard_unused, inspect

_CREATING = """
import json, os, pathlib, sys, trio
from melra.mesh import worktrees
checkout, base, wanted, how = sys.argv[1:]
async def main():
    async with trio.open_nursery() as nursery:
        for branch, folder in json.loads(wanted).items():
            arguments = os.environ, pathlib.Path(checkout), branch, base, pathlib.Path(folder)
            nursery.start_soon(getattr(worktrees, how), *arguments)
trio.run(main)
"""


class Maker:
    def __init__(self, repository):
        self.repository, self.git = repository, repository.git
        files = {".gitignore": ".env\ntarget/\n", ".gitattributes": "z filter=own\n", "src/a": "1", "z": "1"}
        self.base = repository.commit(files)
        self.folder = repository.folder / "lanes/deep/one"

    def _arguments(self, branch="fix/one", base=None, folder=None):
        repository = self.repository
        return repository.environment, repository.workspace, branch, base or self.base, folder or self.folder

    async def create(self, **changes):
        await create(*self._arguments(**changes))

    async def discard(self, **changes):
        return await discard_unused(*self._arguments(**changes))

    def elsewhere(self, wanted, how="create"):
        argv = [
            sys.executable,
            "-c",
            _CREATING,
            self.repository.workspace,
            self.base,
            json.dumps(wanted),
            how,
        ]
        return subprocess.Popen(argv, env=self.repository.environment)

    def state(self):
        """Every file but MELRA's own, and every folder outside Git's."""
        top = self.repository.folder
        paths = (each for each in top.rglob("*") if not each.is_relative_to(self.repository.home))
        return {
            each: each.is_file() and each.read_bytes()
            for each in paths
            if each.is_file() or ".git" not in each.parts or "worktrees" in each.parts
        }

    def stall(self):
        """Git then stops for good as it checks out the last file."""
        self.git("config", "filter.own.smudge", "sleep 1000")

    async def half_made(self):
        while not (self.folder / "src/a").exists():  # noqa: ASYNC110
            await trio.sleep(0.01)


@pytest.fixture
def maker(repository):
    return Maker(repository)


async def test_it_makes_a_worktree_that_the_users_git_can_use_and_runs_no_hook(maker, repository):
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        repository.put(f".git/hooks/{hook}", f"#!/bin/sh\ntouch {repository.workspace}/.git/ran\n", 0o755)
    config = (repository.workspace / ".git/config").read_text()
    await maker.create()
    assert not (repository.workspace / ".git/ran").exists()
    assert (repository.workspace / ".git/config").read_text() == config
    evidence = await inspect(repository.environment, str(maker.folder), maker.base)
    assert (evidence.branch, evidence.head, evidence.is_clean) == ("fix/one", maker.base, True)
    maker.git("commit", "--allow-empty", "-m", "Work", cwd=maker.folder)
    assert (repository.workspace / ".git/ran").exists()
    maker.git("worktree", "remove", maker.folder)


async def test_a_worktree_can_lie_in_the_checkout_and_be_made_from_another(maker, repository):
    inner = repository.workspace / ".worktrees/inner"
    await maker.create(folder=inner)
    await create(repository.environment, inner, "second", maker.base, maker.folder)
    assert (maker.folder / "src/a").read_text() == (inner / "src/a").read_text() == "1"
    assert await maker.discard(folder=inner)
    assert not inner.parent.exists()


async def test_git_can_write_only_the_new_folder_and_its_own(maker, repository):
    marks = [maker.folder / "mark", repository.workspace / "mark", maker.folder.parent / "mark"]
    maker.git("config", "filter.own.smudge", f"touch {' '.join(map(str, marks))}; cat")
    await maker.create()
    assert list(map(Path.exists, marks)) == [True, False, False]


async def test_eight_from_a_remote_tracking_branch_leave_no_strays(maker, repository):
    maker.git("remote", "add", "origin", repository.workspace)
    maker.git("fetch", "origin")
    maker.base, config = "origin/main", maker.git("config", "--list")
    wanted = [{f"agent-{i}{j}": f"{maker.folder}/{i}{j}/same" for j in range(4)} for i in range(2)]
    assert [each.wait() for each in list(map(maker.elsewhere, wanted))] == [0, 0]
    made = wanted[0] | wanted[1]
    assert maker.git("branch", "--format=%(refname:short)").split() == [*made, "main"]
    assert maker.git("config", "--list") == config
    for branch, folder in made.items():
        assert maker.git("status", "--porcelain", "--branch", cwd=folder) == f"## {branch}\n"
    assert len(os.listdir(repository.workspace / ".git/worktrees")) == 8


async def test_a_refusal_leaves_nothing_and_gives_nothing_to_discard(maker, repository):
    maker.git("branch", "taken")
    (empty := repository.folder / "empty").mkdir()
    before = maker.state()
    invalid = ("a..b", "-b", "HEAD", "a b", "", "a\0", "@{-1}", "a.lock", "../../config")
    for changes, code in [
        ({"branch": "taken"}, "branch_exists"),
        ({"branch": "taken/below"}, "branch_exists"),
        *(({"branch": name}, "branch_name_invalid") for name in invalid),
        ({"folder": empty}, "worktree_exists"),
        ({"folder": repository.workspace / ".git/new"}, "worktree_path_invalid"),
        ({"folder": repository.workspace / "z/new"}, "worktree_unwritable"),
        ({"base": "1" * 40}, "ref_not_found"),
    ]:
        with pytest.raises(MelraError, match=code):
            await maker.create(**changes)
        assert not await maker.discard(**changes)
        assert maker.state() == before


async def test_a_second_callers_tidying_leaves_the_first_ones_worktree(maker):
    await maker.create()
    with pytest.raises(MelraError, match="worktree_exists"):
        await maker.create()
    assert not await maker.discard()
    assert (maker.folder / "z").exists()


async def test_a_checkout_that_fails_leaves_nothing(maker):
    maker.git("config", "filter.own.smudge", "false")
    maker.git("config", "filter.own.required", "true")
    before = maker.state()
    with pytest.raises(MelraError, match="git_failed"):
        await maker.create()
    assert maker.state() == before


async def test_one_that_is_cancelled_leaves_nothing(maker):
    maker.stall()
    before = maker.state()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(maker.create)
        await maker.half_made()
        nursery.cancel_scope.cancel()
    assert maker.state() == before


async def test_one_that_was_killed_can_be_discarded(maker):
    maker.stall()
    before = maker.state()
    with maker.elsewhere({"fix/one": str(maker.folder)}) as process:
        await maker.half_made()
        process.kill()
    (maker.folder / "notes").write_text("Mine.")
    assert not await maker.discard()
    (maker.folder / "notes").unlink()
    assert await maker.discard()
    assert maker.state() == before


@pytest.mark.parametrize(
    ("how", "step"),
    [
        *(("create", step) for step in ("check-ref-format", "update-ref", "add", "reset")),
        *(("discard", step) for step in ("config", "update-ref")),
    ],
)
async def test_a_kill_after_any_step_can_be_cleaned_up(maker, repository, how, step):
    mark = repository.workspace / ".git/stalled"
    (tools := repository.folder / "tools").mkdir()
    stall = f'case " $* " in *" {step} "*) touch {mark}; sleep 1000;; esac'
    (tools / "git").write_text(f'#!/bin/sh\n/usr/bin/git "$@" || exit\n{stall}\n')
    (tools / "git").chmod(0o755)
    before = maker.state()
    if how == "discard":
        await maker.create()
    repository.extra_environment["PATH"] = f"{tools}:/usr/bin:/bin"
    with maker.elsewhere(
        {"fix/one": str(maker.folder)}, "discard_unused" if how == "discard" else how
    ) as process:
        while not mark.exists():  # noqa: ASYNC110
            await trio.sleep(0.01)
        process.kill()
    mark.unlink()
    repository.extra_environment.clear()
    assert await maker.discard()
    assert maker.state() == before


async def test_an_unused_worktree_goes_with_its_scratch_folders(maker):
    before = maker.state()
    await maker.create()
    for name in ("node_modules", "src/.venv", "target"):
        (maker.folder / name).mkdir()
        (maker.folder / name / "file").touch()
    assert not await maker.discard(branch="main")
    assert await maker.discard()
    assert maker.state() == before
    assert not await maker.discard()


async def test_a_scratch_folder_that_a_tool_left_read_only_goes_too(maker):
    before = maker.state()
    await maker.create()
    (maker.folder / "node_modules").mkdir()
    (maker.folder / "node_modules/file").touch()
    (maker.folder / "node_modules").chmod(0o555)
    assert await maker.discard()
    assert maker.state() == before


async def test_the_branch_goes_too_if_the_folder_was_deleted_by_hand(maker):
    before = maker.state()
    await maker.create()
    shutil.rmtree(maker.folder)
    assert await maker.discard()
    assert maker.state() == before


@pytest.mark.parametrize(
    "work",
    [
        "git commit --allow-empty -m Work",
        "git switch --detach && git commit --allow-empty -m Work",
        "echo 2 > src/a",
        "echo 2 > src/a && git update-index --assume-unchanged src/a",
        "echo 2 > src/a && git add src/a && printf 1 > src/a",
        "touch src/new",
        "touch .env",
        "mkdir build && touch build/mine",
        "git worktree lock .",
        "git switch --detach && git branch -D fix/one && git switch -c fix/one",
        "d=$PWD && cd ../../../workspace && git worktree remove $d && git worktree add $d fix/one",
        "git worktree move . ../moved",
    ],
)
async def test_a_worktree_that_was_used_is_left_as_it_is(maker, repository, work):
    await maker.create()
    await trio.run_process(["sh", "-ec", work], cwd=maker.folder, env=repository.environment)
    before = maker.state()
    assert not await maker.discard()
    assert maker.state() == before
