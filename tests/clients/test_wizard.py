"""The wizard, on a real terminal."""

import json
import shutil
import tomllib

import pytest

from tests.support.tmux import on_terminal

GEMINI = '{\n  // Mine\n  "token": "secret"\n}\n'


@pytest.fixture
def desk(desk):
    for program in ("tmux", "sh", "sleep", "bwrap", "ls", "cat", "true"):
        (desk.bin / program).symlink_to(shutil.which(program))
    desk.environment["MELRA_WORKSPACE"] = str(desk.project)
    desk.add_program("codex")
    desk.put("gemini", GEMINI)
    return desk


def answer(terminal, question, *keys):
    terminal.wait_for(question)
    terminal.press(*keys, "Enter")


def test_the_defaults_set_up_every_installed_client(desk):
    with on_terminal(desk, "setup") as terminal:
        answer(terminal, "Set up which?")
        answer(terminal, "Which preset? [coding]")
        answer(terminal, "Turn them off in Codex, Gemini CLI? [y/N]")
        terminal.wait_for("Make these changes? [Y/n]")
        shown = terminal.transcript()
        assert not desk.home.exists()
        assert desk.config("gemini").read_text() == GEMINI
        terminal.press("Enter")
        assert terminal.exit_code() == 0
        assert f"(backup: {desk.config('gemini')}.bak)" in terminal.transcript()
    assert "1. Codex (codex)\n  2. Gemini CLI (gemini)" in shown
    assert "1. coding   asks only for what cannot be undone (recommended)" in shown
    assert f"Codex: create {desk.config('codex')}" in shown
    assert '+ mcpServers.melra.env.MELRA_HARNESS_TOOLS = "1"' in shown
    assert "secret" not in shown
    assert json.loads((desk.home / "policy.json").read_text())["preset"] == "coding"
    assert list(tomllib.loads(desk.config("codex").read_text())) == ["mcp_servers"]
    assert desk.state("gemini").configured


def test_choices_are_followed_and_a_slip_is_asked_again(desk):
    with on_terminal(desk, "init") as terminal:
        answer(terminal, "Set up which?", "7")
        terminal.wait_for("'7' is not a client")
        answer(terminal, "generic.\nSet up which?", "1, zed")
        answer(terminal, "Which preset?", "careful")
        answer(terminal, "Turn them off in Codex?", "y")
        answer(terminal, "Make these changes?", "yes")
        assert terminal.exit_code() == 0
    assert json.loads((desk.home / "policy.json").read_text())["preset"] == "careful"
    assert tomllib.loads(desk.config("codex").read_text())["features"]["shell_tool"] is False
    assert desk.state("zed").configured
    assert desk.config("gemini").read_text() == GEMINI


@pytest.mark.parametrize(("keys", "code"), [(["C-c"], 130), (["C-d"], 130), (["n", "Enter"], 1)])
def test_leaving_at_the_last_question_changes_nothing(desk, keys, code):
    before = desk.everything()
    with on_terminal(desk, "setup", "--preset", "ci", "--disable-builtin-tools") as terminal:
        answer(terminal, "Set up which?")
        terminal.wait_for("Make these changes?")
        terminal.press(*keys)
        assert terminal.exit_code() == code
        assert "Nothing was changed." in terminal.transcript()
    assert desk.everything() == before
    assert not desk.home.exists()


def test_a_broken_file_is_left_out_and_names_stay_text(desk):
    desk.environment["GEMINI_CLI_HOME"] = str(desk.user / "\x1b]2;taken\x07")
    broken = desk.put("gemini", "{\n\n,")
    with on_terminal(desk, "init", "--preset", "ci", "--disable-builtin-tools") as terminal:
        answer(terminal, "Set up which?")
        answer(terminal, "Make these changes?")
        assert terminal.exit_code() == 0
        assert r"\u001b]2;taken\u0007/.gemini/settings.json has a fault at line 3" in terminal.transcript()
        assert terminal.title() != "taken"
    assert broken.read_text() == "{\n\n,"
    assert desk.state("codex").configured


def test_with_a_client_named_it_never_asks(desk):
    with on_terminal(desk, "init", "--client", "gemini") as terminal:
        assert terminal.exit_code() == 0
        assert f"Gemini CLI: change {desk.config('gemini')}" in terminal.transcript()
        assert "Add --write" in terminal.transcript()
    assert desk.config("gemini").read_text() == GEMINI


def test_removing_shows_what_goes_and_asks(desk):
    desk.put(desk.project / ".claude/settings.local.json", '{"permissions": {"deny": ["Web"]}}')
    before = desk.everything()
    desk.install("claude-code", builtin_off=True)
    with on_terminal(desk, "setup", "--remove") as terminal:
        answer(terminal, "Make these changes?")
        assert terminal.exit_code() == 0
        assert '- permissions.deny: "PowerShell"' in terminal.transcript()
    assert desk.everything() == before
