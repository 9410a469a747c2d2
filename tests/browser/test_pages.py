"""Reading pages and acting on them, in one shared browser."""

import base64
import hashlib
import json
import re
import threading

import pytest

from tests.support.browsing import ref, shows
from tests.support.supervisors import wait_until

FORM = """<form method=post action=/sent><label>Name <input name=name value=old></label>
<select name=size aria-label=Size><option value=s>Small<option value=l>Large</select>
<label><input type=checkbox name=gift>Gift</label><button>Send</button></form>"""
SAYS = "onclick=\"document.body.append('Clicked ' + (this.id || this.textContent))\""


def visit(agent, web, html, **fields):
    return agent.ok("navigate", url=web.add(html), **fields)


def attachment(name, content=b"data"):
    return (
        200,
        {"Content-Type": "application/octet-stream", "Content-Disposition": f"attachment; {name}"},
        content,
    )


def test_a_page_comes_as_few_lines_that_are_marked_as_untrusted(agent, web):
    page = visit(
        agent,
        web,
        """<title>Shop</title><h1>Cart</h1><p>See <a href=/help>help</a></p><p hidden>unseen</p>
        <input type=password aria-label=PIN value=12345678>
        <table><tr><td>Tea<td><button>Drop</button></table>""",
    )
    assert re.sub(r"e\d+", "e", page["text"]).split("\n") == [
        'heading "Cart"',
        'See link "help" [e] /help',
        'textbox "PIN" [e] = ••••',
        'Tea | button "Drop" [e]',
    ]
    assert (page["title"], page["status"], page["untrustedContent"], page["truncated"]) == (
        "Shop",
        200,
        True,
        False,
    )
    assert [(each["index"], each["frame"]) for each in page["elements"]] == [
        (n, web.origin) for n in range(3)
    ]


def test_a_receipt_keeps_nothing_of_a_page_or_of_what_was_typed(agent, web):
    visit(agent, web, "<a href=/x>Diagnosis</a><input>")
    for done in (
        agent.do("type", target={"role": "textbox"}, value="Diagnosis"),
        agent.do("inspect", target={"selector": "a"}),
    ):
        assert "Diagnosis" in json.dumps(done["output"])
        assert "Diagnosis" not in json.dumps([done["receipt"], done["task"]])
        assert done["receipt"]["sandbox"]["profile"] == "browser"


def test_the_four_harness_tools(agent, web):
    web.routes["/sent"] = lambda request: f"Got {request.body.decode()}"

    def call(tool, **arguments):
        reply = agent.mcp.call(tool, **arguments)
        assert reply["status"] == "verified_success", reply
        assert "elements" not in reply["result"]
        return reply["result"]

    name = re.search(r'textbox "Name" \[(e\d+)\]', call("browse", url=web.add(FORM))["text"])[1]
    call("browser_type", target={"ref": name}, value="ann")
    call("browser_type", target={"name": "Size"}, value="Large")
    assert call("browser_read", target={"selector": "button"})["html"] == "<button>Send</button>"
    call("browser_click", target={"role": "button", "name": "send"})
    agent.ok("wait", value="Got")
    assert call("browser_read")["text"] == "Got name=ann&size=l"


def test_a_form_is_filled_and_sent_and_the_evidence_is_a_fresh_look(agent, web):
    web.routes["/sent"] = lambda request: f"{'filler ' * 100}Got {request.body.decode()}"
    visit(agent, web, FORM)
    values = {"Name": "bo", "Size": "l", "Gift": "true"}
    done = agent.do(
        "fill_form",
        [shows("Got name=bo&size=l&gift=on"), {"type": "url_matches", "pattern": "*/sent"}],
        fields=[{"target": {"name": name}, "value": value} for name, value in values.items()],
        target={"text": "Send"},
        maxChars=100,
        settleQuietMs=180,
        settleTimeoutMs=10_000,
    )
    assert "Got" not in done["output"]["text"]
    assert [(each["type"], each["passed"], each["strength"]) for each in done["receipt"]["evidence"]] == [
        (kind, True, "state") for kind in ("page_contains", "url_matches", "fields_hold_values")
    ]
    assert agent.do("inspect", [shows("Got nothing")])["task"]["status"] == "partial"


@pytest.mark.parametrize("how", [{}, {"delayMs": 1}, {"clearFirst": False}], ids=str)
def test_text_arrives_exactly_or_is_not_marked_verified(agent, web, how):
    visit(agent, web, "<input id=free value=x><input id=short maxlength=3>")
    assert agent.ok("type", target={"selector": "#free"}, value="Größe É", **how)["typed"]
    kept = "x" * ("clearFirst" in how)
    assert agent.ok("inspect", target={"selector": "#free"})["text"] == f"{kept}Größe É"
    assert (
        agent.do("type", target={"selector": "#short"}, value="Größe É", **how)["task"]["status"] == "partial"
    )


def test_options_and_keys(agent, web):
    visit(
        agent,
        web,
        """<select multiple><option>a<option>b<option>c</select>
        <input onkeydown="document.body.append('Key ' + event.key + event.ctrlKey)">""",
    )
    assert agent.ok("select", target={"role": "listbox"}, values=["a", "c"])["selected"] == 2
    assert agent.refusal("select", target={"role": "listbox"}, value="z") == "browser_option_not_found"
    assert agent.refusal("select", target={"role": "textbox"}, value="a") == "browser_target_unfit"
    agent.ok("press", [shows("Key Enterfalse")], target={"role": "textbox"}, key="Enter")
    assert agent.refusal("press", key="Control+Nonsense") == "browser_key_unknown"
    agent.ok("press", [shows("Key Escapefalse")], key="Escape")


def test_an_ambiguous_target_is_refused_with_candidates_that_work(agent, web):
    rows = "".join(f"<li>{name} <button id={name} {SAYS}>Drop</button>" for name in ("tea", "milk"))
    visit(agent, web, f"<ul>{rows}</ul><button hidden>Drop</button><button>Drop all</button>")
    done = agent.do("click", target={"role": "button", "name": "Drop"})
    assert done["task"]["error"] == "browser_target_ambiguous"
    tea, milk = done["output"]["candidates"]
    assert (tea["text"], milk["text"]) == ("tea Drop", "milk Drop")
    assert "Clicked" not in agent.ok("inspect")["text"]
    agent.ok("click", [shows("Clicked milk")], target={"ref": milk["ref"]})
    agent.ok("click", [shows("Clicked tea")], target={"selector": tea["selector"]})


def test_a_reference_is_stale_once_its_element_says_something_else_or_its_document_is_new(agent, web):
    release = threading.Event()
    gate = web.add(lambda _: str(release.wait(120)))
    html = f"""<button {SAYS}>Keep</button>
        <script>fetch('{gate}')
        .then(() => {{ document.querySelector('button').textContent = 'Delete' }})</script>"""
    keep = ref(visit(agent, web, html), "Keep")
    planned = agent.plan("click", target=keep)
    assert planned["contract"]["target"] == 'button "Keep"'
    assert ref(agent.ok("click", target=keep), "Keep") == keep
    release.set()
    # This looks at the element, and takes no new snapshot.
    agent.ok("inspect", target={"text": "Delete"})
    assert agent.finish(planned)["task"]["error"] == "browser_ref_stale"

    url = web.add(f"<button {SAYS}>Same</button>")
    before, after = (ref(agent.ok("navigate", url=url), "Same") for _ in range(2))
    assert (
        agent.refusal("click", target=before)
        == agent.refusal("click", target={"ref": "e0"})
        == "browser_ref_stale"
    )
    agent.ok("click", [shows("Clicked Same")], target={"selector": f"aria-ref={after['ref']}"})


def test_frames_and_shadow_trees_are_read_and_acted_on(agent, web):
    inner = web.add(f"<button {SAYS}>Framed</button>")
    shadow = json.dumps(f"<p>In shadow</p><button {SAYS}>Shaded</button>")
    visit(
        agent,
        web,
        f"<iframe src={inner}></iframe><div id=h></div>"
        f"<iframe loading=lazy style=margin-top:20000px src={web.add('Never loaded')}></iframe>"
        f"<script>h.attachShadow({{mode: 'open'}}).innerHTML = {shadow}</script>",
    )
    page = agent.ok("wait", [shows("In shadow")], value="Framed")
    agent.ok("click", [shows("Clicked Framed")], target=ref(page, "Framed"))
    agent.ok("click", [shows("Clicked Shaded")], target={"role": "button", "name": "Shaded"})


def test_a_frame_of_another_origin_is_acted_on_only_when_the_plan_names_it(agent, web, other):
    inner = other.add(f"<button {SAYS} onkeydown=this.click()>Pay</button>")
    visit(agent, web, f"<div id=around><iframe src={inner}></iframe></div>", hosts=[other.host])
    pay = ref(agent.ok("wait", value="Pay"), "Pay")
    for target in ({"text": "Pay"}, {"selector": "iframe"}, {"selector": "#around"}):
        assert agent.refusal("click", target=target) == "browser_frame_not_planned"
    assert "Clicked" not in agent.ok("inspect")["text"]
    done = agent.do("click", [shows("Clicked Pay")], target=pay)
    assert done["task"]["status"] == "verified_success"
    assert done["receipt"]["footprint"]["origins"] == [web.origin, other.origin]
    # The click has left the focus there.
    assert agent.refusal("press", key="Enter") == "browser_frame_not_planned"


def test_dialogs_are_refused_unless_the_action_accepts_them(agent, web):
    asks = "alert('Hi'); document.title = confirm('Sure?') + ' ' + prompt('Who?')"
    visit(agent, web, f'<button onclick="{asks}">Ask</button>')
    refused = agent.ok("click", target={"text": "Ask"})
    assert refused["title"] == "false null"
    assert [tuple(each.values()) for each in refused["dialogs"]] == [
        ("alert", "Hi", True),
        ("confirm", "Sure?", False),
        ("prompt", "Who?", False),
    ]
    assert agent.ok("click", target={"text": "Ask"}, accept=True, value="me")["title"] == "true me"


def test_a_snapshot_waits_for_a_quiet_dom_but_not_for_ever(agent, web):
    counts = """let n = 0;
        const t = setInterval(() => { c.textContent = 'At ' + ++n; if (n == LAST) clearInterval(t) }, 5)"""
    html = f'<p id=c></p><button onclick="{counts}">Go</button>'
    visit(agent, web, html.replace("LAST", "50"))
    page = agent.ok("click", target={"text": "Go"}, settleQuietMs=2000, settleTimeoutMs=10_000)
    assert page["text"].startswith("At 50\n")
    visit(agent, web, html.replace("LAST", "-1"))
    page = agent.ok("click", target={"text": "Go"}, settleQuietMs=2000, settleTimeoutMs=100)
    assert not page["settle"]["quiet"]


def test_waiting_scrolling_and_history(agent, web):
    first = web.add(
        """<p id=gone style=position:fixed>Loading</p><div style="height:5000px"></div>
        <p id=end>End</p><script>
        onscroll = () => { document.title = scrollY; gone.hidden = true }</script>"""
    )
    agent.ok("navigate", url=first)
    assert agent.refusal("wait", value="Never", timeoutMs=100) == "browser_wait_timeout"
    assert (
        agent.refusal("wait", target={"text": "Loading"}, state="hidden", timeoutMs=100)
        == "browser_wait_timeout"
    )
    agent.ok("scroll", direction="down", pixels=300)
    assert agent.ok("wait", target={"text": "Loading"}, state="hidden")["title"] == "300"
    assert agent.ok("wait", target={"text": "Loading"}, state="attached", urlContains=first)["waited"]
    agent.ok("scroll", target={"selector": "#end"})
    wait_until(lambda: int(agent.ok("inspect")["title"]) > 4000)
    second = visit(agent, web, "Second")["url"]
    assert [agent.ok(action)["url"] for action in ("back", "forward", "reload")] == [first, second, second]
    assert len(web.asked_for(second.removeprefix(web.origin))) >= 2
    assert agent.ok("forward")["moved"] is False
    assert agent.ok("navigate", url=f"{web.origin}/nothing")["status"] == 404


def test_tabs(agent, web):
    first = visit(agent, web, "<title>One</title><button>In one</button>")
    tabs = agent.ok("tab_new", url=web.add("<title>Two</title><button>In two</button>"))["tabs"]
    assert [(each["title"], each["active"]) for each in tabs] == [("One", False), ("Two", True)]
    assert agent.refusal("click", target=ref(first, "In one")) == "browser_ref_stale"
    assert agent.refusal("tab_switch", tabIndex=2) == "browser_tab_not_found"
    agent.ok("click", target=ref(agent.ok("tab_switch", tabIndex=0), "In one"))
    assert [each["title"] for each in agent.ok("close", tabIndex=1)["tabs"]] == ["One"]


def test_a_click_that_was_never_made_simply_fails(agent, web):
    visit(
        agent,
        web,
        "<button disabled>Off</button><button>Under</button><div style='position:fixed;inset:0'></div>",
    )
    for name in ("Off", "Under"):
        assert agent.refusal("click", target={"text": name}, timeoutMs=8000) == "browser_target_not_clickable"
    assert agent.refusal("click", target={"text": "Absent"}, timeoutMs=100) == "browser_target_not_found"
    assert agent.refusal("click", target={"selector": "a[["}) == "browser_selector_invalid"


def test_a_page_of_20_000_rows_is_capped_and_can_be_read_on(agent, web):
    page = visit(agent, web, "<table>" + "".join(f"<tr><td>row {n}" for n in range(20_000)) + "</table>")
    assert page["truncated"] and len(page["text"]) <= 20_000
    text = page["text"]
    while page["truncated"]:
        page = agent.mcp.call("browser_read", offset=page["nextOffset"])["result"]
        assert len(page["text"]) <= 20_000
        text += page["text"]
    assert text.split("\n") == [f"row {n}" for n in range(20_000)]


def test_what_a_page_controls_is_bounded(agent, web):
    html = """<p>Start</p><script>document.title = '\\ud800' + 'T'.repeat(1e6);
        for (let n = 0; n < 25; n++) alert('A'.repeat(1e5));
        document.write('<div hidden>' + '<i></i>'.repeat(100001) + '</div>')</script>"""
    page = visit(agent, web, html)
    assert len(page["title"]) == 1000
    assert [len(each["text"]) for each in page["dialogs"]] == [1000] * 20
    assert page["text"].startswith("(This page is too large") and page["text"].endswith("Start")


def test_a_screenshot_reaches_the_client_as_an_image(agent, web):
    visit(
        agent,
        web,
        "<body style=margin:0><div id=a style='width:30px;height:20px'>x</div><p style=height:9999px>",
    )
    for fields, size in [
        ({}, (1280, 720)),
        ({"fullPage": True}, (1280, 8000)),
        ({"target": {"selector": "#a"}}, (30, 20)),
    ]:
        shot = agent.ok("screenshot", **fields)
        [image] = agent.images
        assert hashlib.sha256(base64.b64decode(image.data)).hexdigest() == shot["sha256"]
        assert (shot["width"], shot["height"]) == size


def test_only_the_named_files_are_uploaded_and_never_a_hidden_one(agent, web):
    site = agent.site
    for name in ("a.txt", "docs/b é.txt", ".env"):
        site.put(name, f"in {name}")
    site.put("large", bytes(1_000_001))
    (site.workspace / "innocent").symlink_to(".env")
    visit(
        agent,
        web,
        """<input type=file id=f multiple hidden onchange="[...files].map(async each =>
        document.body.append(`${each.name} (${each.type}) has ${await each.text()};`))">
        <button onclick=f.click()>Choose</button>""",
    )
    for path, code in {
        ".env": "path_hidden",
        "innocent": "path_hidden",
        "../policy.json": "browser_upload_outside_workspace",
        "docs": "file_read_requires_regular_file",
        "large": "file_size_limit_exceeded",
    }.items():
        assert (
            agent.plan("upload", target={"selector": "#f"}, filePaths=[path])["policyDecision"]["reason"]
            == code
        )
    agent.ok("upload", target={"selector": "#f"}, filePaths=["a.txt"])
    agent.ok("wait", value="a.txt (text/plain) has in a.txt;")
    done = agent.do("upload", target={"text": "Choose"}, filePaths=["docs/b é.txt", "a.txt"])
    assert done["receipt"]["footprint"]["read"] == ["docs/b é.txt", "a.txt"]
    agent.ok("wait", value="b é.txt (text/plain) has in docs/b é.txt;")


def test_a_download_is_a_change_set_that_replaces_nothing_and_can_be_undone(agent, web):
    file = web.add(attachment("filename*=UTF-8''..%2F..%2F.envrc"))
    visit(agent, web, f"<a href={file}>Get</a>")
    first, second = (agent.do("download", target={"text": "Get"}) for _ in range(2))
    paths = [each["output"]["path"] for each in (first, second)]
    assert len(set(paths)) == 2 and all(re.fullmatch(r"downloads/[^./][^/]*", each) for each in paths)
    assert second["task"]["status"] == "verified_success"
    assert second["receipt"]["changes"] == [
        {"path": paths[1], "kind": "created", "type": "file", "after": hashlib.sha256(b"data").hexdigest()}
    ]
    assert agent.mcp.call("undo", taskId=second["task"]["id"])["status"] == "verified_success"
    assert [(agent.site.workspace / each).exists() for each in paths] == [True, False]
    assert agent.ok("download", target={"text": "Get"}, path="new/x.bin")["size"] == 4
    assert (agent.site.workspace / "new/x.bin").read_bytes() == b"data"


def test_a_download_that_may_not_land_leaves_nothing(agent, web):
    large = web.add(attachment("filename=large.bin", bytes(1_000_001)))
    visit(
        agent,
        web,
        f"<a href={large}>Large</a><a href={web.add(attachment('filename=mise.toml'))}>Tool</a><p>Text",
    )
    before = set(agent.site.workspace.rglob("*"))
    assert agent.refusal("download", target={"text": "Large"}) == "browser_download_too_large"
    # Under `ci` there is nobody to show a protected change to.
    assert agent.refusal("download", target={"text": "Tool"}) == "approval_unavailable:protected_path_changed"
    assert agent.refusal("download", target={"text": "Text"}, timeoutMs=10_000) == "browser_download_failed"
    for path, code in {
        ".env": "path_hidden",
        "../x": "path_outside_workspace",
        ".git/x": "path_git_metadata",
    }.items():
        assert agent.refusal("download", target={"text": "Tool"}, path=path) == code
    told = agent.ok("click", target={"text": "Tool"})
    while "unsavedDownloads" not in told:
        told = agent.ok("tabs")
    assert set(agent.site.workspace.rglob("*")) == before
