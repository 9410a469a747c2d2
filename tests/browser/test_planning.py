"""What is decided with no browser at all."""

import base64
import html
import json
import sys
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from melra.contract.browser import ACTIONS
from melra.contract.request import parse_request
from melra.effects.browser.carrying import safe_name
from melra.kernel.settings import load_settings
from melra.kernel.startup import open_kernel
from melra_executors.browser.veiling import Veil
from melra_executors.destinations import Rules, parse
from melra_executors.failure import Failure
from tests.lanes.team import REVIEWER
from tests.support.browsing import browser
from tests.support.site import CALLER, Agent, request

GO = browser("navigate", url="http://localhost:9/")
ANY = {"text": "a"}


async def reason(site, operation=GO, **options):
    async with site.kernel(**options) as agent:
        task = await agent.plan(operation)
    return task["policyDecision"]["reason"]


async def test_a_field_that_is_missing_or_would_be_ignored_is_refused(site):
    cases = [
        (browser("navigate"), "browser_navigate_requires_url"),
        (browser("click"), "browser_click_requires_target"),
        (browser("click", target={}), "browser_click_requires_target"),
        (browser("click", target={"ref": "e1", "role": "link"}), "browser_click_requires_target"),
        (browser("type", target=ANY), "browser_type_requires_value"),
        (browser("fill_form", fields=[{"target": ANY}]), "browser_fill_form_requires_value"),
        (browser("upload", target=ANY), "browser_upload_requires_file_paths"),
        (browser("wait"), "browser_wait_requires_url_contains"),
        (browser("tab_switch"), "browser_tab_switch_requires_tab_index"),
        (browser("scroll", direction="into_view"), "browser_scroll_requires_target"),
        (browser("click", target=ANY, url="http://localhost:9/"), "browser_field_unused:url"),
        (browser("click", target=ANY, value="x"), "browser_field_unused:value"),
        (browser("click", target=ANY, tabIndex=1), "browser_field_unused:tabIndex"),
        (browser("click", target=ANY, tabIndex=0), "browser_field_unused:tabIndex"),
        (browser("tab_switch", tabIndex=0), "read_only_operation"),
        (browser("type", target=ANY, value="x", credential="c"), "browser_field_unused:value"),
        (browser("navigate", url="http://ann:pw@localhost:9/"), "destination_credentials_not_allowed"),
        (browser("navigate", url="http://localhost\\.a.invalid/"), "destination_invalid"),
        (browser("navigate", url="http://0x7f.1:9/"), "destination_invalid"),
        (browser("click", target=ANY), "browser_no_page"),
        (GO, "read_only_operation"),
    ]
    async with site.kernel() as agent:
        assert [(await agent.plan(each))["policyDecision"]["reason"] for each, _ in cases] == [
            code for _, code in cases
        ]
        assert agent.kernel.description["operations"]["browser"] == list(ACTIONS)
    assert len(ACTIONS) == 19


async def test_without_the_extra_or_chromium_the_plan_says_what_to_install(site, monkeypatch):
    site.extra_environment["PATH"] = str(site.folder / "bin")
    monkeypatch.setitem(sys.modules, "playwright", None)
    async with site.kernel() as agent:
        task = await agent.plan(GO)
        assert (await agent.plan({"kind": "system", "action": "info"}))["status"] == "planned"
    assert (task["status"], task["policyDecision"]["reason"]) == ("policy_blocked", "browser_unavailable")
    assert ".[browser]" in task["advice"]["fix"] and "apt install chromium" in task["advice"]["fix"]


@pytest.mark.parametrize(
    ("settings", "blamed"),
    [
        ({"": "/bin/sh"}, ""),
        ({"": "{workspace}/chrome"}, ""),
        ({"_PROFILE": "relative"}, "_PROFILE"),
        ({"_PROFILE": "{workspace}/profile"}, "_PROFILE"),
        ({"_HAR_PATH": "{workspace}/a.har"}, "_HAR_PATH"),
        ({"_HAR_PATH": "{folder}/missing/a.har"}, "_HAR_PATH"),
        ({"_HAR_PATH": "{folder}/file/a.har"}, "_HAR_PATH"),
        ({"_HAR_PATH": "{folder}/" + "n" * 256 + "/a.har"}, "_HAR_PATH"),
        ({"_HAR_REPLAY": "{folder}/missing.har"}, "_HAR_REPLAY"),
        ({"_HAR_REPLAY": "{folder}/" + "n" * 256}, "_HAR_REPLAY"),
        ({"_HAR_PATH": "{folder}/a.har", "_HAR_REPLAY": "{folder}/policy.json"}, "_HAR_REPLAY"),
        ({"_CDP_ENDPOINT": "http://elsewhere.invalid:9222"}, "_CDP_ENDPOINT"),
        ({"_CDP_ENDPOINT": "http://localhost:9222", "_PROFILE": "{folder}/p"}, "_CDP_ENDPOINT"),
        ({"_CDP_ENDPOINT": "http://localhost:9222", "_CDP_CONTEXT_INDEX": "x"}, "_CDP_CONTEXT_INDEX"),
    ],
)
async def test_a_bad_setting_is_named_at_plan_time(site, settings, blamed):
    site.put("chrome", b"\x7fELF", 0o755)
    site.put("icudtl.dat")
    (site.folder / "file").touch()
    for name, value in settings.items():
        site.extra_environment[f"MELRA_BROWSER{name}"] = value.format(
            folder=site.folder, workspace=site.workspace
        )
    assert await reason(site) == f"setting_invalid:MELRA_BROWSER{blamed}"


async def test_enforced_mode_refuses_to_attach(site):
    site.extra_environment["MELRA_BROWSER_CDP_ENDPOINT"] = "http://127.0.0.1:9222"
    assert await reason(site) == "read_only_operation"
    site.extra_environment["MELRA_MODE"] = "enforced"
    assert await reason(site, rehearsal=True) == "enforced_mode_refuses_cdp"


async def test_a_lane_has_no_browser(site):
    async with open_kernel(load_settings(site.environment, lane=REVIEWER), rehearsal=True) as kernel:
        assert (await Agent(kernel).plan(GO))["policyDecision"]["reason"] == "lane_operation_refused:browser"


async def test_other_backends_are_refused_at_plan_time(site):
    assert await reason(site, unsafe_local=True) == "browser_backend_unsupported:none"
    site.set_policy(sandbox={"backend": "container", "container": {"image": "localhost/none"}})
    assert await reason(site, rehearsal=True) == "browser_backend_unsupported:container"


def test_doctor_names_the_browser_or_what_is_wrong_with_it(site):
    def check():
        [found] = [
            each
            for each in json.loads(site.cli("doctor", "--json").stdout)["checks"]
            if each["name"] == "browser"
        ]
        return found

    assert check()["status"] == "pass" and "chrom" in check()["detail"]
    site.extra_environment["MELRA_BROWSER_CDP_ENDPOINT"] = "http://127.0.0.1:9222"
    assert check()["status"] == "warn"


async def test_a_footprint_has_the_listed_domains_but_none_of_this_machine(site):
    site.use_preset(
        "ci", allowLocalhost=True, allowedDomains=["localhost", "127.0.0.1:80", "cdn.invalid", "@go"]
    )
    async with site.kernel() as agent:
        _, plan = await agent.kernel.plan(parse_request(request(GO)), CALLER)
    footprint = plan.effect.footprint
    assert (footprint.hosts, footprint.domains) == (
        ["localhost:9"],
        ["cdn.invalid", "proxy.golang.org", "sum.golang.org"],
    )


@pytest.mark.parametrize(
    ("domains", "host", "address", "code"),
    [
        (["a.invalid"], "a.invalid:443", "203.0.113.1", None),
        (["a.invalid"], "cdn.a.invalid:80", "203.0.113.1", None),
        (["a.invalid"], "a.invalid:443", "10.0.0.1", None),
        (["a.invalid:8443"], "a.invalid:8443", "203.0.113.1", None),
        (["*"], "b.invalid:443", "203.0.113.1", None),
        ([], "a.invalid:443", "203.0.113.1", "not_in_footprint"),
        (["a.invalid"], "nota.invalid:443", "203.0.113.1", "not_in_footprint"),
        (["a.invalid"], "a.invalid:22", "203.0.113.1", "not_in_footprint"),
        (["*"], "b.invalid:22", "203.0.113.1", "not_in_footprint"),
        (["*"], "localhost:80", "127.0.0.1", "not_in_footprint"),
        (["*"], "127.0.0.1:80", "127.0.0.1", "not_in_footprint"),
        (["*"], "b.invalid:80", "10.0.0.1", "private_blocked"),
        (["*"], "0.0.0.0:80", "0.0.0.0", "private_blocked"),
        (["a.invalid"], "a.invalid:80", "127.0.0.1", "private_blocked"),
    ],
)
def test_what_listed_domains_open_to_a_page(domains, host, address, code):
    """Nothing is resolved or sent. The operator has opened 10/8 and loopback to requests that name them."""
    rules = Rules([], ["10.0.0.0/8", "127.0.0.0/8"], loopback=True, domains=domains)
    try:
        found = rules.addresses(parse(host), lambda _: [address])
    except Failure as failure:
        found = failure.code
    assert found == (f"destination_{code}" if code else [address])


@pytest.mark.parametrize(
    ("suggested", "saved"),
    [
        ("Größe 2.tar.gz", "Größe 2.tar.gz"),
        ("../../.ssh/authorized_keys", "authorized_keys"),
        ("..\\..\\.envrc", "envrc"),
        ("-rf", "rf"),
        ("..", "download"),
        ("a\n$(b)\u202etxt.exe", "a___b__txt.exe"),
        ("CLAUDE.md", "downloaded-CLAUDE.md"),
        ("é" * 300 + ".pdf", "é" * 75 + ".pdf"),
    ],
)
def test_a_page_cannot_choose_a_dangerous_name(suggested, saved):
    assert "".join(safe_name(suggested)) == saved


@given(
    st.text(st.characters(categories=["L", "N", "P", "S"], include_characters=" "), min_size=8, max_size=40)
)
def test_any_password_is_hidden_in_each_usual_spelling(rest):
    password, veil = f"Zq7x{rest}7xqZ", Veil()
    spellings = [
        password,
        quote(password),
        quote_plus(password),
        quote(quote(password)),
        html.escape(password),
    ]
    spellings += [json.dumps(password)[1:-1], " ".join(password.split())]
    assert [veil.over(each) for each in spellings] == spellings
    veil.add(password)
    assert {veil.over(f"<{each}>") for each in spellings} == {"<[PASSWORD]>"}
    for prefix in ("", "a", "ab"):
        assert veil.is_in(base64.b64encode(f"{prefix}{password}".encode()).decode())
