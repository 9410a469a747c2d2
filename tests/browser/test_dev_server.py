"""The whole job under the `coding` preset, where this machine's own ports are closed."""

import json
import socket
from pathlib import Path

from tests.support.browsing import browsing, ref, shows
from tests.support.supervisors import wait_until


def test_an_agent_signs_in_to_its_own_dev_server_uploads_and_downloads(site, web):
    with socket.socket() as holder:
        # Bound without listening, which keeps it from other tests and still lets the job have it.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        password = {"source": {"env": "DEV"}, "inject": {"field": "password"}, "hosts": [f"localhost:{port}"]}
        site.use_preset("coding", credentials={"dev": password})
        site.extra_environment["DEV"] = "correct horse"
        site.put("server.py", Path(__file__).with_name("dev_server.py").read_text())
        site.put("note.txt", "buy tea")
        with browsing(site) as agent:
            tasks = sign_in_and_carry_files(agent, port, web)
    assert (site.workspace / "downloads/note.html").read_text() == "BUY TEA"
    assert (site.workspace / ".envrc").read_text() == "BUY TEA"
    assert site.cli("verify").returncode == 0
    exported = site.cli("export", "--all").stdout
    receipts = {
        each.get("taskId"): each for each in map(json.loads, exported.splitlines()) if "receiptId" in each
    }
    for task in tasks:
        receipt = receipts[task]
        assert (receipt["status"], receipt["footprint"]["ports"]) == ("verified_success", [port])
        assert not receipt.get("undoable")
        assert "hosts" not in receipt["footprint"] and not receipt["network"]["refused"]
    assert "correct horse" not in exported


def sign_in_and_carry_files(agent, port, web):
    url, tasks = f"http://localhost:{port}/", []

    def step(action, evidence=(), asks=None, **fields):
        task = agent.plan(action, evidence, settleQuietMs=180, **fields)
        assert (task["policyDecision"]["reason"] if "approval" in task else None) == asks
        tasks.append(task["id"])
        return agent.finish(task)

    assert agent.refusal("navigate", url=url) == "destination_private_blocked"
    job = agent.mcp.call("start_command", command="python3", args=["server.py", str(port)], ports=[port])
    job_id = job["result"]["jobId"]
    wait_until(
        lambda: "ready" in agent.mcp.call("command_output", jobId=job_id, pollMs=500)["result"]["stdout"]
    )
    assert agent.refusal("navigate", url=url, hosts=[web.host]) == "destination_private_blocked"

    page = step("navigate", url=url)["output"]
    step("type", target=ref(page, "Name"), value="ann")
    step("type", asks="credential_used", target=ref(page, "Password"), credential="dev")
    assert step("click", target=ref(page, "Sign in"))["task"]["policyDecision"]["reason"] == "own_job"
    step("wait", [shows("Hello, ann"), {"type": "url_matches", "pattern": "*/home"}], value="Hello")
    step("upload", target={"name": "Note"}, filePaths=["note.txt"])
    saved = {"type": "file_contains", "path": "downloads/note.html", "text": "BUY TEA"}
    step("download", [saved], target={"role": "link", "name": "Export"})

    held = step("download", target={"text": "Export"}, path=".envrc")
    assert (held["task"]["status"], held["task"]["hold"]["reason"]) == (
        "awaiting_approval",
        "protected_path_changed",
    )
    assert "+BUY TEA" in held["diff"] and not (agent.site.workspace / ".envrc").exists()
    agent.finish(held["task"])

    agent.mcp.call("stop_command", jobId=job_id)
    gone = agent.do("reload")
    assert gone["task"]["status"] == "failed" and "ports" not in gone["receipt"]["footprint"]
    return tasks
