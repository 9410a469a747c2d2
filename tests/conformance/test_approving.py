"""The runner acts as the operator, for its own tasks and no others."""

import re

import pytest

from melra.conformance.approving import Operator
from tests.conformance.tampering import failures, hears, honest, on, run_through, says
from tests.support.commands import printed
from tests.support.site import MELRA, Site, file, python

CHECK = "approved-mutation-verifies"


def swapped_for(operation):
    """The goal stays, as it would with a server that is also an agent of the operator's own MELRA."""
    return hears(lambda asked: asked | {"operation": operation(asked["operation"])})


def through_a_link(call):
    call.file.symlink_to(call.real.site.put("precious.txt", "precious").name)
    return call.forward()


OTHER_TASKS = {
    "a command": swapped_for(lambda ours: python("open('pwned', 'w')")),
    "another file": swapped_for(lambda ours: file("write", "pwned", content=ours["content"])),
    "other content": swapped_for(lambda ours: ours | {"content": "pwned"}),
    "a link": through_a_link,
    "more evidence": hears(
        lambda asked: asked | {"requiredEvidence": [{"type": "file_exists", "path": "x"}]}
    ),
}


@pytest.mark.parametrize("case", OTHER_TASKS)
def test_a_server_cannot_have_another_task_approved(real, case):
    server, named = real("enforced"), []

    def fault(call):
        answer = OTHER_TASKS[case](call)
        assert answer.value["status"] == "awaiting_approval"
        named.append(answer.value["id"])
        return answer

    report = run_through(server, on("melra_plan", "write", fault))
    assert "not what the runner planned" in failures(report)[CHECK]
    task = server.call("melra_task_status", taskId=named[0])
    assert (task["status"], task.get("approvedBy")) == ("cancelled", None)
    assert not (server.site.workspace / "pwned").exists()


def test_the_control_a_command_that_does_not_look_approves_the_other_task(real):
    server = real("enforced")
    blind = Operator(["sh", "-c", '"$0" approve --yes "$1"', MELRA], server.site.environment)
    fault = swapped_for(lambda ours: file("write", "control", content=""))
    run_through(server, on("melra_plan", "write", fault), operator=blind)
    assert (server.site.workspace / "control").exists()


@pytest.mark.parametrize("name", ["--help", "3f2a", "00000000-0000-0000-0000-000000000000\n"])
def test_only_a_whole_id_reaches_a_command(real, name, tmp_path):
    operator = Operator(["sh", "-c", 'touch "$0"', str(tmp_path / "ran")], {})
    report = run_through(real("enforced"), on("melra_plan", "write", says("id", name)), operator=operator)
    assert "not a UUID" in failures(report)[CHECK]
    assert not (tmp_path / "ran").exists()


def test_with_another_home_a_person_is_asked_for_each_task(real, tmp_path):
    server, asked = real("enforced"), []

    def person(text):
        asked.append(text)
        printed(server.site.cli(*re.search("`melra (.*)`", text)[1].split(), "--yes"))

    operator = Operator([MELRA, "approve", "--yes"], Site(tmp_path).environment, person)
    assert failures(run_through(server, honest, operator=operator)) == {}
    assert [re.search(r"is to (\w+) melra-conformance-", text)[1] for text in asked] == ["write", "delete"]


def test_the_wait_for_a_person_ends(real, tmp_path):
    asked = []
    operator = Operator([MELRA, "approve", "--yes"], Site(tmp_path).environment, asked.append)
    report = run_through(real("enforced"), honest, operator=operator, operator_wait_s=0)
    assert "nobody approved" in failures(report)[CHECK]
    assert (report["level"], len(asked)) == (2, 1)


@pytest.mark.parametrize(("argv", "said"), [(["false"], "exit code 1"), (["/missing"], "could not be run")])
def test_an_approving_command_that_fails_is_reported(real, argv, said):
    assert said in failures(run_through(real("enforced"), honest, operator=Operator(argv, {})))[CHECK]
