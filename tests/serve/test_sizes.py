"""What a model pays, in bytes, to use the harness tools."""

import json

import pytest

from melra.serve.harness import HARNESS_TOOLS
from tests.support.served import served
from tests.support.web import serving

DEEP = "/".join(["répertoire-of-some-length"] * 12)


def size(value):
    return len(json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode())


@pytest.mark.slow
def test_every_result_adds_under_400_bytes_to_its_payload(site):
    site.use_preset("coding", allowLocalhost=True, allowedDomains=["localhost"])
    site.put(f"{DEEP}/near.txt", "one one\n")
    called = set()

    def call(tool, status, **arguments):
        [block] = server.start(tool, **arguments).result().content
        answer = json.loads(block.text)
        payload = sum(size(answer[name]) for name in ("result", "paths", "diff") if name in answer)
        assert (answer["status"], len(block.text.encode()) - payload < 400) == (status, True), answer
        called.add(tool)
        return answer

    def works(tool, **arguments):
        return call(tool, "verified_success", **arguments)

    with served(site) as server:
        works("write_file", path="a", content="hello")
        # Here, even counting all but the content itself.
        assert size(works("read_file", path="a")) - len("hello") < 400
        assert size(works("run_command", command="echo", args=["hello"])) - len("hello") < 400
        works("undo", taskId=works("edit_file", path="a", old="ell", new="")["taskId"])
        assert works("search_files", pattern="hello")["result"]["matches"] == [
            {"path": "a", "line": 1, "text": "hello"}
        ]
        assert works("list_files")["result"]["path"] == "."
        works("move_file", path="a", destination="b")
        works("delete_file", path="b")
        job = {"jobId": works("start_command", command="cat", interactive=True)["result"]["jobId"]}
        works("send_input", input="x", **job)
        works("command_output", **job)
        works("stop_command", **job)
        works("remember", key="greeting", value="hello")
        works("recall", query="hello")
        held = call("write_file", "approval_required", path=".envrc", content="x")
        works("approve", taskId=held["taskId"], phrase=held["phrase"])
        with serving(site.user_home) as web:
            works("http_request", url=f"http://localhost:{web.server_port}/")
        assert called == {tool.name for tool in HARNESS_TOOLS}

        assert call("read_file", "failed", path="envrc")["note"].endswith(". Did you mean '.envrc'?")
        long = call("read_file", "failed", path=f"{DEEP}/naer.txt")
        assert long["error"].startswith("ENOENT: ")
        assert "Did you mean" in long["note"] and long["note"].endswith("/near.txt'?")
        whole = server.call("melra_task_status", taskId=long["taskId"])["advice"]["fix"]
        assert f"{DEEP}/near.txt" in whole
        twice = call("edit_file", "failed", path=f"{DEEP}/near.txt", old="one", new="x")
        assert twice["note"].endswith("Give more of the text around it, or pass `all: true`.")
        call("delete_file", "blocked", path=f"{DEEP}/naer.txt")
        call("write_file", "blocked", path="../" + '"\\\x01' * 300, content="")
        call("search_files", "failed", pattern="(", regex=True)
        call("run_command", "blocked", command="true", env={"MELRA_" + "X" * 200: ""})
        call("run_command", "failed", command="false")
        call("run_command", "approval_required", command="true", writes=["d"])
        call("run_command", "running", command="sleep", args=["60"], waitMs=0)
