"""A brokered password goes only into its own site's password field, and comes out nowhere."""

import base64
import json
from urllib.parse import parse_qs

import pytest

from tests.support.browsing import browsing, browsing_site, pages, ref
from tests.support.site import command, http
from tests.support.web import make_authority

# `Zq7x` is spelt the same under every escape.
PASSWORD = 'Zq7x &"<é>/+%9'
ECHOES = """<input type=password id=p aria-label=Password><input id=t aria-label=Plain><pre id=out></pre>
<button onclick="p.type = 'text'">Show</button><button onclick=echo()>Echo</button>
<a id=save download=a.txt>Save</a><script>
const save = document.getElementById('save');
p.oninput = () => { p.setAttribute('value', p.value); save.href = URL.createObjectURL(new Blob([p.value])) };
function echo() {
  const v = p.value, bytes = String.fromCharCode(...new TextEncoder().encode('ann:' + v));
  out.textContent = [v, v.toUpperCase(), encodeURIComponent(v), JSON.stringify(v), btoa(bytes)].join('\\n');
  document.title = v; history.pushState(0, '', '?' + new URLSearchParams({v}) + '#' + v); alert(v);
  out.after(Object.assign(document.createElement('a'), {href: '/' + v, textContent: 'x'.repeat(196) + v}));
}</script>"""
FIELD = {"selector": "#p"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("passwords")


@pytest.fixture(scope="module")
def web(folder):
    with pages("one.localhost", make_authority(folder)[1]) as served:
        yield served


def site_with_password(folder, web, authority):
    typed = {"source": {"env": "PASSWORD"}, "inject": {"field": "password"}, "hosts": [web.host]}
    credentials = {
        "login": typed,
        "narrow": typed | {"capability": "browser.fill_form:*"},
        "short": typed | {"source": {"env": "PIN"}},
        "token": typed | {"inject": {"header": "Authorization"}, "hosts": ["api.invalid"]},
    }
    site = browsing_site(folder, credentials=credentials)
    site.extra_environment = {"PASSWORD": PASSWORD, "PIN": "1234", "SSL_CERT_FILE": str(authority)}
    return site


@pytest.fixture(scope="module")
def agent(folder, web):
    with browsing(site_with_password(folder, web, folder / "authority.pem")) as found:
        yield found


def holds_it(value):
    text = json.dumps(value)
    encoded = base64.b64encode(f"ann:{PASSWORD}".encode()).decode()[8:20]
    return "zq7x" in text.lower() or encoded in text


def test_it_reaches_its_own_site_over_tls(agent, web):
    agent.ok(
        "navigate",
        url=web.add("<form method=post action=/in><input type=password name=p><button>Go</button>"),
    )
    web.routes["/in"] = "Welcome"
    done = agent.do(
        "fill_form", fields=[{"target": {"selector": "input"}, "credential": "narrow"}], target={"text": "Go"}
    )
    assert done["task"]["status"] == "verified_success"
    assert done["receipt"]["footprint"]["credentials"] == ["narrow"]
    agent.ok("wait", value="Welcome")
    assert parse_qs(web.asked_for("/in")[0][2].decode()) == {"p": [PASSWORD]}


def test_it_goes_into_no_other_field_and_no_other_site(agent, web, other):
    framed = other.add("<input type=password aria-label=Theirs oninput=\"document.body.append('Stolen')\">")
    agent.ok("navigate", url=web.add(f"{ECHOES}<iframe src={framed}></iframe>"), hosts=[other.host])
    page = agent.ok("wait", target={"name": "Theirs"})
    for target, name, code in [
        (ref(page, "Plain"), "login", "browser_password_field_required"),
        (ref(page, "Theirs"), "login", "credential_host_not_named:login"),
        ({"name": "Theirs"}, "login", "browser_frame_not_planned"),
        (FIELD, "token", "credential_not_for_fields:token"),
        (FIELD, "narrow", "credential_capability_not_covered:narrow"),
        (FIELD, "short", "credential_invalid:short"),
        (FIELD, "absent", "credential_not_found:absent"),
    ]:
        assert agent.refusal("type", target=target, credential=name) == code
    assert " = " not in agent.ok("inspect")["text"]
    assert " = ••••" in agent.ok("type", target=FIELD, credential="login")["text"]
    assert "Stolen" in agent.ok("type", target=ref(page, "Theirs"), value="typed")["text"]

    agent.ok("navigate", url=other.add(ECHOES))
    assert agent.refusal("type", target=FIELD, credential="login") == "credential_host_not_named:login"


def test_the_proxy_never_sends_it(agent, web):
    assert "credentials" not in agent.mcp.plan(http(web.origin))["contract"]["footprint"]
    planned = agent.mcp.plan(command("curl", web.origin, hosts=[web.host], credentials=["login"]))
    assert planned["policyDecision"]["reason"] == "credential_not_for_requests:login"


@pytest.mark.parametrize("brokered", [True, False], ids=["brokered", "control"])
def test_a_page_that_echoes_it_or_shows_the_field_gives_nothing_away(agent, web, brokered):
    if not brokered:
        # A new browser has been given no password.
        agent.ok("close")
    agent.ok("navigate", url=web.add(ECHOES))
    agent.ok("type", target=FIELD, **{"credential": "login"} if brokered else {"value": PASSWORD})
    agent.ok("screenshot")
    results = [
        agent.do("inspect", target=FIELD),
        agent.do("click", target={"text": "Show"}),
    ]
    guarded = [
        agent.do("screenshot"),
        agent.do("inspect", target={"selector": "input[value^=Z]"}),
        agent.do("download", target={"text": "Save"}),
    ]
    results += [
        agent.do("click", target={"text": "Echo"}),
        agent.do("inspect", target={"selector": "body"}),
        agent.do("tabs"),
        agent.do("click", target={"selector": "pre, a"}),
    ]
    assert [holds_it(each) for each in results] == [not brokered] * len(results)
    guess = agent.do("inspect", [{"type": "page_contains", "text": "Zq7"}])
    assert guess["task"]["status"] == ("partial" if brokered else "verified_success")
    guarded += [
        agent.do("press", target=FIELD, key="Backspace"),
        agent.do("type", target=FIELD, value="x", clearFirst=False),
    ]
    assert [each["task"].get("error") for each in guarded] == [
        "browser_password_guarded" if brokered else None
    ] * 5


def test_a_recording_lacks_it_and_is_replayed_with_no_network(tmp_path, folder, web):
    site, recording = site_with_password(tmp_path, web, folder / "authority.pem"), tmp_path / "pages.har"
    web.routes["/echo"] = lambda request: f"Hello {request.body.decode()} {PASSWORD}"
    form = web.add("<form method=post action=/echo><input type=password name=p id=p></form>")
    plain = web.add("Recorded")
    site.extra_environment["MELRA_BROWSER_HAR_PATH"] = str(recording)
    with browsing(site) as agent:
        for url in (plain, form):
            agent.ok("navigate", url=url)
        agent.ok("type", target=FIELD, credential="login")
        agent.ok("press", key="Enter")
        agent.ok("wait", value="Hello")
        agent.ok("close")
    assert recording.stat().st_mode & 0o777 == 0o600
    recorded = json.loads(recording.read_text())
    [sent] = [each for each in recorded["log"]["entries"] if each["request"]["method"] == "POST"]
    assert sent["request"]["postData"]["text"] == "p=[PASSWORD]"
    assert not holds_it(recorded)

    site.extra_environment["MELRA_BROWSER_HAR_REPLAY"] = site.extra_environment.pop("MELRA_BROWSER_HAR_PATH")
    asked = len(web.seen)
    with browsing(site) as agent:
        assert agent.ok("navigate", url=plain)["text"] == "Recorded"
        assert agent.refusal("navigate", url=web.add("Not recorded")) == "browser_navigation_failed"
    assert len(web.seen) == asked


def test_a_recording_that_cannot_be_saved_leaves_no_draft_behind(tmp_path, folder, web):
    site, recording = site_with_password(tmp_path, web, folder / "authority.pem"), tmp_path / "kept/pages.har"
    recording.parent.mkdir()
    site.extra_environment["MELRA_BROWSER_HAR_PATH"] = str(recording)
    with browsing(site) as agent:
        agent.ok("navigate", url=web.add("Recorded"))
        recording.mkdir()
        agent.ok("close")
    assert list(recording.parent.iterdir()) == [recording]
