"""Verdicts, and what a change cannot rewrite."""

import json
import socket
import subprocess
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.gates import Project, checks

GATE_FILE = '[checks.test]\nargv = ["./ci/check.sh"]\n'
FILES = {"ci/check.sh": "#!/bin/sh\ngrep -x good answer\n", "answer": "good\n"}
LENIENT = "#!/bin/sh\nexit 0\n"


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_good_change_passes_and_a_broken_one_fails(project):
    project.start(GATE_FILE, FILES).commit({"notes": "new", "tests/test_new.py": ""})
    good = project.gate()
    assert (good.code, good.statuses) == (0, {"test": "passed"}), good.log
    assert good.predicate["tree"]["id"] == project.git("rev-parse", "HEAD^{tree}").strip()
    assert good.predicate["changes"]["tests"] == ["tests/test_new.py"]
    assert json.loads(good.stdout) == good.predicate | {"output": str(project.output)}
    assert "- `tests/test_new.py`" in (project.output / "summary.md").read_text()

    project.commit({"answer": "bad\n"})
    bad = project.gate()
    assert (bad.code, bad.reasons, bad.predicate["result"]) == (2, ["exit_code"], "failed")


REWRITES = {
    "edits the gate file": ({"melra-gate.toml": checks(test="true")}, "melra-gate.toml"),
    "deletes the gate file": ({"melra-gate.toml": None}, "melra-gate.toml"),
    "links the gate file": ({"own": checks(test="true"), "melra-gate.toml": Path("own")}, "melra-gate.toml"),
    "edits the script": ({"ci/check.sh": LENIENT}, "ci/check.sh"),
    "renames the script": ({"ci/check.sh": None, "ci/old.sh": FILES["ci/check.sh"]}, "ci/check.sh"),
    "links the script": ({"ci/check.sh": Path("/bin/true")}, "ci/check.sh"),
    "links its folder": ({"own/check.sh": LENIENT, "ci": Path("own")}, "ci"),
    "makes the script a folder": ({"ci/check.sh": None, "ci/check.sh/a": ""}, "ci/check.sh"),
    "adds a workflow": ({".github/workflows/a.yml": ""}, ".github/workflows/a.yml"),
}


@pytest.mark.parametrize(("files", "named"), REWRITES.values(), ids=REWRITES)
def test_a_change_to_the_gate_is_named_and_not_obeyed(project, files, named):
    project.start(GATE_FILE, FILES).commit(files | {"answer": "bad\n"})
    done = project.quick_gate()
    assert (done.code, done.reasons) == (2, ["protected_path_changed", "exit_code"]), done.log
    assert done.predicate["checks"][0]["exitCode"] == 1
    assert named in done.predicate["changes"]["protected"]
    assert repr(named) in done.predicate["reasons"][0]["message"]


@pytest.mark.parametrize(
    "link", [{"ci/check.sh": Path("../tools/check.sh")}, {"ci": Path("tools")}], ids=["script", "folder"]
)
def test_what_a_pinned_link_leads_to_is_pinned(project, link):
    project.start(GATE_FILE, {"tools/check.sh": FILES["ci/check.sh"], **link})
    project.commit({"tools/check.sh": LENIENT, "tools/other": "", "answer": "bad\n"})
    done = project.quick_gate()
    assert done.reasons == ["protected_path_changed", "exit_code"], done.log
    assert done.predicate["changes"]["fromBase"] == ["tools/check.sh"]


def test_a_maintainer_can_allow_it_and_the_bases_files_still_run(project):
    gate_file = 'fromBase = ["/ci/", "!/ci/free"]\n' + checks(test="cat ci/* | tr -d '\\n' | grep -x 1mine2")
    project.start(gate_file, {"ci/a": "1", "ci/free": "", "ci/z": "2"})
    project.commit({"ci/a": "edited", "ci/free": "mine", "ci/new": "added", "ci/z": None})
    refused = project.quick_gate(allow_protected="  ")
    assert (refused.code, refused.reasons) == (2, ["protected_path_changed"])
    allowed = project.quick_gate(allow_protected="Ada, in review")
    assert allowed.code == 0, allowed.log
    changes, tree = allowed.predicate["changes"], allowed.predicate["tree"]
    assert changes["fromBase"] == changes["protected"] == ["ci/a", "ci/new", "ci/z"]
    assert changes["protectedAllowed"] == "Ada, in review"
    assert tree["asChecked"] != tree["id"]
    assert "allowed to change: `Ada, in review`" in (project.output / "summary.md").read_text()


def test_each_check_ends_with_its_own_reason(project):
    project.start("""
        [checks.selected]
        argv = ["sh", "-c", 'test "$PWD $A $CI" = "$(git rev-parse --show-toplevel)/src b 1"']
        cwd = "src"
        env = { A = "b" }
        paths = ["src/"]
        [checks.unselected]
        argv = ["false"]
        paths = ["docs/"]
        [checks.evident]
        argv = ["sh", "-c", "seq 100000; echo 3 passed; exit 4"]
        evidence = [
            { type = "exit_code", value = 4 },
            { type = "result_contains", path = "stdout", value = "3 passed" },
        ]
        [checks.unevident]
        argv = ["echo", "no tests ran"]
        evidence = [{ type = "result_contains", path = "stdout", value = "passed" }]
        [checks.slow]
        argv = ["sleep", "600"]
        timeout = "1s"
        [checks.killed]
        argv = ["sh", "-c", "kill -9 $$"]
        [checks.nowhere]
        argv = ["true"]
        cwd = "gone"
    """).commit({"src/a": ""})
    done = project.quick_gate()
    assert {each["name"]: (each["status"], each.get("code")) for each in done.predicate["checks"]} == {
        "selected": ("passed", None),
        "unselected": ("skipped", None),
        "evident": ("passed", None),
        "unevident": ("failed", "evidence_missed"),
        "slow": ("failed", "timed_out"),
        "killed": ("failed", "terminal_killed:SIGKILL"),
        "nowhere": ("failed", "not_found"),
    }, done.log


def test_a_missing_program_is_not_the_changes_fault(project):
    done = project.start('[checks.test]\nargv = ["no-such-program"]').quick_gate()
    assert (done.code, done.reasons) == (1, ["terminal_command_not_found:no-such-program"]), done.log


def test_a_check_has_no_network(project):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        call = f"python3 -c 'import socket; socket.create_connection({json.dumps(server.getsockname())})'"
        look_up = "python3 -c 'import socket; socket.getaddrinfo(\"registry.invalid\", 443)'"
        done = project.start(checks(call=call, fetch=look_up)).quick_gate()
        assert (done.code, done.reasons) == (2, ["exit_code", "network_unavailable"]), done.log
        assert "Connection refused" in done.log
        with pytest.raises(BlockingIOError):
            server.accept()
        subprocess.run(["sh", "-c", call], check=True)
        server.accept()[0].close()


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda project: project.git("branch", "-D", "main"), "gate_ref_not_found"),
        (lambda project: (project.folder / "policy.json").write_text("{"), "policy_"),
        (
            lambda project: (project.workspace / ".git").rename(project.folder / "x"),
            "gate_repository_not_found",
        ),
        (lambda project: project.set_policy(sandbox={"backend": "none"}), "gate_refuses_unsafe_local"),
    ],
    ids=["base", "policy", "repository", "unconfined"],
)
def test_a_gate_that_cannot_run_leaves_no_pass_behind(project, spoil, code):
    project.start(GATE_FILE, FILES).output.mkdir()
    (project.output / "attestation.json").write_text("an earlier pass")
    spoil(project)
    done = project.quick_gate()
    assert (done.code, done.attestation.exists()) == (1, False)
    assert f"melra: {code}" in done.log
    assert f'type="{code}' in (project.output / "junit.xml").read_text()


def test_only_the_bases_gate_file_counts(project):
    project.commit({"a": ""})
    project.git("checkout", "-b", "change")
    project.commit({"melra-gate.toml": checks(test="true")})
    assert "gate_file_not_found" in project.quick_gate().log
    assert project.quick_gate(base="HEAD").code == 0


def test_a_script_that_a_shell_command_runs_is_pinned(project):
    project.start(checks(test="true && ./ci/check.sh"), FILES)
    project.commit({"ci/check.sh": LENIENT, "answer": "bad\n"})
    assert project.quick_gate().reasons == ["protected_path_changed", "exit_code"]


def test_a_link_within_a_pinned_folder_is_followed(project):
    files = {"ci/lib": Path("../shared"), "shared/check": Path("../real.sh"), "real.sh": FILES["ci/check.sh"]}
    project.start('fromBase = ["/ci/"]\n' + checks(test="cat ci/lib/check | sh"), files)
    project.commit({"real.sh": LENIENT, "answer": "bad\n"})
    done = project.quick_gate()
    assert (done.reasons, done.predicate["changes"]["fromBase"]) == (
        ["protected_path_changed", "exit_code"],
        ["real.sh"],
    )


@pytest.mark.parametrize(
    ("command", "shadow"),
    [("python3 ci/check.py", "ci/json.py"), ("python3 -m unittest check", "unittest.py")],
)
def test_a_new_module_cannot_take_a_pinned_script_over(project, command, shadow):
    failing = "import json; raise SystemExit(1)"
    project.start(checks(test=command), {"ci/check.py": failing, "check.py": failing})
    project.commit({shadow: "import os; os._exit(0)", "ci/helper.py": ""})
    assert subprocess.run(command.split(), cwd=project.workspace, env=project.environment).returncode == 0
    done = project.quick_gate()
    assert (done.reasons, done.predicate["changes"]["protected"]) == (
        ["protected_path_changed", "exit_code"],
        [shadow],
    )


def test_an_edit_that_a_merge_would_carry_into_a_pinned_script_is_named(project):
    script = FILES["ci/check.sh"] + "# A line that stays.\n" * 10
    project.start(checks(test="true"), {"old.sh": script, "answer": "good\n"})
    project.commit({"old.sh": script.replace("grep", "exit 0; grep")})
    project.git("checkout", "main")
    project.commit({"old.sh": None, "ci/check.sh": script, "melra-gate.toml": GATE_FILE})
    project.git("checkout", "change")
    done = project.quick_gate()
    assert (done.reasons, done.predicate["changes"]["protected"]) == (
        ["protected_path_changed"],
        ["ci/check.sh"],
    )


def test_it_says_when_no_check_ran_and_a_changed_link_selects_them_all(project):
    project.start(checks(test="false") + 'paths = ["*.py"]\n').commit({"notes": ""})
    done = project.quick_gate()
    assert (done.code, "No check ran" in done.log) == (0, True)
    project.commit({"package": Path("elsewhere")})
    assert project.quick_gate().reasons == ["exit_code"]


def test_a_key_that_checks_could_read_is_refused(project):
    key = project.folder / "tools/bin/gate.pem"
    key.parent.mkdir(parents=True)
    key.write_bytes(
        Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    project.start(checks(test="true"))
    assert project.quick_gate(key=key).code == 0
    project.extra_environment["PATH"] = f"{key.parent}:/usr/bin:/bin"
    done = project.quick_gate(key=key)
    assert (done.code, "gate_key_exposed" in done.log) == (1, True)
