"""Other ways to have a browser: kept profiles, another program, the operator's own, and several clients."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import trio

from melra.contract.request import parse_request
from melra.kernel.caller import Caller
from tests.jail.jailed import jailed
from tests.support import workflows
from tests.support.browsing import BRISK, browser, browsing, browsing_site, chromium, shows
from tests.support.site import request
from tests.support.supervisors import wait_until

STARTER = """
#include <unistd.h>
int main(int count, char **words) {
    char *all[1000] = {"/usr/bin/python3", "/.melra/chromium/probe.py"};
    for (int at = 1; at < count; at++) all[at + 1] = words[at];
    return execv(all[0], all);
}
"""


@pytest.fixture
def site(tmp_path):
    return browsing_site(tmp_path)


@pytest.fixture(scope="module")
def who(web):
    """With a query it signs in under that name. Otherwise it says who is signed in."""

    def route(asked):
        if name := asked.path.partition("?")[2]:
            return 200, {"Set-Cookie": f"user={name}; Max-Age=3600"}, f"<input type=password>I am {name}"
        return f"I am {asked.headers.get('Cookie', 'user=nobody').removeprefix('user=')}"

    return web.add(route)


def test_two_clients_each_have_a_profile_and_a_tab_and_a_profile_is_kept(site, who):
    site.extra_environment["MELRA_BROWSER_PROFILE"] = str(site.folder / "profiles")
    with browsing(site) as first, browsing(site) as second:
        signed = [first.do("navigate", url=f"{who}?ann"), second.do("navigate", url=f"{who}?bob")]
        assert [each.ok("inspect")["url"] for each in (first, second)] == [f"{who}?ann", f"{who}?bob"]
        signed += [each.do("navigate", url=who) for each in (first, second)]
        assert [each["output"]["text"] for each in signed[2:]] == ["I am ann", "I am bob"]
        # Chromium has asked for nothing of its own.
        assert [each["receipt"]["network"]["refused"] for each in signed] == [[]] * 4
        first.ok("close")
    with browsing(site) as later:
        assert later.ok("navigate", url=who)["text"] == "I am ann"


async def test_two_owners_of_one_supervisor_share_nothing_and_a_workflow_has_its_owners_browser(site, who):
    async with site.kernel() as agent:

        async def text(owner, action, **fields):
            task, _ = await agent.kernel.plan(
                parse_request(request(browser(action, **BRISK | fields))), Caller(owner)
            )
            return (await agent.kernel.execute(task.id, Caller(owner), None)).output["text"]

        client = workflows.Client(agent.kernel, Caller("oauth:ann"))
        run = await client.plan(
            workflows.op("in", browser("navigate", url=f"{who}?ann")),
            workflows.op(
                "act",
                browser("type", target={"selector": "input"}, value="x"),
                "in",
                requiredEvidence=[shows("I am ann")],
            ),
        )
        assert (await client.finish(run))["status"] == "verified_complete"
        assert await text("oauth:bob", "inspect") == ""
        with trio.fail_after(240):
            assert [await text(each, "navigate", url=who) for each in ("oauth:ann", "oauth:bob")] == [
                "I am ann",
                "I am nobody",
            ]


def test_a_jailed_agent_has_a_browser_too(site, web):
    with jailed(site) as puppet:
        done = puppet(f"call('browse', url={web.add('From a jail')!r}, waitMs=240000)")
    assert (done["status"], done["result"]["text"]) == ("verified_success", "From a jail")


def test_what_takes_over_chromium_reaches_neither_its_executor_nor_the_host(site, web):
    folder = site.folder / "program"
    folder.mkdir()
    (folder / "icudtl.dat").touch()
    shutil.copy(Path(__file__).with_name("probe.py"), folder)
    subprocess.run(["gcc", "-x", "c", "-o", folder / "chrome", "-"], input=STARTER, text=True, check=True)
    reads = {site.put("a.txt"): False, site.home / "payload.key": False, "/etc/passwd": True}
    ours = [
        "/var/tmp/policies/managed/melra.json",
        "/var/tmp/new",
        "/.melra/chromium/new",
        "/proc/sys/kernel/hostname",
    ]
    writes = dict.fromkeys(ours, False) | {"/tmp/new": True}
    told = {
        "reads": [*map(str, reads)],
        "writes": [*writes],
        "port": int(web.host.split(":")[1]),
        "chromium": chromium(),
    }
    (folder / "told.json").write_text(json.dumps(told))
    site.extra_environment = {
        "MELRA_BROWSER": str(folder / "chrome"),
        "MELRA_BROWSER_PROFILE": str(site.folder / "p"),
    }
    with browsing(site) as agent:
        done = agent.do("navigate", url=web.add("Works"))
    assert done["output"]["text"] == "Works"
    [found] = (json.loads(each.read_text()) for each in site.folder.glob("p/*/found.json"))
    assert found["itself"] == {"memory": True, "descriptors": True}
    # Process 1, the executor, and Playwright's driver, which only Landlock guards.
    has_landlock = "landlock" not in done["receipt"]["sandbox"]["unenforced"]
    assert found["others"][: 2 + has_landlock] == [{"memory": False, "descriptors": False}] * (
        2 + has_landlock
    )
    assert found["reads"] == {str(path): allowed for path, allowed in reads.items()}
    assert found["writes"] == writes | dict.fromkeys(ours[:2], not has_landlock)
    assert not found["connects"]
    assert found["environment"] == ["HOME", "LANG"]
    assert set(found["capabilities"]) == {"0" * 16}


def test_a_browser_is_held_to_the_policys_limits(tmp_path, web):
    with browsing(browsing_site(tmp_path, sandbox={"limits": {"memoryBytes": 1 << 30}})) as agent:
        greedy = "window.kept = Array.from(Array(20), () => new Uint8Array(1 << 26).fill(1))"
        url = web.add(f'<button onclick="{greedy}">Go</button>')
        agent.ok("navigate", url=url)
        assert agent.ok("wait", value="Go", settleQuietMs=1500)["url"] == url
        agent.do("click", target={"text": "Go"})
        wait_until(lambda: agent.do("tabs").get("output", {}).get("url") == "about:blank")


def test_an_attached_browser_is_marked_unconfined_and_its_own_tabs_are_left_alone(site, web, who):
    data = site.folder / "theirs"
    # With a proxy at which nothing listens, it can ask nothing of the world. Loopback goes round that.
    argv = [chromium(), "--headless", "--no-sandbox", "--disable-gpu", "--proxy-server=127.0.0.1:1"]
    argv += ["--remote-debugging-port=0", f"--user-data-dir={data}", f"{who}?operator"]
    alone = [
        shutil.which("bwrap"),
        "--dev-bind",
        "/",
        "/",
        "--unshare-pid",
        "--proc",
        "/proc",
        "--tmpfs",
        "/var/tmp",
        "--die-with-parent",
    ]
    environment = {"HOME": str(site.user_home), "TMPDIR": "/var/tmp"}
    with ExitStack() as stack:
        theirs = stack.enter_context(
            subprocess.Popen([*alone, *argv], env=environment, stderr=subprocess.DEVNULL)
        )
        stack.callback(theirs.kill)
        announced = data / "DevToolsActivePort"
        wait_until(lambda: announced.exists() and "\n" in announced.read_text())
        site.extra_environment["MELRA_BROWSER_CDP_ENDPOINT"] = (
            f"http://localhost:{announced.read_text().split()[0]}"
        )
        with browsing(site) as agent:
            wait_until(lambda: agent.ok("navigate", url=who)["text"] == "I am operator")
            done = agent.do("tabs")
            assert [each["url"] for each in done["output"]["tabs"]] == [who]
            assert done["receipt"]["footprint"]["unconfined"]
            assert done["receipt"]["sandbox"]["backend"] == "none"
            assert (
                agent.refusal("click", target={"text": "I am"})
                == "approval_unavailable:changes_cannot_be_undone"
            )
            assert agent.refusal("download", target={"text": "I am"}) == "browser_attached"
            agent.ok("close")
        assert theirs.poll() is None
