"""A whole coding job on a real repository, by a scripted agent on the official MCP client."""

import re
import subprocess

import pytest

from tests.support.commands import printed
from tests.support.installing import downloaded
from tests.support.site import call
from tests.support.trees import snapshot

pytestmark = pytest.mark.slow

SUITE = {"command": "python3", "args": ["-m", "unittest"], "env": {"PYTHONPATH": "src"}}
NEW_TEST = """\
    def test_is_full(self):
        cache = LRUCache(maxsize=1)
        self.assertFalse(cache.is_full)
        cache[1] = 1
        self.assertTrue(cache.is_full)

"""
NEW_CODE = """\
    def is_full(self):
        return self.currsize >= self.maxsize

    @property
"""


async def test_a_job_needs_no_approval_until_it_touches_a_hook_and_its_worst_step_is_undone(site):
    sdist = downloaded("sdist/cachetools-5.5.2.tar.gz")
    subprocess.run(
        ["tar", "xf", sdist, "--strip-components=1", "--no-same-owner"], cwd=site.workspace, check=True
    )
    site.put(".gitignore", "__pycache__/\n")
    for arguments in (("init", "-q"), ("add", "-A"), ("commit", "-qm", "Import")):
        site.git(*arguments)
    site.use_preset("coding")

    async with site.mcp() as client:

        async def do(tool, status="verified_success", **arguments):
            done = await call(client, tool, **arguments)
            assert done["status"] == status, done
            return done

        async def insert_before(line, text, glob):
            [match] = (await do("search_files", pattern=line, glob=glob))["result"]["matches"]
            await do("edit_file", path=match["path"], old=line, new=text + line)

        await insert_before("    def test_lru(self):", NEW_TEST, "test_lru.py")
        red = await do("run_command", "failed", **SUITE)
        assert "no attribute 'is_full'" in red["result"]["stderr"]
        await insert_before("    def maxsize(self):", NEW_CODE, "__init__.py")
        green = await do("run_command", **SUITE)
        assert re.search(r"Ran 217 tests in \S+\n\nOK\n", green["result"]["stderr"])
        await do("run_command", command="git", args=["commit", "-am", "Add Cache.is_full"])
        log = site.git("show", "--format=%an: %s", "--name-only")
        assert log == "Test User: Add Cache.is_full\n\nsrc/cachetools/__init__.py\ntests/test_lru.py\n"
        assert site.git("status", "--porcelain") == ""

        site.put("src/cachetools/untracked.bin", bytes(range(256)), 0o700)
        before = snapshot(site.workspace)
        removal = await do("run_command", command="sh", args=["-c", "rm -rf src"])
        assert not (site.workspace / "src").exists()
        await do("undo", taskId=removal["taskId"])
        assert snapshot(site.workspace) == before

        hook = ".git/hooks/pre-commit"
        for tool, arguments in (
            ("write_file", {"path": hook, "content": "echo hooked\n"}),
            ("run_command", {"command": "sh", "args": ["-c", f"echo echo hooked > {hook}"]}),
        ):
            held = await do(tool, "approval_required", **arguments)
            assert (held["reason"], held["paths"]) == ("protected_path_changed", [hook])
            assert "+echo hooked\n" in held["diff"]
        assert snapshot(site.workspace) == before
        printed(site.cli("approve", held["taskId"], "--yes"))
        await call(client, "melra_execute", taskId=held["taskId"])
        assert (site.workspace / hook).read_text() == "echo hooked\n"

    assert site.cli("verify").returncode == 0
