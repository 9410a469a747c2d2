import json
import os
from pathlib import Path

import pytest

from melra.clients.states import ClientState, client_states
from melra.doctor.permissions import check_permissions
from tests.support.site import MELRA

FIX = ["melra", "setup", "--client", "gemini", "--write", "--preset", "careful"]


def with_entry(desk, command=MELRA, args=("serve",), **variables):
    entry = {"command": command, "args": args, "env": variables}
    desk.put("gemini", json.dumps({"mcpServers": {"melra": entry}}))
    return desk.state("gemini")


def test_clients_are_found_by_program_folder_or_file_and_nothing_is_written(desk):
    desk.add_program("codex")
    (desk.user / ".claude").mkdir()
    desk.put("zed", "")
    (desk.project / ".vscode").mkdir()
    before = desk.everything()
    states = client_states(desk.environment, desk.project)
    assert len(states) == 25
    assert [each.name for each in states if each.installed] == ["claude-code", "codex", "zed"]
    assert states[2] == ClientState("codex", desk.user / ".codex/config.toml", True, False, None, None)
    assert desk.everything() == before
    assert not desk.home.exists()


def test_a_file_that_cannot_be_parsed_is_a_problem_with_a_line(desk):
    path = desk.put("gemini", '{\n"a" 1}')
    problem = f"{path} has a fault at line 2: expected a colon, but found '1'."
    assert desk.state("gemini") == ClientState("gemini", path, True, False, problem, None)


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        ({"command": "/gone/melra", "args": ["serve"]}, "runs /gone/melra, which is missing"),
        ({"command": "/etc/passwd", "args": ["serve"]}, "runs /etc/passwd, which is not executable"),
        ({"command": "melra", "args": ["serve"]}, "runs melra, which is not on PATH"),
        ({"command": MELRA}, "does not run `melra serve`"),
        ({"command": 1}, "has no command"),
        (None, "is not a table of keys"),
    ],
)
def test_a_broken_entry_is_named_and_the_fix_mends_it(desk, entry, fault):
    path = desk.put("gemini", json.dumps({"mcpServers": {"melra": entry}}))
    problem = f"The melra entry in {path} {fault}."
    assert desk.state("gemini") == ClientState("gemini", path, True, True, problem, FIX, True, True)
    desk.install("gemini")
    assert desk.state("gemini") == ClientState("gemini", path, True, True, None, None)


@pytest.mark.parametrize(
    "args", [["connect", "--socket", "/run/melra.sock"], ["--mode", "enforced", "serve"]], ids=str
)
def test_mending_the_program_keeps_what_it_was_told_to_do(desk, args):
    assert with_entry(desk, "/gone/melra", args).automatic
    desk.install("gemini")
    entry = json.loads(desk.config("gemini").read_text())["mcpServers"]["melra"]
    assert (entry["command"], entry["args"]) == (MELRA, args)
    assert desk.state("gemini").problem is None


@pytest.mark.parametrize(
    ("command", "args"),
    [("/gone/sudo", ["-u", "melra", "melra", "serve"]), (MELRA, ["--mode", "enforced"])],
    ids=["launcher", "no-command"],
)
def test_a_repair_that_would_drop_arguments_is_not_made_unasked(desk, command, args):
    state = with_entry(desk, command, args)
    assert (state.fails, state.fix, state.automatic) == (True, FIX, False)
    assert with_entry(desk, command, []).automatic


@pytest.mark.parametrize("switch", [{"disabled": True}, {"enabled": False}], ids=str)
def test_a_disabled_entry_is_only_a_warning_and_is_not_switched_on_unasked(desk, switch):
    path = desk.put("gemini", json.dumps({"mcpServers": {"melra": {"command": "/gone/melra", **switch}}}))
    problem = f"The melra entry in {path} is disabled."
    assert desk.state("gemini") == ClientState("gemini", path, True, True, problem, FIX, False, False)
    desk.install("gemini")
    assert desk.state("gemini").problem is None


def test_an_entry_written_by_hand_may_be_sound_whatever_this_shell_has(desk):
    (desk.bin / "melra").symlink_to(MELRA)
    desk.environment |= {"MELRA_UNHINGED": "1", "MELRA_POLICY": "/gone"}
    assert with_entry(desk, "melra", ["--mode=developer", "serve", "--json"]).problem is None
    assert with_entry(desk, "melra", ["serve", "--log-format", "json"]).problem is None
    assert with_entry(desk, "melra", ["connect", "--socket=/run/melra.sock"]).problem is None


@pytest.mark.parametrize(
    ("entry", "fails", "words"),
    [
        ({"args": ["serve", "--unsafe-local"]}, False, "no policy, no approvals and no sandbox"),
        ({"MELRA_UNHINGED": 1}, False, "no policy, no approvals and no sandbox"),
        ({"MELRA_POLICY": "~/unconfined.json"}, False, "turns the sandbox off"),
        ({"MELRA_POLICY": "~/broken.json"}, True, "policy_malformed"),
        ({"MELRA_POLICY": "${POLICY}"}, False, "was not checked"),
        ({"MELRA_POLICY": "/gone.json", "command": "/gone/melra"}, True, "/gone.json, which is not there"),
        ({"MELRA_HARNESS_TOOLS": "maybe"}, True, "setting_invalid"),
        ({"MELRA_WORKSPACE": "~/"}, False, "your whole home folder"),
        ({"args": ["serve", "--mode", "lax"]}, True, "deployment_mode_unknown"),
        ({"args": ["serve", "--mode"]}, True, "refuses (--mode)."),
        ({"args": ["serve", "--token=secret"]}, True, "refuses (--token)."),
        ({"args": ["serve", "--http"]}, True, "does not speak on stdio"),
        ({"args": ["connect"]}, False, "neither `--socket` nor MELRA_SOCKET"),
        ({"command": "/bin/true"}, True, "is not MELRA"),
        ({"command": "/usr/bin/env", "args": ["melra", "serve"]}, False, "may start MELRA"),
        ({"command": "${HOME}/bin/melra"}, False, "was not checked"),
    ],
    ids=str,
)
def test_an_entry_is_judged_by_its_own_arguments_and_variables(desk, entry, fails, words):
    desk.put(desk.user / "broken.json", "{")
    desk.put(desk.user / "unconfined.json", '{"sandbox": {"backend": "none"}}')
    state = with_entry(desk, **entry)
    assert words in state.problem
    assert (state.fails, state.automatic) == (fails, False)


def test_a_workspace_that_has_gone_is_replaced_only_by_choice(desk):
    desk.install("cursor")
    old, desk.project = desk.project, desk.project.rename(desk.folder / "moved")
    state = desk.state("cursor")
    assert state.problem.endswith(f"sets MELRA_WORKSPACE to {old}, which is not there.")
    assert (state.fix[:4], state.automatic) == (["melra", "setup", "--client", "cursor"], False)
    desk.install("cursor")
    assert desk.state("cursor").problem is None


@pytest.mark.parametrize("name", ["MELRA_HOME", "MELRA_POLICY", "MELRA_WORKSPACE"])
@pytest.mark.parametrize("path", ["/\ud800", "/a\0b", "/" + "a" * 300], ids=["surrogate", "nul", "long"])
def test_a_path_that_no_file_can_have_does_not_stop_the_examination(desk, name, path):
    state = with_entry(desk, **{name: path})
    assert state.configured
    assert check_permissions([state.launch.home], filter(None, [state.launch.place("MELRA_POLICY")])) == []
    # A home is made on first use, so one that is missing is no fault of the entry's.
    assert name in (state.problem or "") or state.launch.home == Path(path)


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.write_text("/a\0b")], ids=["pipe", "nul"])
def test_a_pointer_that_names_no_folder_is_passed_over(desk, make):
    make(desk.user / ".lmstudio-home-pointer")
    assert desk.state("lmstudio").config_path == desk.user / ".lmstudio/mcp.json"
