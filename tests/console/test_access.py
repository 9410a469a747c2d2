"""Who gets in, and what each is shown."""

import json
import re
import subprocess
from contextlib import nullcontext

import pytest
import trio
import trio.testing
from playwright.sync_api import expect

from melra.kernel.caller import Caller
from melra.serve.console.entrance import TICKET_SECONDS, Entrance
from tests.console.pages import beside
from tests.console.reading import ask, done, found, key_for, read, refusal, trade, with_kernel
from tests.console.showcase import start
from tests.oauth.signing_in import App
from tests.support.listening import TOKEN, listening, until
from tests.support.records import refused, tasks
from tests.support.site import SYSTEM_PATH, Site, file, sh
from tests.support.workflows import definition, node
from tests.transports.test_users import ALICE, as_user

AGENT, OTHER = Caller("token"), Caller("uid:54321")
OPENER = '#!/bin/sh\n{ echo "$0 $*"; env; } > "$OPENED.part" && mv "$OPENED.part" "$OPENED"\n'


def paths_of(ids):
    listed = ["pulse", "about", "overview", "tasks", "changes", "workflows", "lanes"]
    of_tasks = [f"tasks/{ids[name]}{part}" for name in ids if name != "release" for part in ("", "/changes")]
    return [*listed, *of_tasks, f"workflows/{ids['release']}"]


def ticket_of(listener):
    [event] = until(lambda: listener.events("console"))
    return "Ticket " + event["url"].removeprefix(f"{listener.url}/#ticket=")


def opener(folder, name="xdg-open"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(OPENER)
    (folder / name).chmod(0o755)
    return folder / name


def test_only_the_files_are_served_without_a_key(day):
    for path in paths_of(day.ids):
        for authorization in ("Bearer wrong", "Console wrong", "Console", "Ticket", "Ticket wrong"):
            assert refusal(ask(day, path, authorization)) == (401, "unauthorized")
    for authorization in ("Bearer wrong", "Ticket", "Ticket wrong"):
        assert refusal(trade(day, authorization)) == (401, "unauthorized")
    assert refusal(day.get("/", token=None)) == (401, "unauthorized")
    for page in (day.get("/"), day.get("/", token=None, headers={"Accept": "text/html"})):
        assert page.headers["content-type"] == "text/html; charset=utf-8"
        assert "frame-ancestors 'none'" in page.headers["content-security-policy"]
        assert page.headers["referrer-policy"] == "no-referrer"
        assert not re.search("unsafe|http|data:", page.headers["content-security-policy"])
    assert day.get("/console/assets/main.js", token=None).status_code == 200
    for name in ("..%2Froutes.py", "%2Fetc%2Fpasswd", "views", "main.js%00"):
        assert refusal(day.get(f"/console/assets/{name}", token=None)) == (404, "not_found")


def test_a_key_reads_the_console_and_does_nothing_else(day, bench):
    key = key_for(day, f"Bearer {TOKEN}")
    assert read(day, "about", key)["owner"] is None
    for authorization in (key, key.replace("Console", "Bearer")):
        for method, path in (("POST", "/mcp"), ("GET", "/api/tasks"), ("GET", "/metrics")):
            assert day.request(method, path, headers={"Authorization": authorization}).status_code == 401
    assert refusal(day.request("POST", "/console/api/tasks")) == (405, "method_not_allowed")
    # Another process has the same token, as one that is restarted may.
    assert refusal(ask(bench, "about", key)) == (401, "unauthorized")


def test_a_page_of_another_site_or_name_is_refused(day):
    for path in ("/", "/console/assets/main.js", "/console/api/tasks"):
        assert day.get(path, headers={"Origin": day.url}).status_code == 200
        assert refusal(day.get(path, headers={"Host": "rebound.invalid"})) == (403, "host_not_allowed")
        assert refusal(day.get(path, headers={"Origin": "http://127.0.0.1:1"})) == (403, "origin_not_allowed")


def test_an_oauth_client_is_not_let_in(bench):
    bearer = f"Bearer {App(bench).sign_in()['access_token']}"
    assert bench.get("/api/tasks", headers={"Authorization": bearer}).status_code == 200
    for answer in (trade(bench, bearer), ask(bench, "tasks", bearer), ask(bench, "changes", bearer)):
        assert refusal(answer) == (403, "console_not_allowed")


def test_no_answer_holds_a_phrase_or_its_digest(day):
    digests = [task["approval"]["actionDigest"][:12] for task in tasks(day.site) if "approval" in task]
    assert len(digests) == 2
    for path in paths_of(day.ids):
        answer = ask(day, path)
        assert answer.status_code == 200, answer.text
        assert not any(word in answer.text for word in (*digests, "APPROVE", "actionDigest", "phrase"))


def test_a_phrase_that_an_agent_copies_is_not_shown_either(bench):
    [held] = done(bench.site, file("write", ".envrc", content="a"))
    [digest] = [task["approval"]["actionDigest"] for task in tasks(bench.site) if task["id"] == held]
    phrase = f"APPROVE {digest[:12]}"
    [copied] = done(bench.site, sh(f"echo {phrase} > copied"), goal=phrase)
    assert phrase in (bench.site.workspace / "copied").read_text()
    for path in ("overview", "tasks", "changes", f"tasks/{copied}", f"tasks/{copied}/changes"):
        text = json.dumps(read(bench, path))
        assert "[REDACTED_APPROVAL_PHRASE]" in text
        assert digest[:12] not in text


def test_the_content_of_a_hidden_file_is_shown_to_nobody(bench):
    site = bench.site
    [wrote] = done(site, sh("mkdir vault; echo opal > vault/key; echo jade > open"))
    [asked] = done(site, file("write", "vault/.envrc", content="onyx"))
    paths = ("changes", f"tasks/{wrote}/changes", f"tasks/{asked}/changes")

    def shown():
        return sorted(set(re.findall("opal|jade|onyx", json.dumps([read(bench, path) for path in paths]))))

    assert shown() == ["jade", "onyx", "opal"]
    rules = site.put(".melraignore", "vault/\n")
    assert shown() == ["jade"]
    rules.unlink()
    rules.symlink_to("unreadable")
    assert shown() == []
    rules.unlink()


def test_in_enforced_mode_the_token_is_an_agents_and_only_the_ticket_shows_all(site):
    site.use_preset("coding")
    [own] = done(site, file("write", "own.txt", content="mine"), caller=AGENT)
    others = done(
        site,
        file("write", "their.txt", content="x"),
        file("write", ".envrc", content="x"),
        caller=OTHER,
        goal="Confidential",
    )
    asks = definition(node("human_input", "ask", prompt="Go?"))
    run_id = with_kernel(site, lambda kernel: start(kernel, asks, OTHER))
    elsewhere = Site.__new__(Site)
    vars(elsewhere).update(vars(site), workspace=site.folder / "elsewhere")
    elsewhere.workspace.mkdir()
    [far] = done(elsewhere, file("write", "far.txt", content="x"), caller=AGENT)

    with listening(site, "http", "--open", "--mode", "enforced", BROWSER="true") as listener:
        operator, agent = key_for(listener, ticket_of(listener)), key_for(listener, f"Bearer {TOKEN}")
        lists = ("overview", "tasks", "changes", "workflows")
        theirs = [f"tasks/{others[0]}", f"tasks/{others[1]}/changes", f"workflows/{run_id}"]
        for who in (agent, key_for(listener, agent), f"Bearer {TOKEN}"):
            seen = json.dumps([read(listener, path, who) for path in lists])
            assert own in seen
            assert not any(word in seen for word in (*others, run_id, far, "their.txt", OTHER.owner))
            assert sum(read(listener, "overview", who)["counts"].values()) == 1
            for query in ({"q": "their"}, {"q": "confidential"}, {"owner": OTHER.owner}, {"q": "far"}):
                assert read(listener, "tasks", who, **query)["total"] == 0
            assert [ask(listener, path, who).status_code for path in (*theirs, "lanes")] == [404] * 3 + [403]
        assert [ask(listener, path, operator).status_code for path in (*theirs, "lanes")] == [200] * 4
        assert found(listener, operator) == [*reversed(others), own]
        assert found(listener, operator, q="confidential") == others[::-1]
        assert len(read(listener, "overview", operator)["questions"]) == 1
        assert refusal(ask(listener, f"tasks/{far}", operator)) == (404, "task_not_found")


def test_on_a_socket_a_peer_is_shown_only_its_own(site):
    [own], _ = done(site, file("list", ".")), done(site, file("list", "."), caller=OTHER)
    with listening(site) as listener:
        assert found(listener) == [own]


def test_open_hands_the_browser_no_secret_and_a_link_that_only_we_can_use_once(site, visit):
    opened, planted = site.folder / "opened", opener(site.workspace / "bin")
    credential = {"source": {"env": "PAY"}, "inject": {"header": "X-Key"}, "hosts": ["pay.invalid"]}
    site.use_preset("coding", credentials={"pay": credential})
    ours = opener(site.folder / "bin")
    variables = {"OPENED": str(opened), "PAY": "a-payment-key", "BROWSER": str(planted)}
    variables["PGPASSWORD"] = "a-database-password"
    variables["PATH"] = f"{planted.parent}:{ours.parent}:{SYSTEM_PATH}"
    with listening(site, "http", "--open", **variables) as listener:
        handed = until(lambda: opened.exists() and opened.read_text())
        program, link = handed.splitlines()[0].split()
        assert program == str(ours)
        assert not any(secret in handed for secret in (TOKEN, "a-payment-key", str(planted.parent)))
        assert "a-database-password" not in handed

        ticket = ticket_of(listener)
        assert ticket.split()[1] in link
        curl = ["curl", "-qs", "-XPOST", "-H", f"Authorization: {ticket}", f"{listener.url}/console/key"]
        stolen = subprocess.run(
            as_user(ALICE, *curl), env={"PATH": SYSTEM_PATH}, capture_output=True, timeout=120
        )
        assert stolen.stdout, f"A second user needs root, or ids in /etc/subuid: {stolen.stderr}"
        assert json.loads(stolen.stdout)["error"] == "unauthorized"

        page = visit(listener, address=link)
        expect(page.locator("h1")).to_have_text("Overview")
        assert page.url == f"{listener.url}/"
        expect(visit(listener, address=link).get_by_role("alert")).to_contain_text("The link has been used")


@pytest.mark.parametrize("late_seconds", [TICKET_SECONDS - 1, TICKET_SECONDS + 1])
def test_a_ticket_expires(late_seconds):
    async def redeem():
        entrance = Entrance()
        ticket = entrance.new_ticket()
        clock.jump(late_seconds)
        with trio.socket.socket() as listener, trio.socket.socket() as browser:
            await listener.bind(("127.0.0.1", 0))
            listener.listen()
            await browser.connect(listener.getsockname())
            with (await listener.accept())[0] as accepted:
                await entrance.redeem(ticket, accepted)

    clock = trio.testing.MockClock()
    with refused("unauthorized") if late_seconds > TICKET_SECONDS else nullcontext():
        beside(trio.run, redeem, clock=clock)


def test_open_needs_http(site):
    ended = site.cli("serve", "--open")
    assert (ended.returncode, "`--open` is for `--http`" in ended.stderr) == (1, True)
