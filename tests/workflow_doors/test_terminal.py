"""What a person sees of a run, on a real terminal."""

import re

import pytest

from melra.contract.times import stamp
from tests.support.site import Site, file, request
from tests.support.supervisors import wait_until
from tests.support.tmux import on_terminal
from tests.workflow_doors.flows import advanced, definition, planned, question, step

HOSTILE = "a\x1b]2;owned\x07\nNext  rm\u202e"
SPELT = r"a\u001b]2;owned\u0007\nNext  rm\u202e"


@pytest.fixture(scope="module")
def asking(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("asking"))
    flow = definition(question(prompt=HOSTILE, choices=["yes", HOSTILE]), step("write", file("mkdir", "a")))
    run_id = planned(site, flow | {"name": HOSTILE})
    advanced(site, run_id, exit_code=4)
    return site, run_id[:8]


def shown(site, *arguments, exit_code=0):
    with on_terminal(site, *arguments) as terminal:
        assert terminal.exit_code() == exit_code
        assert terminal.title() != "owned"
        return terminal.transcript()


def test_a_run_shows_its_nodes_its_question_and_what_to_do(asking):
    site, short = asking
    text = shown(site, "workflow", "inspect", short)
    assert re.search(r"^ask +human_input +awaiting_input *\nwrite +operation +pending", text, re.MULTILINE)
    assert text.count(SPELT) == 3
    assert re.findall(r"^Next +(.*\S)", text, re.MULTILINE) == [f"melra workflow answer {short} ask VALUE"]


def test_the_operator_finds_a_question_wherever_they_look(asking):
    site, short = asking
    assert re.search(r"Workflows +1 awaiting_input.*melra workflow answer", shown(site, "status"), re.DOTALL)
    assert re.search(rf"{short} .* awaiting_input +flow, version 1", shown(site, "workflow", "list"))
    questions = shown(site, "workflow", "answer")
    assert (questions.count(SPELT), f"melra workflow answer {short} ask VALUE" in questions) == (2, True)
    with on_terminal(site, "approve") as inbox:
        inbox.wait_for("Waiting for the next task.")
        assert f"Workflow {short} waits for input." in inbox.transcript()


def test_an_approval_is_shown_as_a_command_and_a_failure_with_its_cause(site):
    run_id = planned(site, definition(question(), step("write", file("mkdir", "a"))))
    advanced(site, run_id, exit_code=4)
    answered = shown(site, "workflow", "answer", run_id, "ask", "--", "-\x1b[2J")
    assert re.search(r"Next +melra workflow advance", answered) and "Which?" not in answered
    text = shown(site, "workflow", "advance", run_id, "--until-blocked", exit_code=3)
    assert (r"answer: -\u001b[2J" in text, "APPROVE" in text) == (True, False)
    site.cli("approve", re.search(r"Next +melra approve (\w+)", text)[1], "--deny")
    assert re.search(r"Fault +write: \w+", shown(site, "workflow", "advance", run_id, exit_code=2))


def test_a_lapsed_challenge_and_a_failed_compensation_each_say_the_way_on(site):
    site.set_policy(approvalTtlMs=1000)
    run_id = planned(site, definition(step("write", file("mkdir", "a"))))
    asked = advanced(site, run_id, exit_code=3)["nodes"]["write"]["approval"]
    wait_until(lambda: stamp() > asked["expiresAt"])
    assert "Advance its workflow run" in site.cli("approve", asked["taskId"], "--yes").stderr
    assert re.search(r"Next +melra workflow advance", shown(site, "workflow", "inspect", run_id))

    site.use_preset("coding")
    missing = file("read", "missing")
    undo = {"id": "undo", "type": "compensation", "forNodeId": "write", "request": request(missing)}
    flow = definition(step("write", file("mkdir", "a")), undo, step("bad", missing), name="stuck")
    text = shown(site, "workflow", "advance", planned(site, flow), "--until-blocked", exit_code=2)
    assert re.search(r"Next +undo the rest by hand, then `melra workflow cancel", text)
