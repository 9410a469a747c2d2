"""`herdr-agent-control` and `melra mesh status`."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.mesh.team import ANOTHER_PROCESS, AUTHORITY, do
from tests.support.pause import eventually
from tests.support.site import MELRA
from tests.support.tmux import on_terminal

CONTROL = str(Path(MELRA).with_name("herdr-agent-control"))


def control(environment, *arguments, controller="lead"):
    named = environment | {"AGENT_CONTROL_CONTROLLER_ID": controller}
    return subprocess.run([CONTROL, *arguments], env=named, capture_output=True, text=True)


def test_a_coordinators_shell_hands_off_without_seeing_the_fence(team):
    def run(*arguments, code=0):
        done = control(team.environment, *arguments)
        assert done.returncode == code, done.stderr + done.stdout
        assert team.credentials["controller_fence_token"] not in done.stdout + done.stderr
        return json.loads(done.stdout)

    team.reviewer("shelled")
    assert (
        team.answer(run("ask", "shelled", "--read-lines", "5", "--", "two", "--words"))
        == "heard: two --words"
    )
    request = "shelled=" + do("until('go')\n'a=b'")
    late = run("ask-many", "--request", request, "--timeout-ms", "1", code=2)
    team.site.put("go")
    assert team.answer(run("collect", "--receipt", late["failed"][0]["receipt"])) == "a=b"
    token = team.tell("shelled", "unwanted")
    team.seq("shelled")
    assert run("abandon", "--receipt", token)["failure"] == "abandoned"
    assert [each["state"] for each in run("receipts")["receipts"]] == ["completed", "completed", "failed"]
    assert [each["agentName"] for each in run("status")["retainedLeases"]] == ["shelled"]


def test_a_process_that_the_coordinator_did_not_start_is_refused(in_tmux):
    other = in_tmux.new_bridge(ANOTHER_PROCESS)
    try:
        other.call("controller_acquire", controller_id="other", **AUTHORITY)
        errors = [
            control(in_tmux.environment, "ask", "x", "--", "x", controller=each) for each in ("other", "lead")
        ]
    finally:
        other.close()
    assert [each.stderr.split(": ")[:2] for each in errors] == [
        ["agent-control", "controller_other_caller"],
        ["agent-control", "target_not_leased"],
    ]


@pytest.mark.parametrize(
    "words",
    [
        "ask x",
        "ask -- hello",
        "ask x --mode all -- hello",
        "ask-many --request x",
        "ask-many --request=-x=hello",
        "collect",
        "collect --receipt a --timeout-ms soon",
        "abandon --receipt a --receipt b",
        "status now",
        "close x",
    ],
)
def test_wrong_usage_exits_with_1_and_one_line(site, words):
    done = control(site.environment, *words.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("agent-control: usage: ")
    assert not site.home.exists()


def test_status_shows_a_person_who_waits_for_what(in_tmux):
    team = in_tmux
    assert json.loads(team.site.cli("mesh", "status").stdout)["lanes"] == []
    team.writer("held", ".envrc", "src/a")
    team.reviewer("spare", "pi")
    team.tell("held", do("call('write_file', path='.envrc', content='x')"))
    eventually(lambda: "melra approve" in team.status(), team.status)
    team.site.extra_environment |= team.panes.environment
    with on_terminal(team.site, "mesh", "status") as terminal:
        assert terminal.exit_code() == 0
        rows = [line.split() for line in terminal.transcript().splitlines()]
    assert ["held", "writer", "yes", "operator:", "melra", "approve"] in [row[:3] + row[4:7] for row in rows]
    assert ["spare", "reviewer", "no", "idle", "coordinator:"] in [row[:5] for row in rows]
    assert ["held", "lane/held", ".envrc,", "src/a"] in rows
