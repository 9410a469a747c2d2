"""What asks, what an approval covers, and what becomes of a click whose browser dies."""

import threading

import pytest
import trio

from melra.kernel.describing import describe
from tests.approvals.helpers import office
from tests.support.browsing import browsing, browsing_site, chromium_processes, ref, shows
from tests.support.served import approving
from tests.support.supervisors import wait_until

BUTTON = """<button
onclick="fetch('/pay', {method: 'POST'}).then(() => document.body.append('Paid'))">Pay</button>"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    """Every host is unlisted, and so asks."""
    site = browsing_site(tmp_path_factory.mktemp("approvals"), "coding", allowedDomains=[])
    with browsing(site) as found:
        yield found


def leaving(web, release, to):
    """A script that takes its frame elsewhere when the test lets it."""
    gate = web.add(lambda _: str(release.wait(120)))
    return f"<script>fetch('{gate}').then(() => {{ location = '{to}' }})</script>"


async def as_shown(site, task_id):
    async with office(site) as here:
        return describe(await here.operator.question(task_id), 200)


def test_a_new_host_asks_once_for_each_browser_and_every_click_on_it_asks(agent, web):
    url = web.add(BUTTON)
    first = agent.plan("navigate", url=url)
    assert (first["policyDecision"]["reason"], first["contract"]["footprint"]["hosts"]) == (
        "host_not_listed",
        [web.host],
    )
    assert not web.asked_for(url.removeprefix(web.origin))
    page = agent.finish(first)["output"]
    assert [agent.plan("navigate", url=url)["status"], agent.plan("inspect")["status"]] == ["planned"] * 2

    click = agent.plan("click", target=ref(page, "Pay"))
    assert click["policyDecision"]["reason"] == "changes_cannot_be_undone"
    shown = trio.run(as_shown, agent.site, click["id"])
    assert f'On a page of: ["{web.origin}"]' in shown and 'Target:       button "Pay"' in shown

    assert agent.ok("close")["tabs"] == []
    assert agent.plan("navigate", url=url)["status"] == "awaiting_approval"
    assert agent.plan("click", target={"text": "Pay"})["policyDecision"]["reason"] == "browser_no_page"


def test_an_approval_lapses_when_the_page_is_of_another_origin(agent, web, other):
    release, elsewhere = threading.Event(), other.add(BUTTON + "<img src=/arrived>")
    agent.ok("navigate", url=web.add(BUTTON + leaving(web, release, elsewhere)), hosts=[other.host])
    in_time, unnoticed, noticed = (agent.plan("click", target={"text": "Pay"}) for _ in range(3))
    assert agent.finish(in_time)["task"]["status"] == "verified_success"
    wait_until(lambda: web.asked_for("/pay"))
    release.set()
    wait_until(lambda: other.asked_for("/arrived"))
    assert agent.finish(unnoticed)["task"]["error"] == "browser_origin_changed"
    assert agent.finish(noticed)["task"]["policyDecision"]["reason"] == "footprint_changed"
    assert not other.asked_for("/pay")
    agent.ok("click", target={"text": "Pay"})
    agent.ok("wait", value="Paid")


def test_it_lapses_too_while_the_click_waits_for_its_target(agent, web, other):
    elsewhere = other.add(BUTTON.replace("/pay", "/late"))
    html = "<button disabled>Pay</button>"
    release = threading.Event()
    agent.ok("navigate", url=web.add(html + leaving(web, release, elsewhere)), hosts=[other.host])
    task = agent.plan("click", target={"text": "Pay"}, timeoutMs=12_000)
    assert agent.mcp.execute(task, waitMs=1000)["task"]["status"] == "running"
    release.set()
    assert (
        agent.mcp.call("melra_task_status", taskId=task["id"], waitMs=120_000)["error"]
        == "browser_origin_changed"
    )
    assert not other.asked_for("/late")


def test_it_lapses_when_the_frame_of_its_target_is_of_another_origin(agent, web, other):
    release, elsewhere = threading.Event(), other.add(BUTTON.replace("/pay", "/framed") + "<img src=/moved>")
    inner = web.add(BUTTON + leaving(web, release, elsewhere))
    agent.ok("navigate", url=web.add(f"<iframe src={inner}></iframe>"), hosts=[other.host])
    by_ref = agent.plan("click", target=ref(agent.ok("wait", value="Pay"), "Pay"))
    by_text = agent.plan("click", target={"text": "Pay"})
    release.set()
    wait_until(lambda: other.asked_for("/moved"))
    assert agent.finish(by_ref)["task"]["error"] == "browser_ref_stale"
    assert agent.finish(by_text)["task"]["error"] == "browser_frame_not_planned"
    assert not other.asked_for("/framed")


@pytest.mark.parametrize("ending", ["browser", "renderer", "cancel", "none"])
def test_a_click_that_is_cut_short_is_unknown_and_never_made_again(agent, web, ending):
    release = threading.Event()
    charge = web.add(lambda _: str(release.wait(120)))
    waits = f"const r = new XMLHttpRequest(); r.open('POST', '{charge}', false); r.send()"
    url = web.add(f'<button onclick="{waits}">Pay</button>')
    old = ref(agent.ok("navigate", url=url), "Pay")
    [browser] = chromium_processes()
    task = agent.plan("click", target=old, timeoutMs=120_000)
    clicking = agent.mcp.start("melra_execute", **approving(task), waitMs=240_000)
    wait_until(lambda: web.asked_for(charge.removeprefix(web.origin)))
    for process in {"browser": [browser], "renderer": chromium_processes("renderer")}.get(ending, ()):
        process.kill()
    if ending == "cancel":
        agent.mcp.call("melra_task_cancel", taskId=task["id"])
    if ending == "none":
        release.set()
    clicking.result()
    release.set()
    status = agent.mcp.call("melra_task_status", taskId=task["id"], waitMs=120_000)["status"]
    assert status == ("verified_success" if ending == "none" else "recovery_required")
    if ending != "none":
        assert agent.mcp.call("melra_execute", taskId=task["id"])["task"]["status"] == "recovery_required"

    assert ref(agent.ok("navigate", [shows("Pay")], url=url), "Pay") != old
    assert (chromium_processes() == [browser]) == (ending in ("renderer", "none"))
    assert len(web.asked_for(charge.removeprefix(web.origin))) == 1


def test_a_page_that_hangs_in_a_click_can_be_closed(agent, web):
    agent.ok("navigate", url=web.add('<button onclick="for (;;);">Spin</button>'))
    assert (
        agent.do("click", target={"text": "Spin"}, timeoutMs=10_000)["task"]["status"] == "recovery_required"
    )
    assert agent.ok("close")["tabs"] == []
