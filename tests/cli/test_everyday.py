"""`status`, `tasks`, `watch` and `inspect`, in a pipe and on a terminal; help and completion."""

import json
import re
import shlex
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest

from melra.cli.examples import EXAMPLES
from tests.support.commands import error_code, printed
from tests.support.site import MELRA, Site, command, file, request
from tests.support.tmux import COLUMNS, on_terminal

HOSTILE = "a\x1b]0;owned\x07\nb\u202e" + "名" * 70


@pytest.fixture(scope="module")
def day(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("day"))
    read = printed(site.cli("run", stdin=request(command("ls", "-l"))))["task"]
    blocked = printed(site.cli("run", stdin=request(command("make"))), 4)["task"]
    waiting = printed(site.cli("run", stdin=request(file("write", HOSTILE, content="x"))), 3)["task"]
    return SimpleNamespace(site=site, read=read, blocked=blocked, waiting=waiting)


def shown(site, *arguments):
    with on_terminal(site, *arguments) as terminal:
        assert terminal.exit_code() == 0
        assert terminal.title() != "owned"
        return terminal.transcript(), terminal.tmux("capture-pane", "-p", "-e")


def test_status_has_the_contracts_shape(day):
    found = printed(day.site.cli("status"))
    assert found["tasks"] == {"awaiting_approval": 1, "policy_blocked": 1, "verified_success": 1}
    assert (found["awaitingApproval"], found["lastActivity"]) == (1, day.waiting["updatedAt"])
    assert (found["workspace"], found["dataDirectory"]) == (str(day.site.workspace), str(day.site.home))
    assert (found["product"], found["mode"], found["unhinged"]) == ("MELRA", "developer", False)
    assert found["database"]["exists"] and found["database"]["bytes"] > 0


def test_with_no_home_there_are_no_tasks_and_none_is_made(site):
    assert printed(site.cli("status"))["database"]["exists"] is False
    assert printed(site.cli("tasks")) == {"tasks": []}
    assert not site.home.exists()


def test_tasks_come_newest_first_and_can_be_narrowed(day):
    def ids(*flags):
        return [task["id"] for task in printed(day.site.cli("tasks", *flags))["tasks"]]

    assert (
        ids()
        == ids("--workspace", day.site.workspace)
        == [day.waiting["id"], day.blocked["id"], day.read["id"]]
    )
    assert ids("--limit", 1) == [day.waiting["id"]]
    assert ids("--status", "policy_blocked") == [day.blocked["id"]]
    assert ids("--workspace", day.site.folder) == []


@pytest.mark.parametrize("flags", [("--limit", 0), ("--limit", 501), ("--limit", "x"), ("--status", "faild")])
def test_a_wrong_filter_is_refused(site, flags):
    done = site.cli("tasks", *flags)
    assert error_code(done) == "usage"
    assert ("The nearest is failed." in done.stderr) == ("faild" in flags)


def test_no_command_gives_the_phrase_away(day):
    secret = day.waiting["approval"]["phrase"].split()[1]
    for arguments in (["status"], ["tasks"], ["inspect", day.waiting["id"][:6]]):
        assert secret not in day.site.cli(*arguments).stdout + shown(day.site, *arguments)[0]


def test_a_table_keeps_each_task_on_its_own_line(day):
    text, _ = shown(day.site, "tasks")
    titles, *rows = text.split("\n")[:4]
    assert titles.split() == ["TASK", "WHEN", "STATUS", "EFFECT", "ON"]
    assert [row[:8] for row in rows] == [task["id"][:8] for task in (day.waiting, day.blocked, day.read)]
    assert rows[0].endswith("...") and "\\u001b" in rows[0] and rows[2].endswith("ls -l")
    assert all(len(row) + row.count("名") <= COLUMNS for row in rows)


def test_a_person_is_told_what_happened_and_what_to_do(day):
    assert re.search(r"Evidence +holds", shown(day.site, "inspect", day.read["id"][:6])[0])
    assert "`allowedCommands`" in shown(day.site, "inspect", day.blocked["id"][:6])[0]
    assert f"melra approve {day.waiting['id'][:8]}" in shown(day.site, "inspect", day.waiting["id"][:6])[0]
    assert "1 awaiting_approval" in shown(day.site, "status")[0]


def test_colour_and_tables_can_be_turned_off(day, monkeypatch):
    assert "\x1b[32mverified_success" in shown(day.site, "tasks")[1]
    assert shown(day.site, "tasks", "--limit", 1, "--status", "failed", "--json")[0].startswith(
        '{\n  "tasks": []'
    )
    monkeypatch.setitem(day.site.extra_environment, "NO_COLOR", "1")
    assert "\x1b[" not in shown(day.site, "tasks")[1]


@pytest.mark.parametrize("name", ["status", "tasks"])
def test_the_quick_commands_load_no_event_loop_and_no_keys(day, name):
    argv = [sys.executable, "-X", "importtime", MELRA, name]
    loaded = subprocess.run(argv, env=day.site.environment, capture_output=True, text=True, check=True).stderr
    assert "sqlite3" in loaded
    assert not re.search(r"\| +(trio|cryptography|mcp|rich)$", loaded, re.MULTILINE)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_watch_follows_tasks_from_an_empty_home_until_a_signal(site, number, code):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    restore = ["env", "--default-signal=INT"]
    with subprocess.Popen([*restore, MELRA, "watch"], env=site.environment, **pipes) as watching:
        try:
            assert "Waiting" in watching.stderr.readline()
            task = printed(site.cli("run", stdin=request(file("write", "a", content="x"))), 3)["task"]
            first = json.loads(watching.stdout.readline())
            site.cli("approve", task["id"], "--deny")
            second = json.loads(watching.stdout.readline())
        finally:
            watching.send_signal(number)
        assert (watching.wait(), watching.stdout.read()) == (code, "")
    facts = {"type": "task", "id": task["id"], "operation": "file.write", "target": "a", "effect": "mutate"}
    assert first.items() >= (facts | {"status": "awaiting_approval", "risk": "medium"}).items()
    assert second.items() >= (facts | {"status": "cancelled", "previous": "awaiting_approval"}).items()


def test_bash_completes_commands_flags_and_choices(site):
    (site.folder / "script").write_text(site.cli("completion", "bash").stdout)

    def completions(line):
        words = shlex.split(line)
        setup = (
            f"COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}; COMP_LINE='{line}'; COMP_POINT={len(line)}"
        )
        script = f'. ./script; {setup}; _melra 2>/dev/null; echo "${{COMPREPLY[*]}}"'
        return subprocess.run(
            ["bash", "-c", script], cwd=site.folder, capture_output=True, text=True
        ).stdout.split()

    assert sorted(completions("melra do")) == ["doctor"]
    assert completions("melra undo --si") == ["--since"]
    assert completions("melra policy init cod") == ["coding"]
    assert all("doctor" in site.cli("completion", shell).stdout for shell in ("zsh", "fish"))


def test_every_example_in_the_help_is_a_command_that_parses(site):
    from melra.cli.main import load_commands
    from melra.cli.parser import app

    load_commands()
    assert "melra undo --since 8h" in site.cli("undo", "--help").stdout
    for line in (line for lines in EXAMPLES.values() for line in lines):
        words = [
            word for word in shlex.split(line.partition("melra ")[2].partition(">")[0]) if word != "--json"
        ]
        _, bound, _ = app.parse_args(words, exit_on_error=False)
        assert bound is not None, line
