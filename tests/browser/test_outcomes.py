"""A result claims no more, and no less, than what happened."""

import threading

import pytest

from melra_executors.browser.limits import MAX_TABS
from tests.support.browsing import shows
from tests.support.supervisors import wait_until

SHADED = "<div id=h HIDDEN></div><script>h.attachShadow({mode: 'open'}).append('Sa' + 'ved')</script>"


@pytest.mark.parametrize("html", ["<body HIDDEN>Saved", SHADED], ids=["body", "shadow"])
def test_hidden_text_is_no_evidence(agent, web, html):
    for hidden, status in (("hidden", "partial"), ("", "verified_success")):
        done = agent.do("navigate", [shows("Saved")], url=web.add(html.replace("HIDDEN", hidden)))
        assert done["task"]["status"] == status


def test_nothing_is_claimed_of_a_field_that_the_page_has_replaced(agent, web):
    agent.ok("navigate", url=web.add("<input id=a><input id=b oninput=\"outerHTML = '<input>'\">"))
    for selector, is_claimed in (("#a", True), ("#b", False)):
        evidence = agent.do("type", target={"selector": selector}, value="x")["receipt"]["evidence"]
        assert ("fields_hold_values" in [each["type"] for each in evidence]) == is_claimed


def test_a_download_that_fails_says_that_its_click_was_made(agent, web):
    agent.ok("navigate", url=web.add(f"<a download href={web.add((200, {}, bytes(1_000_001)))}>Get</a>"))
    done = agent.do("download", target={"text": "Get"})
    assert (done["task"]["error"], done["output"]["clicked"]) == ("browser_download_too_large", True)


def test_typing_that_is_cut_short_by_another_origin_is_unknown(agent, web, other):
    html = f"<input oninput=\"oninput = null; location = '{other.add('<input autofocus>')}'\">"
    agent.ok("navigate", url=web.add(html), hosts=[other.host])
    done = agent.do("type", target={"selector": "input"}, value="x" * 400, delayMs=500)
    assert done["task"]["status"] == "recovery_required"


def test_a_frame_that_hangs_leaves_the_rest_of_its_page_readable(agent, web, other):
    release = threading.Event()
    gate = other.add(lambda _: str(release.wait(240)))
    inner = other.add(
        f"<script>const r = new XMLHttpRequest(); r.open('GET', '{gate}', false); r.send()</script>"
    )
    opens = f"document.body.append(Object.assign(document.createElement('iframe'), {{src: '{inner}'}}))"
    starter = threading.Event()
    start = web.add(lambda _: str(starter.wait(240)))
    html = f"<button>Outside</button><script>fetch('{start}').then(() => {opens})</script>"
    assert agent.ok("navigate", url=web.add(html), hosts=[other.host])["elements"]
    try:
        starter.set()
        wait_until(lambda: other.asked_for(gate.removeprefix(other.origin)))
        assert "Outside" in agent.ok("inspect")["text"]
    finally:
        release.set()


def test_a_browser_has_only_so_many_hosts_and_tabs(agent, web):
    agent.ok("close")
    names = [f"h{number}.localhost:9" for number in range(201)]
    for start in range(0, 200, 50):
        agent.ok("tabs", hosts=names[start : start + 50])
    assert agent.refusal("tabs", hosts=names[200:]) == "browser_too_many_hosts"
    for _ in range(MAX_TABS - 1):
        tabs = agent.ok("tab_new")["tabs"]
    assert len(tabs) == MAX_TABS
    assert agent.refusal("tab_new") == "browser_too_many_tabs"
