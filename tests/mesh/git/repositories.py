"""A repository, and a linked worktree of it for a writer."""

import subprocess
from contextlib import suppress

import psutil
import trio

from melra.mesh import worktrees
from melra.mesh.checks import run_checks
from melra.mesh.verdicts import Wanted
from tests.support.gates import Project


class Repository(Project):
    def branch_off(self, files=()):
        """Commits these as the base. From then on, `put`, `commit` and `git` work in the worktree."""
        self.base = self.commit({"README": "Read me.\n", **dict(files)}, "Base")
        self.primary, worktree = self.workspace, self.folder / "lane"
        self.git("worktree", "add", "-b", "lane", worktree)
        self.workspace = worktree
        return self

    async def inspect(self, **options):
        return await worktrees.inspect(self.environment, str(self.workspace), self.base, **options)

    async def changed(self, **options):
        return (await self.inspect(**options)).changed

    @property
    def status(self):
        return self.git("status", "--porcelain=v1", "--untracked-files=all")

    def uv(self, *arguments):
        subprocess.run(["uv", "--offline", *arguments], cwd=self.workspace, env=self.environment, check=True)

    async def check(self, bootstrap_web=False, python_locks=(), timeout_seconds=120):
        wanted = Wanted(self.base, bootstrap_web, python_locks, timeout_seconds)
        return await run_checks(self.environment, self.workspace, wanted, self.output)

    async def sleeper(self, seconds):
        """Waits for a check of this process to run `sleep`."""
        while True:
            for each in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if each.cmdline() == ["sleep", str(seconds)]:
                        return each
            await trio.sleep(0.05)

    async def require_clean_cancellation(self, seconds):
        before = set(psutil.Process().children())
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.check)
            sleeper = await self.sleeper(seconds)
            assert list(self.home.glob("gate/run/*"))
            nursery.cancel_scope.cancel()
        assert not sleeper.is_running()
        assert set(psutil.Process().children()) <= before
        assert [*self.home.glob("gate/run/*"), *self.home.glob("run/*")] == []
