"""The CI files: actionlint, and their own scripts against a real repository. No forge is involved."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from tests.support.attesting import GATE_FILE, Key, checked, statement_in
from tests.support.gates import Project
from tests.support.site import MELRA, SYSTEM_PATH

CHECKOUT = Path(__file__).parents[2]
ACTIONLINT = CHECKOUT / ".tools/actionlint/actionlint"
ACTIONS = CHECKOUT / ".github/actions"
WORKFLOW = CHECKOUT / "examples/ci/github.yml"
HEAD = "a1" * 20
# The real one is tested with the image. This one starts Python as that does, but without -I.
INSTALL = f'#!/bin/sh\npython3 -m venv --help >/dev/null\nmkdir -p "$1/bin"\nln -s {MELRA} "$1/bin/melra"\n'


def load(path):
    return YAML(typ="safe").load(path)


def lint(folder, workflow):
    assert ACTIONLINT.exists(), "Run `scripts/setup --tests`."
    (folder / ".git").mkdir(exist_ok=True)
    (folder / ".github/workflows").mkdir(parents=True, exist_ok=True)
    shutil.copytree(ACTIONS, folder / ".github/actions", dirs_exist_ok=True)
    (folder / ".github/workflows/gate.yml").write_text(workflow)
    return subprocess.run(
        [ACTIONLINT, "-shellcheck=", "-pyflakes="], cwd=folder, capture_output=True, text=True
    )


def test_the_workflow_passes_actionlint_and_fits_the_actions(tmp_path):
    # It knows the inputs and outputs only of an action that it can read.
    local = re.sub(r"OWNER/melra(\S+)@0+", r".\1", WORKFLOW.read_text())
    for workflow in (WORKFLOW.read_text(), local):
        done = lint(tmp_path, workflow)
        assert (done.returncode, done.stdout) == (0, "")
    for right, wrong, said in (
        ("allow-protected:", "allow:", 'input "allow" is not defined'),
        ("gate.outputs.reports", "gate.outputs.other", 'property "other" is not defined'),
        ("$SENDER, by", "${{ github.event.pull_request.title }}", "potentially untrusted"),
    ):
        done = lint(tmp_path, local.replace(right, wrong))
        assert (done.returncode, said in done.stdout) == (1, True), done.stdout


def test_the_workflow_keeps_the_change_from_the_key():
    workflow = load(WORKFLOW)
    gate, sign = workflow["jobs"]["gate"], workflow["jobs"]["sign"]
    assert (list(workflow["on"]), workflow["permissions"]) == (["pull_request_target"], {})
    assert gate["permissions"] == {"contents": "read"}
    assert not gate.keys() & {"environment", "if"}
    assert "secrets." not in json.dumps(gate)
    assert gate["steps"][1]["with"]["persist-credentials"] is False
    assert all("uses" in step for step in (*gate["steps"][1:], *sign["steps"]))
    assert (sign["needs"], "environment" in sign, "checkout" in json.dumps(sign)) == ("gate", True, False)
    steps = [*gate["steps"], *sign["steps"]]
    steps += [step for path in ACTIONS.glob("*/action.yml") for step in load(path)["runs"]["steps"]]
    for step in steps:
        assert re.search(r"@[0-9a-f]{40}$", step["uses"]) if "uses" in step else "${{" not in step["run"]


def run_steps(steps, context, environment):
    """As a runner does, for expressions that are one name. Stops at the first step that fails."""

    def expand(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: str(context[found[1]]), text)

    output = Path(environment["RUNNER_TEMP"], "output")
    for step in steps:
        output.write_text("")
        variables = {name: expand(value) for name, value in step.get("env", {}).items()}
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=expand(step.get("working-directory", environment["GITHUB_WORKSPACE"])),
            env={"PATH": SYSTEM_PATH, "GITHUB_OUTPUT": str(output), **environment, **variables},
            capture_output=True,
            text=True,
        )
        for line in output.read_text().splitlines():
            name, value = line.split("=", 1)
            context[f"steps.{step['id']}.outputs.{name}"] = value
        if done.returncode:
            break
    return done, expand


@pytest.mark.parametrize(
    ("action", "label", "sender", "allowed"),
    [
        ("labeled", f"gate:{HEAD}", "second-login", True),
        ("labeled", f"gate:{'b2' * 20}", "second-login", False),
        ("labeled", f"gate:{HEAD[:12]}", "second-login", False),
        ("labeled", f"gate:{HEAD}", "second", False),
        ("synchronize", "", "second-login", False),
    ],
)
def test_an_override_is_one_maintainers_for_one_commit(tmp_path, action, label, sender, allowed):
    event = {"action": action, "label.name": label, "sender.login": sender, "pull_request.head.sha": HEAD}
    context = {f"github.event.{name}": value for name, value in event.items()}
    environment = dict.fromkeys(("RUNNER_TEMP", "GITHUB_WORKSPACE"), str(tmp_path))
    done, _ = run_steps(load(WORKFLOW)["jobs"]["gate"]["steps"][:1], context, environment)
    assert (done.returncode, "steps.override.outputs.reason" in context) == (0, allowed)


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path).start(GATE_FILE, {"code": "good"})
    project.key = Key(project.user_home / "gate")
    return project


def use(project, name, **inputs):
    """Every step of an action but the one that needs root."""
    own, temp = project.folder / "action", project.folder / "temp"
    shutil.copytree(ACTIONS, own / ".github/actions", dirs_exist_ok=True)
    for folder in (own / "deploy", temp):
        folder.mkdir(exist_ok=True)
    (own / "deploy/install").write_text(INSTALL)
    (own / "deploy/install").chmod(0o755)
    (summary := temp / "summary").write_text("")
    action = load(ACTIONS / name / "action.yml")
    inputs = {key: each.get("default") for key, each in action["inputs"].items()} | inputs
    context = {f"inputs.{key}": value for key, value in inputs.items()}
    context |= {"github.action_path": own / ".github/actions" / name, "runner.temp": temp}
    environment = {
        "HOME": project.user_home,
        "RUNNER_TEMP": temp,
        "GITHUB_WORKSPACE": str(project.workspace),
        "GITHUB_STEP_SUMMARY": summary,
    }
    steps = [step for step in action["runs"]["steps"] if step["id"] != "system"]
    done, expand = run_steps(steps, context, environment)
    outputs = {key: expand(each["value"]) for key, each in action.get("outputs", {}).items()}
    return SimpleNamespace(code=done.returncode, log=done.stderr, summary=summary.read_text(), **outputs)


def test_the_actions_run_and_sign_a_gate_and_start_nothing_of_the_change(project):
    marker = project.folder / "ran"
    head = project.commit({"venv.py": f"open({str(marker)!r}, 'w')", ".github/workflows/new.yml": ""})
    reason = f"--key \"'; $(touch {marker})"
    done = use(
        project, "gate", base=project.base, hosts="a.invalid\nb.invalid", **{"allow-protected": reason}
    )
    assert (done.code, done.result, marker.exists()) == (0, "passed", False), done.log
    attestation = Path(done.reports, "attestation.json")
    assert done.summary == Path(done.reports, "summary.md").read_text() != ""
    assert statement_in(attestation)["predicate"]["changes"]["protectedAllowed"] == reason
    assert json.loads(attestation.read_text())["signatures"] == []

    signing = {"attestation": attestation, "key": project.key.private.read_text(), "base": project.base}
    assert "attestation_head_mismatch" in use(project, "gate-sign", head=HEAD, **signing).log
    assert use(project, "gate-sign", head=head, **signing).code == 0
    assert checked(project, attestation, project.key.public).outcome == (0,)

    subprocess.run([project.folder / "action/deploy/install", project.folder / "x"], cwd=project.workspace)
    assert marker.exists()


def test_the_action_fails_as_the_gate_does(project):
    project.commit({"melra-gate.toml": '[checks.good]\nargv = ["true"]\n'})
    done = use(project, "gate", base=project.base, merge="false")
    assert (done.code, done.result, "protected_path_changed" in done.log) == (2, "failed", True)
    done = use(project, "gate", base="absent")
    assert (done.code, done.result, "absent" in done.summary) == (1, "error", True)


def test_the_gitlab_jobs_run_and_sign_a_gate_against_the_targets_tip(project):
    head = project.commit({"code": "very good"})
    origin, builds = project.workspace, project.folder / "builds"
    project.git("clone", origin, builds / "project")
    project.git("checkout", "main")
    tip = project.commit({"other": "work"})
    project.workspace = builds / "project"
    jobs = load(CHECKOUT / "examples/ci/gitlab.yml")
    (programs := project.folder / "bin").mkdir()
    (programs / "melra").symlink_to(MELRA)
    environment = {
        "PATH": f"{programs}:{SYSTEM_PATH}",
        "HOME": project.user_home,
        "CI_BUILDS_DIR": builds,
        "CI_PROJECT_DIR": project.workspace,
        "CI_COMMIT_SHA": head,
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
        "CI_DEFAULT_BRANCH": "main",
    }

    def run(name):
        argv = ["bash", "-eo", "pipefail", "-c", "\n".join(jobs[name]["script"])]
        return subprocess.run(argv, cwd=project.workspace, env=environment, capture_output=True, text=True)

    for name in ("gate", "sign"):
        done = run(name)
        assert done.returncode == 0, done.stderr
    assert (project.workspace / jobs["gate"]["artifacts"]["reports"]["junit"]).is_file()
    [attestation] = jobs["sign"]["artifacts"]["paths"]
    assert checked(project, project.workspace / attestation, project.key.public, base=tip).outcome == (0,)
    project.commit({"code": "bad"})
    assert run("gate").returncode == 2
    assert list(builds.iterdir()) == [project.workspace]
    environment["CI_MERGE_REQUEST_TARGET_BRANCH_NAME"] = "change"
    assert "Only a merge request for main" in run("gate").stderr
