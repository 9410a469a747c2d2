import json

import pytest

from melra.clients.states import ClientState, client_states
from tests.support.site import MELRA

FIX = ["melra", "setup", "--client", "gemini", "--write"]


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
        ({"command": MELRA, "args": ["serve"], "disabled": True}, "is disabled"),
        ({"command": MELRA, "args": ["serve"], "enabled": False}, "is disabled"),
        (None, "is not a table of keys"),
    ],
)
def test_a_broken_entry_is_named_and_the_fix_mends_it(desk, entry, fault):
    path = desk.put("gemini", json.dumps({"mcpServers": {"melra": entry}}))
    problem = f"The melra entry in {path} {fault}."
    assert desk.state("gemini") == ClientState("gemini", path, True, True, problem, FIX)
    desk.install("gemini")
    assert desk.state("gemini") == ClientState("gemini", path, True, True, None, None)


@pytest.mark.parametrize("command", ["melra", "${HOME}/bin/melra"])
def test_an_entry_written_by_hand_may_be_sound(desk, command):
    desk.add_program("melra")
    desk.put("gemini", json.dumps({"mcpServers": {"melra": {"command": command, "args": ["serve"]}}}))
    assert desk.state("gemini").problem is None


def test_a_workspace_that_has_gone_is_mended_only_if_setup_named_it(desk):
    desk.install("cursor")
    old, desk.project = desk.project, desk.project.rename(desk.folder / "moved")
    state = desk.state("cursor")
    assert state.problem.endswith(f"sets MELRA_WORKSPACE to {old}, which is not there.")
    assert state.fix == ["melra", "setup", "--client", "cursor", "--write"]
    desk.install("cursor")
    assert desk.state("cursor").problem is None
    desk.edit("cursor", str(desk.project), "/their/choice")
    assert desk.state("cursor").fix is None
