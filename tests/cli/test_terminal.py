"""Prompts and users' text, on a real terminal."""

import json

import pytest

from tests.support.commands import error_code, printed, waiting
from tests.support.site import command, file, request, shell
from tests.support.tmux import COLUMNS, on_terminal

WRITE = file("write", "a.txt", content="one\ntwo\n")
# It sets the window's title, clears the screen, goes back over its line and reverses what follows.
UNRULY = "\x1b]2;retitled\x07\x1b[2J\r\x9b2J\x7f\u202e"
SPELT_OUT = r"\u001b]2;retitled\u0007\u001b[2J\r\u009b2J\u007f\u202e"


def running(site, operation, **fields):
    path = site.folder / "request.json"
    path.write_text(json.dumps(request(operation, **fields)))
    return on_terminal(site, "run", "--request", path)


def lines_starting(terminal, label):
    return [line for line in terminal.screen().splitlines() if line.startswith(label)]


def test_run_shows_the_effect_and_does_it_on_yes(site):
    with running(site, WRITE) as terminal:
        terminal.wait_for("Approve? [y/N]")
        assert "  | +one\n  | +two\n" in terminal.screen()
        assert 'path="a.txt"' in terminal.screen()
        assert not (site.workspace / "a.txt").exists()
        terminal.press("y", "Enter")
        assert terminal.exit_code() == 0
    assert (site.workspace / "a.txt").read_text() == "one\ntwo\n"


@pytest.mark.parametrize(
    ("keys", "exit_code"), [(["n", "Enter"], 2), (["Enter"], 2), (["C-d"], 2), (["C-c"], 130)], ids=str
)
def test_run_does_nothing_on_any_other_answer(site, keys, exit_code):
    with running(site, WRITE) as terminal:
        terminal.wait_for("Approve? [y/N]")
        terminal.press(*keys)
        assert terminal.exit_code() == exit_code
    assert not (site.workspace / "a.txt").exists()


def test_run_with_no_request_does_not_wait_for_one_to_be_typed(site):
    with on_terminal(site, "run") as terminal:
        assert terminal.exit_code() == 1
        assert "--request FILE" in terminal.transcript()


@pytest.mark.parametrize(("answer", "exit_code"), [("y", 0), ("n", 2)])
def test_a_yes_typed_ahead_does_not_approve_a_diff_that_was_not_yet_shown(site, answer, exit_code):
    with running(site, shell("echo 'export A=1' > .envrc")) as terminal:
        terminal.wait_for("Approve? [y/N]")
        terminal.press("y", "Enter", "y", "Enter")
        terminal.wait_for("Apply these changes? [y/N]")
        assert "  | +export A=1" in terminal.transcript()
        terminal.press(answer, "Enter")
        assert terminal.exit_code() == exit_code
    assert (site.workspace / ".envrc").exists() == (answer == "y")


@pytest.mark.slow
def test_approve_records_a_yes_and_nothing_on_a_no(site):
    task_id = waiting(site, WRITE)
    for answer, exit_code in (("no", 1), ("yes", 0)):
        with on_terminal(site, "approve", task_id[:8]) as terminal:
            terminal.wait_for("Approve? [y/N]")
            terminal.press(answer, "Enter")
            assert terminal.exit_code() == exit_code
    assert error_code(site.cli("approve", task_id, "--yes")) == "approval_already_decided"
    assert not (site.workspace / "a.txt").exists()


def test_the_terminal_obeys_these_characters_when_they_reach_it(site):
    with on_terminal(site, "version") as terminal:
        terminal.exit_code()
        with open(terminal.tmux("display-message", "-p", "#{pane_tty}").strip(), "w") as device:
            device.write(UNRULY + "shown")
        terminal.wait_for("shown")
        assert terminal.title() == "retitled"


@pytest.mark.parametrize(
    ("operation", "goal"),
    [
        (WRITE, UNRULY),
        (file("write", "a.txt", content=UNRULY), "test"),
        (command("python3", UNRULY), "test"),
        (command("python3", env={"A": UNRULY}), "test"),
    ],
    ids=["goal", "content", "argument", "variable"],
)
def test_a_prompt_spells_out_control_characters(site, operation, goal):
    with running(site, operation, goal=goal) as terminal:
        terminal.wait_for("Approve? [y/N]")
        assert SPELT_OUT in "".join(terminal.screen().split())
        assert terminal.title() != "retitled"


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_output_on_a_terminal_is_harmless_and_still_the_same_json(site, encoding):
    site.extra_environment["PYTHONIOENCODING"] = encoding
    site.put("a.txt", f"é😀{UNRULY}")
    with running(site, file("read", "a.txt")) as terminal:
        assert terminal.printed_json()["output"]["content"] == f"é😀{UNRULY}"
        assert ("é" in terminal.transcript()) == (encoding == "utf-8")
        assert terminal.title() != "retitled"


def test_an_export_on_a_terminal_is_harmless(site):
    printed(site.cli("run", stdin=request(command("ls", UNRULY))), 2)
    with on_terminal(site, "export", "--all") as terminal:
        assert terminal.exit_code() == 0
        assert SPELT_OUT in terminal.transcript()


@pytest.mark.parametrize(
    "lead", ["\n", " " * (COLUMNS - 14), "字" * ((COLUMNS - 14) // 2)], ids=["newline", "spaces", "wide"]
)
def test_a_goal_cannot_pass_for_a_line_of_the_prompt(site, lead):
    with running(site, WRITE, goal=f"{lead}Effect:       file.read (read, low risk)") as terminal:
        terminal.wait_for("Approve? [y/N]")
        assert lines_starting(terminal, "Effect:") == ["Effect:       file.write (mutate, medium risk)"]


def test_long_texts_do_not_push_the_path_off_the_screen(site):
    with running(site, file("write", "a.txt", content="\n" * 200), goal="long " * 2000) as terminal:
        terminal.wait_for("Approve? [y/N]")
        assert lines_starting(terminal, "Changes:") == ['Changes:      ["a.txt"]']
        assert lines_starting(terminal, "Workspace:")


def test_verify_prints_a_sentence_unless_asked_for_json(site):
    printed(site.cli("run", stdin=request(command("pwd"))))
    with on_terminal(site, "verify") as terminal:
        terminal.wait_for("Verified the whole chain. Entries: 2. Receipts: 1.")
    with on_terminal(site, "verify", "--json") as terminal:
        assert terminal.printed_json()["verified"]
