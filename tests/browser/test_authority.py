"""What was allowed once is not kept past its reason, nor stretched to something else."""

import json
import socket
import threading

from melra.contract.request import parse_request
from melra.contract.standing import Standing, likeness
from melra.kernel.caller import Caller
from melra_executors.publishing import mark_as_supervisors
from tests.support.browsing import BRISK, browser, browsing, browsing_site, pages
from tests.support.site import request
from tests.support.supervisors import wait_until

ANN = Caller("oauth:ann")
SERVER = """
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), SimpleHTTPRequestHandler)
print("ready", flush=True)
server.serve_forever()
"""


def test_a_page_follows_a_port_to_its_owners_next_job_and_to_nobody_elses(tmp_path, web):
    site = browsing_site(tmp_path)
    with socket.socket() as holder, browsing(site) as ann, browsing(site) as bob:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]

        def printed(agent, job):
            result = agent.mcp.call("command_output", jobId=job, cursor=0, pollMs=200)["result"]
            return result["stdout"] + result["stderr"]

        def start(agent):
            args = ["-c", SERVER, str(port)]
            job = agent.mcp.call("start_command", command="python3", args=args, ports=[port])["result"][
                "jobId"
            ]
            wait_until(lambda: "ready" in printed(agent, job))
            return job

        def let_it_try(times):
            enough = len(web.asked_for("/tried")) + times
            wait_until(lambda: len(web.asked_for("/tried")) >= enough)

        job = start(ann)
        asks = f"""<script>(async () => {{ for (;;) {{
            await fetch('http://localhost:{port}/asked', {{mode: 'no-cors'}}).catch(() => 0);
            await fetch('/tried'); await new Promise(go => setTimeout(go, 200)) }} }})()</script>"""
        ann.ok("navigate", url=web.add(asks), hosts=[f"localhost:{port}"])
        wait_until(lambda: "/asked" in printed(ann, job))
        ann.mcp.call("stop_command", jobId=job)
        let_it_try(10)
        job = start(bob)
        let_it_try(3)
        assert "/asked" not in printed(bob, job)
        bob.mcp.call("stop_command", jobId=job)
        job = start(ann)
        wait_until(lambda: "/asked" in printed(ann, job))


def test_a_page_cannot_reach_a_supervisor(agent):
    with pages() as served:
        url = served.add("Reached")
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as mark:
            mark_as_supervisors(mark, int(served.host.split(":")[1]))
            assert agent.refusal("navigate", url=url) == "destination_is_melra"
        assert not served.seen
        assert agent.ok("navigate", url=url)["text"] == "Reached"


def test_an_action_that_waits_its_turn_is_held_to_the_policy_of_that_time(agent, web):
    policy = agent.site.folder / "policy.json"
    usual = policy.read_text()
    for change, status in (({}, "verified_success"), ({"mutations": "deny"}, "policy_blocked")):
        release = threading.Event()
        gate = web.add(lambda _, release=release: release.wait(120) and "<button>Pay</button>")
        agent.ok("navigate", url=web.add("First"))
        slow, click = (
            agent.plan("navigate", url=gate, timeoutMs=120_000),
            agent.plan("click", target={"text": "Pay"}),
        )
        agent.mcp.execute(slow, waitMs=100)
        wait_until(lambda gate=gate: web.asked_for(gate.removeprefix(web.origin)))
        agent.mcp.execute(click, waitMs=100)
        wait_until(
            lambda click=click: agent.mcp.call("melra_task_status", taskId=click["id"])["status"] == "running"
        )
        try:
            policy.write_text(json.dumps(json.loads(usual) | change))
            release.set()
            assert agent.mcp.call("melra_task_status", taskId=click["id"], waitMs=120_000)["status"] == status
        finally:
            policy.write_text(usual)


async def test_a_standing_approval_covers_no_other_file(tmp_path, web):
    site = browsing_site(tmp_path)
    for name in ("a.txt", "private.txt"):
        site.put(name)
    link = site.workspace / "link"
    link.symlink_to("a.txt")
    async with site.kernel() as agent:

        async def plan(action, **fields):
            return await agent.kernel.plan(parse_request(request(browser(action, **BRISK | fields))), ANN)

        def standing(task, plan, target=None):
            times = {"expires_at": task.created_at, "decided_at": task.created_at}
            whose = {"workspace": task.workspace, "owner": task.owner, "mode": task.mode, "approver": "me"}
            what = {"effect": plan.effect, "likeness": likeness(plan), "target": target}
            return Standing(id="1", task_id=task.id, **times, **whose, **what)

        await agent.kernel.execute((await plan("navigate", url=web.add("Here")))[0].id, ANN, None)
        upload = await plan("upload", target={"name": "A"}, filePaths=["link"])
        alike, widened = standing(*upload), standing(*upload, "*")
        assert alike.covers(*await plan("upload", target={"name": "A"}, filePaths=["link"]))
        assert widened.covers(*await plan("upload", target={"name": "B"}, filePaths=["a.txt"]))
        assert not widened.covers(*await plan("upload", target={"name": "A"}, filePaths=["private.txt"]))
        link.unlink()
        link.symlink_to("private.txt")
        assert not alike.covers(*await plan("upload", target={"name": "A"}, filePaths=["link"]))

        widened = standing(*await plan("download", target={"name": "A"}), "*")
        assert widened.covers(*await plan("download", target={"name": "B"}))
        assert not widened.covers(*await plan("download", target={"name": "A"}, path="a.txt"))
