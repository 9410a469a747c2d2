"""Jobs, browsers and desktops, which outlast a task, in a fleet."""

import json
import signal
from contextlib import closing
from pathlib import Path

import pytest
import trio

from melra.effects import kept
from tests.fleet.test_outages import stopped
from tests.support.browsing import browser, chromium_processes, pages
from tests.support.desktops import UsersDisplay, furnish
from tests.support.fleet import said
from tests.support.records import sql, tasks, until
from tests.support.site import CALLER

PRELUDE = f"sys.path.insert(0, {str(Path(__file__).parents[2])!r}); from tests.fleet.lasting import main; "
KEPT = "SELECT workspace, expires_at FROM leases WHERE resource LIKE 'kept:browser:%'"


async def seen_after_a_freeze(fleet, frozen, scenario, guarded):
    """The other host takes the task over meanwhile."""
    async with fleet.host("b", "shared").kernel() as other:
        process = fleet.start(frozen, prelude=f"{PRELUDE}main({scenario!r}, guarded={guarded})")
        await stopped(process)
        task_id = tasks(frozen)[-1]["id"]
        with trio.fail_after(120):
            while (await other.kernel.status(task_id, CALLER, 1)).task.status == "running":
                pass
    process.send_signal(signal.SIGCONT)
    assert process.wait(120) == 0, said(frozen)
    told = json.loads(said(frozen, "stdout"))
    assert told["error"] == "lease_lost"
    return told["seen"]


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(
    ("scenario", "untouched"),
    [("job_input", "next"), ("navigation", "early"), ("click", "Press"), ("typing", "Name")],
)
async def test_a_host_that_lost_its_lease_gives_no_input(fleet, scenario, untouched, guarded):
    frozen = fleet.host("a", "shared")
    furnish(frozen, allowLocalhost=True, allowedDomains=["localhost"])
    seen = await seen_after_a_freeze(fleet, frozen, scenario, guarded)
    # A refusal leaves the job, the page or the desktop as it was.
    assert (untouched if guarded else "late") in seen
    assert ("late" in seen) != guarded


@pytest.mark.parametrize("guarded", [True, False])
async def test_nor_to_a_real_display(fleet, tmp_path_factory, guarded):
    frozen = fleet.host("a", "shared")
    with closing(UsersDisplay(tmp_path_factory.mktemp("x"))) as display:
        display.open()
        display.give_to(frozen)
        seen = await seen_after_a_freeze(fleet, frozen, "typing", guarded)
    assert ("Name" in seen, "late" in seen) == (True, not guarded)


async def test_a_kept_sandbox_renews_its_lease_outlasts_an_outage_and_ends_with_the_lease(fleet, monkeypatch):
    monkeypatch.setattr(kept, "_LOOK_SECONDS", 0.05)
    monkeypatch.setattr(kept, "RENEW_SECONDS", 0.05)
    host = fleet.host("a", "shared")
    with pages() as web:
        async with host.kernel() as agent:
            await agent.ok(browser("navigate", url=web.add("Still here")))
            with fleet.database.server.down():
                await trio.sleep(0.2)
            [before] = sql(host, KEPT)
            assert before[0] == f"shared:{fleet.workspace}"
            await until(lambda: sql(host, KEPT)[0][1] > before[1])
            assert "Still here" in (await agent.ok(browser("inspect")))["output"]["text"]
            assert chromium_processes()
            sql(host, "DELETE FROM leases WHERE resource LIKE 'kept:%'")
            await until(lambda: not chromium_processes())
            await agent.ok(browser("navigate", url=web.add("Another")))
            assert len(sql(host, KEPT)) == 1
    assert sql(host, KEPT) == []
