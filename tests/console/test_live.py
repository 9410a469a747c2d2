"""A page follows what other processes do, and says so when it cannot."""

from playwright.sync_api import expect

from tests.console.pages import go
from tests.console.reading import done, with_kernel
from tests.console.showcase import start
from tests.mesh.team import assembled, do
from tests.support.listening import listening
from tests.support.records import sql
from tests.support.site import file
from tests.support.workflows import INFO, definition, node, op


def test_an_empty_home_then_work_then_an_outage_then_a_restart(site, visit):
    site.use_preset("coding")
    with listening(site, "http") as first:
        page = visit(first)
        empty = {"lanes": "No agent", "workflows": "No workflow", "changes": "No file", "tasks": "No tasks"}
        for route, words in empty.items():
            go(page, route)
            expect(page.locator(".empty")).to_contain_text(words)
        page.get_by_role("searchbox").fill("note")
        done(site, file("write", "notes.txt", content="a"), goal="Take notes")
        expect(page.locator(".row-title")).to_have_text("Take notes")
        expect(page.get_by_role("searchbox")).to_be_focused()

        page.context.set_offline(True)
        expect(page.locator(".live")).to_have_text("Offline")
        expect(page.get_by_role("alert")).to_contain_text("does not answer")
        done(site, file("read", "notes.txt"), goal="Read them")
        expect(page.locator(".row-title")).to_have_text(["Take notes"])
        page.context.set_offline(False)
        expect(page.locator(".row-title")).to_have_text(["Read them", "Take notes"])
        expect(page.locator(".live")).to_have_text("Live")

        # To the page, a key of another process is what a restart leaves.
        page.evaluate("localStorage.setItem('melra.key', 'of an earlier process')")
        expect(page.get_by_role("alert")).to_contain_text("has restarted")
        expect(page.get_by_label("Token")).to_be_focused()


def test_a_waiting_task_is_seen_approved_and_then_run(bench, visit):
    site = bench.site
    [task_id] = done(site, file("write", ".envrc", content="export A=1\n"))
    page = visit(bench, f"tasks/{task_id}")
    page.get_by_text("Request", exact=True).click()
    expect(page.locator(".notice .command")).to_have_text(f"melra approve {task_id[:8]}")
    expect(page.locator(".line[data-sign='+']")).to_have_text("+export A=1")
    assert site.cli("approve", task_id, "--yes").returncode == 0
    expect(page.locator(".heading .badge")).to_have_text("Approved")
    assert site.cli("run", "--task", task_id).returncode == 0
    expect(page.locator(".seal")).to_contain_text("Signature verified")
    expect(page.locator("pre").first).to_be_visible()

    sql(site, "UPDATE chain_entries SET line = replace(line, 'uid:', 'gid:') WHERE task_id = ?", task_id)
    page.reload()
    expect(page.locator(".seal")).to_contain_text("Signature check failed")
    expect(page.locator(".notice")).to_contain_text("Do not rely on this page")


def test_a_graph_follows_its_run(bench, visit):
    asks = definition(node("human_input", "ask", prompt="Go on?"), op("then", INFO, "ask"))
    run_id = with_kernel(bench.site, lambda kernel: start(kernel, asks))
    page = visit(bench, f"workflows/{run_id}")
    expect(page.locator(".node")).to_have_text(["askNeeds an answer", "thenPending"])
    advanced = bench.site.cli("workflow", "advance", run_id, "--until-blocked", "--input", "ask=yes")
    assert advanced.returncode == 0, advanced.stderr
    expect(page.locator(".node")).to_have_text(["askQuestion · Verified", "thenVerified"])


def test_an_idle_page_asks_only_for_the_pulse_and_a_hidden_one_for_nothing(bench, visit):
    page = visit(bench, "workflows")
    asked = []

    def pulses(count):
        for _ in range(count):
            page.wait_for_event("requestfinished", lambda request: "/pulse" in request.url)

    # With the clock stopped, ages never need to be said anew, however slow the machine is.
    page.evaluate("() => { const now = performance.now() + 1e6; performance.now = () => now }")
    pulses(3)
    page.on("request", lambda request: asked.append(request.url))
    pulses(2)
    assert set(asked) == {f"{bench.url}/console/api/pulse?"}

    page.evaluate(
        """() => new Promise((resolve) => {
          let looks = 0;
          const get = () => {
            window.fetch = () => violated("a hidden page asked");
            if (++looks === 3) resolve();
            return true;
          };
          Object.defineProperty(document, "hidden", { get });
        })"""
    )


def test_lanes_show_whom_each_agent_waits_for(tmp_path, visit):
    with assembled(tmp_path, "tmux") as team, listening(team.site, "http", **team.environment) as listener:
        page = visit(listener, "lanes")
        team.writer("held", ".envrc", "src/a")
        receipt = team.tell("held", do("call('write_file', path='.envrc', content='x')"))
        lane = page.locator(".lane")
        expect(lane).to_contain_text("Waits for your approvalmelra approve ")
        expect(lane).to_contain_text("Enforced by a jailBranchlane/heldOwns.envrcsrc/a")
        sent = listener.get("/console/api/lanes").text
        assert receipt in team.status()
        assert receipt not in sent
        assert team.credentials["controller_fence_token"] not in sent
