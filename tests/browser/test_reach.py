"""What a page can reach. Each way is tried again with the server named, and then arrives."""

import json
import os
import select
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.browsing import chromium, chromium_processes, pages
from tests.support.supervisors import wait_until

RTC = """(async () => {
  const urls = ['stun:127.0.0.1:U_PORT', 'turn:127.0.0.1:T_PORT?transport=tcp'];
  const peer = window.peer = new RTCPeerConnection({iceServers: [{urls, username: 'a', credential: 'b'}]});
  peer.createDataChannel('');
  await peer.setLocalDescription();
  setTimeout(() => document.body.append('Tried'), 2000);
})()"""
WAYS = {
    "image": "new Image().src = 'http://HOST/'",
    "fetch": "fetch('http://HOST/', {mode: 'no-cors'})",
    "redirected fetch": "fetch('/away?http://HOST/', {mode: 'no-cors'})",
    "websocket": "new WebSocket('ws://HOST/')",
    "worker": "new Worker(URL.createObjectURL(new Blob([`fetch('http://HOST/')`])))",
}


@contextmanager
def bait(*, holds=False):
    """A server that only counts connections."""
    taken = []

    def take():
        with suppress(OSError):
            while True:
                taken.append(server.accept()[0])
                if not holds:
                    taken[-1].close()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=take, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}", taken
        server.shutdown(socket.SHUT_RDWR)
    for each in taken:
        each.close()


@pytest.fixture(scope="module", autouse=True)
def redirects(web):
    web.routes["/away"] = lambda request: (302, {"Location": request.path.partition("?")[2]}, "")


def refused_until(agent, host, output):
    """A refusal is told of by whichever action ends next."""

    def is_told():
        nonlocal output
        blocked, output = output.get("blocked", []), agent.ok("tabs")
        return any((each["host"], each["code"]) == (host, "destination_not_in_footprint") for each in blocked)

    wait_until(is_told)


@pytest.mark.parametrize("way", WAYS)
def test_a_page_cannot_reach_a_loopback_server_that_was_not_named(agent, web, way):
    """The policy lists the server's address. That lets a request name it, and gives a page nothing."""
    with bait() as (host, taken):
        url = web.add(f"<body><script>{WAYS[way].replace('HOST', host)}</script>")
        refused_until(agent, host, agent.ok("navigate", url=url))
        assert not taken
        agent.ok("navigate", url=url, hosts=[host])
        wait_until(lambda: taken)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_redirect_to_one_fails_and_says_what_to_name(agent, web, scheme):
    with bait() as (host, taken):
        url = f"{web.origin}/away?{scheme}://{host}/"
        done = agent.do("navigate", url=url)
        assert (done["task"]["status"], done["task"]["error"]) == ("failed", "destination_not_in_footprint")
        assert host in done["task"]["advice"]["cause"]
        assert host in [each["host"] for each in done["receipt"]["network"]["refused"]]
        assert not taken
        agent.do("navigate", url=url, hosts=[host])
        assert taken


@pytest.fixture(scope="module")
def plain_chromium():
    """What one with no sandbox can do, in a network of its own."""
    alone = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--unshare-net",
        "--unshare-pid",
        "--proc",
        "/proc",
        "--die-with-parent",
    ]
    argv = [*alone, sys.executable, Path(__file__).with_name("bare.py"), chromium(), RTC]
    return json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True, timeout=240).stdout)


def test_webrtc_reaches_nothing(agent, web, plain_chromium):
    assert plain_chromium["udp"] and plain_chromium["tcp"]
    with socket.socket(type=socket.SOCK_DGRAM) as udp, socket.create_server(("127.0.0.1", 0)) as tcp:
        udp.bind(("127.0.0.1", 0))
        script = RTC.replace("U_PORT", str(udp.getsockname()[1])).replace("T_PORT", str(tcp.getsockname()[1]))
        agent.ok("navigate", url=web.add(f"<body><script>{script}</script>"))
        agent.ok("wait", value="Tried", timeoutMs=120_000)
        assert not select.select([udp, tcp], [], [], 0)[0]
    # Nor could it later, since it is in a network that has only a loopback of its own.
    [browser] = chromium_processes()
    assert os.readlink(f"/proc/{browser.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    assert len(Path(f"/proc/{browser.pid}/net/route").read_text().splitlines()) <= 1


def test_no_file_is_read(agent, web, plain_chromium):
    assert plain_chromium["file"] == "on disk"
    # It is in the sandbox, so only the rules on URLs keep it from a page.
    file = "file:///etc/passwd"
    for url in (file, f"view-source:{file}", "chrome://version", "javascript:1", "data:,x", f" \t{file}"):
        assert (
            agent.plan("navigate", url=url)["policyDecision"]["reason"] == "destination_protocol_not_allowed"
        )
    assert agent.refusal("navigate", url=f"{web.origin}/away?{file}") == "browser_navigation_failed"
    reads = """fetch(URL).then(r => r.text()).catch(() => 'nothing')
        .then(text => document.body.append('Read ' + text))"""
    for url, text in ((file, "nothing"), (web.add("served"), "served")):
        script = reads.replace("URL", repr(url))
        html = f"<iframe src={url}></iframe><a href={url}>Open</a><script>{script}</script>"
        agent.ok("navigate", url=web.add(html))
        agent.ok("wait", value=f"Read {text}")
        assert "/bin/sh" not in agent.ok("click", target={"text": "Open"})["text"]


def test_a_host_that_policy_does_not_list_is_denied_before_anything_runs(agent, web):
    for fields in ({"url": "https://unlisted.invalid/"}, {"url": web.origin, "hosts": ["unlisted.invalid"]}):
        assert (
            agent.plan("navigate", **fields)["policyDecision"]["reason"]
            == "approval_unavailable:host_not_listed"
        )
    assert (
        agent.plan("navigate", url="http://localhost:2375/")["policyDecision"]["reason"]
        == "docker_socket_refused"
    )
    assert agent.plan("navigate", url=web.origin)["status"] == "planned"


def test_a_new_policy_cuts_a_page_off_and_takes_its_hosts_away(agent, web):
    policy = agent.site.folder / "policy.json"
    usual = policy.read_text()
    with bait(holds=True) as (host, taken), pages() as later:
        agent.ok("navigate", url=web.add(f"<script>new WebSocket('ws://{host}/')</script>"), hosts=[host])
        wait_until(lambda: taken)
        assert taken[0].recv(65536).startswith(b"GET /")
        assert host in agent.do("tabs")["receipt"]["footprint"]["hosts"]
        assert not select.select([taken[0]], [], [], 0)[0]
        try:
            policy.write_text(json.dumps(json.loads(usual) | {"allowedDomains": ["localhost"]}))
            # Any request makes the supervisor read it.
            agent.mcp.call("list_files")
            taken[0].settimeout(60)
            assert taken[0].recv(65536) == b""
            done = agent.do("navigate", url=later.add("Still here"))
            assert done["output"]["text"] == "Still here"
            assert host not in done["receipt"]["footprint"]["hosts"]
            assert web.host in done["receipt"]["footprint"]["hosts"]
        finally:
            policy.write_text(usual)


@pytest.mark.parametrize("popups", ["block", "allow"])
def test_a_popup_stays_only_if_policy_allows(agent, web, popups):
    policy = agent.site.folder / "policy.json"
    policy.write_text(json.dumps(json.loads(policy.read_text()) | {"popups": popups}))
    popup = web.add("<button onclick=window.close()>Done</button>")
    agent.ok("navigate", url=web.add(f"<button onclick=\"window.open('{popup}')\">Open</button>"))
    told = agent.ok("click", target={"text": "Open"})
    while "popups" not in told:
        told = agent.ok("tabs")
    assert told["popups"] == [{"url": popup, "blocked": popups == "block"}]
    assert [each["active"] for each in agent.ok("tabs")["tabs"]] == [True, False][: 1 + (popups == "allow")]
    if popups == "allow":
        agent.ok("tab_switch", tabIndex=1)
        agent.ok("click", target={"text": "Done"})
        wait_until(lambda: len(agent.ok("tabs")["tabs"]) == 1)
