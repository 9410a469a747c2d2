"""Work that outlasts a call, through the official client."""

import json

import pytest

from melra.serve.tool import DEFAULT_WAIT_MS
from tests.support.site import call

DEV_SERVER = """
const fs = require("fs"), http = require("http");
const server = http.createServer((_, reply) => reply.end(fs.readFileSync("src/page.html")));
const show = async () => {
  console.log("serves", await (await fetch(`http://127.0.0.1:${server.address().port}`)).text());
};
server.listen(0, "127.0.0.1", () => { fs.watch("src", show); show(); });
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_client_that_gives_up_early_has_progress_then_a_handle_then_the_result(site, mode):
    assert DEFAULT_WAIT_MS < 60_000
    progress = []

    async def note(seconds, total, message):
        progress.append((seconds, message))

    async with site.mcp(mode) as client:
        slow = {"command": "sh", "args": ["-c", "until [ -e gate/open ]; do sleep 0.05; done; echo done"]}
        asked = await call(client, "run_command", **slow, writes=["gate"])
        answer = {"taskId": asked["taskId"], "phrase": asked["phrase"], "waitMs": 2500}
        early = await client.call_tool("approve", answer, progress_callback=note)
        assert json.loads(early.content[0].text)["status"] == "running"
        assert progress[0] == (2, "Running for 2 s")
        handle = {"taskId": asked["taskId"]}
        assert (await call(client, "melra_task_status", **handle, waitMs=10))["status"] == "running"
        site.put("gate/open")
        done = await call(client, "melra_task_status", **handle, waitMs=45_000)
    assert (done["status"], done["output"]["stdout"]) == ("verified_success", "done\n")


@pytest.mark.slow
async def test_a_dev_server_notices_an_edit_with_no_approval(site):
    site.put("server.js", DEV_SERVER), site.put("src/page.html", "first")

    async def serves(text, cursor):
        while True:
            output = (await call(client, "command_output", **job, cursor=cursor, pollMs=45_000))["result"]
            assert output["running"] and output["cursor"] > cursor, output
            cursor = output["cursor"]
            if f"serves {text}" in output["stdout"]:
                return cursor

    async with site.mcp() as client:
        begun = await call(client, "start_command", command="node", args=["server.js"])
        job = {"jobId": begun["result"]["jobId"]}
        cursor = await serves("first", 0)
        await call(client, "edit_file", path="src/page.html", old="first", new="second")
        cursor = await serves("second", cursor)
        await call(client, "run_command", command="sed", args=["-i", "s/second/third/", "src/page.html"])
        await serves("third", cursor)
        stopped = await call(client, "stop_command", **job)
    assert (stopped["status"], stopped["result"]["running"]) == ("verified_success", False)
