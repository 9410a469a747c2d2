"""A repository, and a linked worktree of it for a writer."""

from melra.mesh import worktrees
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
