"""A repository with two linked worktrees, and kernels with and without a lane."""

from contextlib import asynccontextmanager

from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel
from melra.policy.lanes import Lane
from tests.support.site import Agent, sh

API = Lane(("new/deep/scope", "src/api", "uv.lock"), "lanes/api")
WEB = Lane(("src/web",), "web")
REVIEWER = Lane()
FILES = {
    ".gitignore": "node_modules/\n__pycache__/\nbuild/\n",
    "README.md": "read me\n",
    "uv.lock": "locked\n",
    "src/api/a.py": "a\n",
    "src/api/b.py": "b\n",
    "src/api-docs/index.md": "docs\n",
    "src/web/page.js": "page\n",
    "src/web/build/tracked.js": "tracked\n",
}


class Team:
    def __init__(self, site, *init_options):
        self.site = site
        self.common = site.workspace / ".git"
        self.api, self.web = site.folder / "api", site.folder / "web"
        site.use_preset("coding")
        site.git("init", "-q", "--template=", *init_options)
        (self.common / "hooks").mkdir()
        for path, content in FILES.items():
            site.put(path, content)
        site.git("add", "-Af")
        site.git("commit", "-qm", "first")
        site.git("worktree", "add", "-q", "-b", API.branch, self.api)
        site.git("worktree", "add", "-q", "-b", WEB.branch, self.web)

    def git(self, *arguments):
        return self.site.git(*arguments, cwd=self.api).strip()

    def settings(self, lane, worktree=None, **options):
        return load_settings(self.site.environment, workspace=str(worktree or self.api), lane=lane, **options)

    @asynccontextmanager
    async def agent(self, lane, worktree=None, **options):
        """With None for `lane` it is the control."""
        async with open_kernel(self.settings(lane, worktree, **options)) as kernel:
            yield Agent(kernel)

    def state(self):
        """Every byte, link and mode of the checkouts and the Git folder."""
        return {
            path: (path.lstat().st_mode, path.readlink() if path.is_symlink() else _content(path))
            for top in (self.site.workspace, self.api, self.web)
            for path in top.rglob("*")
        }

    async def refuses(self, lane, operation, code, *, at_plan=False):
        """Nothing changes, and the chain says why. Without the lane it goes through. Returns the advice."""
        before = self.state()
        async with self.agent(lane) as agent:
            planned = await agent.plan(operation)
            assert (planned["status"] == "policy_blocked") == at_plan, planned
            task = (await agent.execute(planned))["task"]
            assert (task["status"], task["policyDecision"]["reason"]) == ("policy_blocked", code), task
            kind, field = ("denial", "reason") if at_plan else ("receipt", "error")
            [entry] = await agent.kernel.store.read(lambda records: records.chain.of_task(task["id"], kind))
            assert entry[field] == code
            # So there is nothing for another supervisor to recover or apply.
            assert not await agent.kernel.store.read(lambda records: records.journal.find(task["id"]))
        assert self.state() == before
        async with self.agent(None) as control:
            await approved(control, operation)
        return f"{task['advice']['cause']} {task['advice']['fix']}"


def _content(path):
    return path.is_file() and path.read_bytes()


def script(text, **fields):
    """It stops at the first failure. $COMMON and $OWN are the two Git folders."""
    folders = "COMMON=$(git rev-parse --git-common-dir); OWN=$(git rev-parse --git-dir)"
    return sh(f"set -e; {folders}; {text}", **fields)


async def approved(agent, operation):
    """Agrees to a held change set too."""
    done = await agent.do(operation)
    if done["task"]["status"] == "awaiting_approval":
        done = await agent.execute(done["task"])
    assert done["task"]["status"] == "verified_success", done
    return done
