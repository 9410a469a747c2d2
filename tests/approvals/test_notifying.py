"""The policy's `notifyCommand`."""

import json
import os
import re
import sys

import psutil
import pytest

from melra.kernel import notifying
from melra.kernel.settings import load_settings
from tests.approvals.helpers import ALICE, BOB, HELD, lasting, office, write
from tests.support.pause import has_ended
from tests.support.records import refused, until
from tests.support.site import python

RECORD = """
import json, os, sys
line = {"event": json.load(sys.stdin), "argv": sys.argv[2:], "environment": dict(os.environ)}
os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND), json.dumps(line).encode() + b"\\n")
"""


class Pager:
    def __init__(self, site, monkeypatch, **policy):
        self._log = site.folder / "told"
        self._log.touch()
        argv = [sys.executable, "-ISc", "exec(open(__import__('sys').argv.pop(1)).read())"]
        (script := site.folder / "record.py").write_text(RECORD)
        site.set_policy(
            notifyCommand=[*argv, str(script), str(self._log), "{summary}", "x{summary}"], **policy
        )
        self._started = []
        start = notifying._start
        monkeypatch.setattr(notifying, "_start", lambda *given: self._note(start(*given)))

    def _note(self, process):
        self._started.append(process)
        return process

    async def heard(self):
        """What has been told since this was last asked."""
        await until(lambda: all(process.returncode is not None for process in self._started))
        lines = self._log.read_text().splitlines()
        self._log.write_text("")
        return [json.loads(line) for line in lines]

    async def events(self):
        return sorted((each["event"]["taskId"], each["event"]["reason"]) for each in await self.heard())


async def test_each_occasion_is_told_of_once(site, monkeypatch):
    pager = Pager(site, monkeypatch)
    async with office(site) as here:
        task = await here.plan(python(HELD), idempotencyKey="once")
        await here.plan(python(HELD), idempotencyKey="once")
        with refused("approval_awaiting_operator"):
            await here.execute(task)
        assert await pager.events() == [(task.id, "explicit_approval_required")]

        await here.approve(task)
        await here.execute(task)
        await here.kernel.await_decision(task.id, ALICE, 0.01)
        assert await pager.events() == [(task.id, "protected_path_changed")]

        (site.workspace / "out").mkdir()
        task = await here.plan(python("import time; open('out/x', 'w'); time.sleep(200)", writes=["out"]))
        await here.approve(task)
        await pager.heard()
        await here.execute(task, wait_seconds=0)
        await until((site.workspace / "out/x").exists)
        await here.kernel.cancel(task.id, ALICE)
        assert (await here.kernel.status(task.id, ALICE, 100)).task.status == "recovery_required"
        [told] = await pager.heard()
        assert told["argv"][0].endswith(f"melra resolve {task.id[:8]}")


async def test_a_covered_task_is_told_of_only_once_it_is_covered_no_more(site, monkeypatch):
    pager = Pager(site, monkeypatch)
    async with office(site) as here:
        await here.do(write(), terms=lasting(times=2))
        await pager.heard()
        left_out = await here.plan(write())
        assert await here.is_covered(write())
        assert await pager.events() == []
        for _ in range(2):
            with refused("approval_awaiting_operator"):
                await here.execute(left_out)
        assert await pager.events() == [(left_out.id, "explicit_approval_required")]


async def test_it_gets_no_secret_and_no_text_that_anything_would_obey(site, monkeypatch):
    credential = {"source": {"env": "LC_KEY"}, "inject": {"header": "X-Key"}, "hosts": ["api.localhost"]}
    pager = Pager(site, monkeypatch, credentials={"key": credential})
    site.extra_environment |= dict.fromkeys(("LC_KEY", "MELRA_HTTP_TOKEN", "ANTHROPIC_API_KEY"), "s3cret")
    site.extra_environment |= {"https_proxy": "http://me:s3cret@localhost:9", "DISPLAY": ":7"}
    site.extra_environment |= {"PATH": f"{site.workspace}/bin:/usr/bin:/bin"}
    path = "-x --yes $(id) `id` #(id); <b>'\"@all\u202e"
    async with office(site) as here:
        await here.plan(write(path))
        [told] = await pager.heard()
    summary, untouched = told["argv"]
    assert re.fullmatch(
        r"MELRA: file\.write:[\w-]+ by uid:1001 needs you\. Run: melra approve \w{8}", summary
    )
    assert untouched == "x{summary}"
    assert told["event"]["target"] == path
    assert "s3cret" not in json.dumps(told)
    assert (told["environment"]["DISPLAY"], told["environment"]["PATH"]) == (":7", "/usr/bin:/bin")


async def test_a_flood_from_one_agent_does_not_silence_another(site, monkeypatch):
    monkeypatch.setattr(notifying, "MAX_PER_MINUTE", 2)
    pager = Pager(site, monkeypatch)
    async with office(site) as here:
        for caller in (ALICE, ALICE, ALICE, ALICE, BOB):
            await here.plan(write(), caller)
        owners = sorted(each["event"]["owner"] for each in await pager.heard())
        assert owners == [ALICE.owner, ALICE.owner, BOB.owner]
        assert len(await here.operator.inbox()) == 5


async def test_one_that_is_missing_fails_or_hangs_harms_nothing(site, monkeypatch, caplog):
    monkeypatch.setattr(notifying, "_PATIENCE_SECONDS", 3)
    pid = site.folder / "pid"
    async with office(site) as here:
        for argv, logged in (
            (["no-such-program"], "did not start"),
            (["false"], "ended with 1"),
            (["sh", "-c", f"sleep 300 & echo $! > {pid}; wait"], "ended with -9"),
        ):
            site.set_policy(notifyCommand=argv)
            assert (await here.do(write(content=logged))).receipt["success"]
            await until(lambda: logged in caplog.text)  # noqa: B023
    child = int(pid.read_text())
    await until(lambda: not psutil.pid_exists(child) or has_ended(psutil.Process(child)))


@pytest.mark.parametrize(
    "argv",
    [
        ["{}/notify"],
        ["python3", "{}/notify"],
        ["curl", "--config={}/notify"],
        ["sh", "-c", "bash '{}/notify' || true"],
        ["make", "-C", "{}"],
    ],
)
def test_one_in_the_workspace_is_refused(developer_site, argv):
    site = developer_site
    os.symlink(site.workspace, link := site.folder / "link")
    site.set_policy(notifyCommand=[each.format(site.user_home) for each in argv])
    assert load_settings(site.environment).policy.notify_command
    for folder in (site.workspace, link):
        site.set_policy(notifyCommand=[each.format(folder) for each in argv])
        with refused("notify_command_inside_workspace"):
            load_settings(site.environment)
