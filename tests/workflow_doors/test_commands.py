"""`melra workflow`, with a new process for every step."""

import json
import re
import signal
import subprocess

import pytest

from melra.cli.workflows.demo import DEFINITION
from tests.cli.test_documents import FORMS
from tests.support.commands import error_code, printed
from tests.support.pause import Pause, eventually, has_ended
from tests.support.site import MELRA, command, file
from tests.workflow_doors.flows import (
    EXAMPLES,
    advanced,
    approval_flag,
    ask_and_write,
    checkpoint,
    definition,
    planned,
    question,
    step,
)


def test_a_new_process_for_each_step_shows_the_contracts_state_versions(site):
    runs = [printed(site.cli("workflow", "plan", "--definition", EXAMPLES / "restart-safe.json"))]
    run_id = runs[0]["id"]
    runs += [advanced(site, run_id), advanced(site, run_id, exit_code=3)]
    assert not (site.workspace / "restart-safe.txt").exists()
    runs += [advanced(site, run_id, *approval_flag(runs[-1]["nodes"]["write"]["approval"]))]
    runs += [advanced(site, run_id[:8])]
    assert [(run["stateVersion"], run["status"]) for run in runs] == [
        *((2, "planned"), (4, "running"), (7, "awaiting_approval")),
        *((10, "running"), (14, "verified_complete")),
    ]
    assert (site.workspace / "restart-safe.txt").read_text() == "written once\n"
    assert printed(site.cli("workflow", "inspect", run_id)) == runs[-1]


def test_the_demo_runs_that_example_apart_from_the_users_settings(site):
    assert json.loads((EXAMPLES / "restart-safe.json").read_text()) == DEFINITION
    site.set_policy(mutations="deny")
    site.extra_environment |= {"MELRA_MODE": "enforced", "TMPDIR": str(site.user_home)}
    shown = printed(site.cli("demo", "durable-core"))
    assert [each["stateVersion"] for each in shown["steps"]] == [2, 4, 7, 10, 14, 14]
    assert shown["run"]["status"] == "verified_complete"
    assert (site.home.exists(), [*site.workspace.iterdir(), *site.user_home.iterdir()]) == (False, [])


def test_the_yaml_example_writes_what_git_and_a_person_said(site):
    site.git("init", "-q")
    site.git("commit", "-q", "--allow-empty", "-m", "Mend the door")
    run_id = printed(site.cli("workflow", "plan", "--definition", EXAMPLES / "release-notes.yaml"))["id"]
    advanced(site, run_id, "--until-blocked", exit_code=4)
    refused = site.cli("workflow", "advance", run_id, "--input", "channel=nightly")
    assert error_code(refused) == "workflow_input_not_a_choice:channel"
    run = advanced(site, run_id, "--until-blocked", "--input", "channel=beta", exit_code=3)
    printed(site.cli("approve", run["nodes"]["notes"]["approval"]["taskId"], "--yes"))
    assert advanced(site, run_id, "--until-blocked")["status"] == "verified_complete"
    assert (site.workspace / "RELEASE.md").read_text() == "# New in beta\n\n- Mend the door\n"


AS_YAML = """\
# A note
schemaVersion: 1.0.0
id: flow
version: 1
name: 2026-10-14
nodes:
  - {id: on, type: human_input, prompt: Sûr 😀?, choices: [yes, no]}
"""
AS_JSON = definition(question("on", prompt="Sûr 😀?", choices=["yes", "no"])) | {"name": "2026-10-14"}


def test_yaml_and_json_are_one_definition_from_a_file_or_a_pipe(site):
    """A definition that read differently under the same id and version would be a conflict."""
    run_id = planned(site, AS_JSON)
    as_json = "// A note\n" + json.dumps(AS_JSON, indent=1, ensure_ascii=False)
    for name, text, form in (
        ("a.YML", AS_YAML, "UTF-16 from PowerShell"),
        ("b.yaml", as_json.replace("//", "#"), "CRLF"),
        ("-", AS_YAML, "BOM"),
        ("-", as_json, "UTF-16 from PowerShell"),
    ):
        data = FORMS[form](text)
        (site.folder / name).write_bytes(data)
        argv = [MELRA, "workflow", "plan", "--definition", name]
        done = subprocess.run(argv, input=data, cwd=site.folder, env=site.environment, capture_output=True)
        assert done.returncode == 0, done.stderr
    conflict = site.cli("workflow", "plan", stdin=AS_YAML.replace("no]", "No]"))
    assert error_code(conflict) == "workflow_definition_conflict"
    assert advanced(site, run_id, exit_code=4)["nodes"]["on"]["choices"] == ["yes", "no"]


@pytest.mark.parametrize(
    ("arguments", "stdin", "code"),
    [
        (["plan"], "", "definition_malformed"),
        (["plan"], '{"id": ', "definition_malformed"),
        (["plan"], "id: a\nid: b", "definition_malformed"),
        (["plan"], "id: a", "request_invalid"),
        (["plan", "--definition", "/dev/zero"], "", "definition_too_large"),
        (["plan", "--definition", "missing.yaml"], "", "definition_not_found"),
        (["advance", "a", "--input", "ask"], "", "usage"),
        (["advance", "a", "--input", "ask="], "", "usage"),
        (["advance", "a", "--approval", "APPROVE 1"], "", "usage"),
        (["answer", "a", "ask"], "", "usage"),
        (["list", "--status", "waiting"], "", "usage"),
    ],
    ids=str,
)
def test_a_mistake_has_a_code_and_makes_no_home(site, arguments, stdin, code):
    assert error_code(site.cli("workflow", *arguments, stdin=stdin)) == code
    assert not site.home.exists()


def test_help_and_completion_know_every_subcommand(site):
    described = re.findall(r"│ (\w+) +[A-Z]", site.cli("workflow", "--help").stdout)
    assert " ".join(described) == "plan advance answer list inspect graph pause suspend resume cancel"
    assert "--until-blocked" in site.cli("completion", "bash").stdout


def test_halting_and_cancelling_have_the_contracts_exit_codes(site):
    run_id = planned(site, definition(question()))

    def status(verb, exit_code):
        return printed(site.cli("workflow", verb, run_id[:6]), exit_code)["status"]

    advanced(site, run_id, exit_code=4)
    assert status("pause", 0) == "paused"
    assert error_code(site.cli("workflow", "advance", run_id)) == "workflow_halted:paused"
    assert (status("resume", 4), status("inspect", 0)) == ("awaiting_input", "awaiting_input")
    assert status("suspend", 0) == "suspended"
    assert (status("cancel", 2), status("inspect", 0)) == ("cancelled", "cancelled")
    assert error_code(site.cli("workflow", "inspect", "no-such-run")) == "workflow_not_found"


def test_runs_are_listed_and_counted_and_a_failed_one_exits_2(site):
    assert printed(site.cli("workflow", "list")) == {"workflows": []}
    assert printed(site.cli("workflow", "answer")) == {"questions": []}
    failed = planned(site, definition(step("read", file("read", "missing")), name="fails"))
    advanced(site, failed, exit_code=2)
    asking = advanced(site, planned(site, definition(question())), exit_code=4)

    def ids(*flags):
        return [run["id"] for run in printed(site.cli("workflow", "list", *flags))["workflows"]]

    assert ids() == ids("--workspace", site.workspace) == [asking["id"], failed]
    assert (ids("--limit", 1), ids("--status", "failed")) == ([asking["id"]], [failed])
    assert ids("--workspace", site.folder) == []
    found = printed(site.cli("status"))
    assert found["workflows"] == {"awaiting_input": 1, "failed": 1}
    assert found["lastActivity"] == asking["updatedAt"]


def test_a_run_is_advanced_in_its_own_workspace_from_anywhere(site):
    site.use_preset("coding")
    run_id = planned(site, ask_and_write("a"))
    advanced(site, run_id, exit_code=4)
    site.extra_environment["MELRA_WORKSPACE"] = str(site.user_home)
    printed(site.cli("workflow", "answer", run_id, "ask", "-", stdin="-x=1\r\nnaïve\r\n"))
    advanced(site, run_id, "--until-blocked")
    assert (site.workspace / "a").read_text() == "-x=1\nnaïve"
    assert [*site.user_home.iterdir()] == []


def test_a_job_that_a_step_started_is_said_to_have_ended(site):
    site.use_preset("coding")
    run_id = planned(site, definition(step("serve", command("sleep", "200", action="start")), checkpoint()))
    assert "a job ends with its supervisor" in site.cli("workflow", "advance", run_id).stderr
    assert site.cli("workflow", "advance", run_id).stderr == ""


def test_watch_follows_a_run(site):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([MELRA, "watch"], env=site.environment, **pipes) as watching:
        try:
            assert "Waiting" in watching.stderr.readline()
            run_id = planned(site, definition(question()))
            first = json.loads(watching.stdout.readline())
            site.cli("workflow", "cancel", run_id)
            second = json.loads(watching.stdout.readline())
        finally:
            watching.terminate()
    facts = {"type": "workflow", "id": run_id, "definitionId": "flow"}
    assert first.items() >= (facts | {"status": "planned"}).items()
    assert second.items() >= (facts | {"status": "cancelled", "previous": "planned"}).items()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_step_and_records_that(site, number):
    site.use_preset("coding")
    pause = Pause()
    run_id = planned(site, definition(step("slow", pause.operation)))
    argv = [MELRA, "workflow", "advance", run_id]
    with subprocess.Popen(argv, env=site.environment, stderr=subprocess.PIPE, text=True) as advancing:
        try:
            sleeping = pause.reached()
        finally:
            advancing.send_signal(number)
        assert advancing.wait() == 128 + number
        assert advancing.stderr.read().startswith("melra: stopped")
    eventually(lambda: has_ended(sleeping))
    assert [task["status"] for task in printed(site.cli("tasks"))["tasks"]] == ["cancelled"]
    assert [*site.workspace.iterdir()] == []
    assert printed(site.cli("workflow", "inspect", run_id))["status"] == "running"


def test_the_picture_names_nodes_only_in_labels(site):
    undo = step("undo", file("list", ".")) | {"type": "compensation", "forNodeId": "end"}
    flow = definition(
        step("end", file("list", ".")), question("a__b__.c", prompt="secret"), checkpoint("o--x")
    )
    flow["nodes"].append(undo)
    run_id = planned(site, flow)
    advanced(site, run_id, "--until-blocked", exit_code=4)
    picture = site.cli("workflow", "graph", run_id).stdout
    assert re.sub(r" *classDef .*\n", "", picture).split("\n    ") == [
        "flowchart TD",
        'n0["end<br/>operation, verified complete"]',
        'n1[/"a#95;#95;b#95;#95;#46;c<br/>human input, awaiting input"/]',
        'n2[("o--x<br/>checkpoint, pending")]',
        'n3("undo<br/>compensation, pending")',
        *("n0 --> n1", "n1 --> n2", "n0 -. undone by .-> n3"),
        *("class n0 done", "class n1 waiting\n"),
    ]
    assert printed(site.cli("workflow", "graph", run_id, "--json")) == {"mermaid": picture.rstrip()}
