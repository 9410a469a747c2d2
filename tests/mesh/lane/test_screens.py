"""The rules against real screens. A capture is a title and the last lines, and is named for its reading."""

from pathlib import Path

import pytest

from melra.mesh.panes import KINDS
from melra.mesh.screens import has_rules, read_screen

CAPTURES = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("screens").iterdir())}


def named(reading):
    return [name for name in CAPTURES if name.split("-")[1] == reading]


def capture(name):
    title, _, screen = CAPTURES[name].partition("\n")
    return name.split("-")[0], title, screen


@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_screen_is_read_with_or_without_its_title_and_padding(name):
    kind, title, screen = capture(name)
    padded = "".join(f"{line:<200}\r\n\r\n" for line in screen.splitlines())
    readings = {read_screen(kind, each, text) for each in (title, "") for text in (screen, padded)}
    assert readings == {name.split("-")[1]}


@pytest.mark.parametrize("name", [*named("blocked"), *named("working"), *named("interrupted")])
def test_a_screen_that_is_quoted_does_not_count(name):
    kind, _, quoted = capture(name)
    _, title, screen = capture(f"{kind}-ready-quoting")
    last_said = "enter to confirm · esc to cancel\n"
    assert screen.count(last_said) == 1
    indented = "".join(f"     {line}\n" for line in quoted.splitlines())
    assert read_screen(kind, title, screen.replace(last_said, last_said + indented)) == "ready"


@pytest.mark.parametrize("name", named("blocked"))
def test_a_dialog_counts_under_an_old_input_box(name):
    kind, _, dialog = capture(name)
    assert read_screen(kind, "", capture(f"{kind}-ready-quoting")[2] + dialog) == "blocked"


@pytest.mark.parametrize("kind", ["claude", "codex", "gemini", "opencode", "pi"])
@pytest.mark.parametrize("screen", ["", "$ ", "❯ \n", "user@host:~$ claude\n", ("─" * 900 + "\n❯ x\n") * 900])
def test_nothing_but_an_input_box_is_ready(kind, screen):
    assert read_screen(kind, "✳ Claude Code", screen) == "unknown"


def test_other_kinds_get_general_rules_and_are_never_ready():
    assert [kind for kind in KINDS if has_rules(kind)] == ["claude", "codex", "gemini", "opencode"]
    assert {read_screen("pi", *capture(name)[1:]) for name in named("ready")} == {"unknown"}
    assert {read_screen("pi", *capture(name)[1:]) for name in named("blocked")} == {"blocked"}
    assert read_screen("pi", "", "Overwrite it? [y/N] ") == "blocked"
    assert read_screen("pi", "", "Thinking (esc to interrupt)") == "working"
