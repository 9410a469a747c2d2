"""Git is the judge of what a configuration file sets."""

import random

import pytest

from melra_executors.gitconfig import is_harmless_change, settings
from tests.support.trees import git

CHOSEN = [
    '[core]\n\thooksPath = a b  # note\n[Remote "Or\\"ig\\\\in"]\nURL=x;y\n',
    "[core] hooksPath = same line\n[a.B]\nflag\nempty =\n",
    '[a]\nk = " kept # ; " \nk = one\\\n  two\nk = \\t\\n\\b\\"\\\\\n',
    "\ufeff[a]\r\nk = v\r\nk = one\\\r\ntwo\r\n",
    "[user]\nname = x\\\n[core]\nfsmonitor = y\n",
    "[user]\nname = x # \\\n[core]\nfsmonitor = y\n",
    "[user]\nname = x\r[core]\rfsmonitor = y\n",
    '[a]\nk = "" v ""\nk = \\\n v \\\n\nk = last\\',
    '[a\r"b"]\nk = \rv\r',
    '[ "b"]\nk\nj',
    "k = before any section\n",
    *('[a]\nk = "open\n', "[a]\nk = \\q\n", "[a]\nk # note\n", "[a\n", "[]\n", '[a "b" ]\n', "[a]\n1 = x\n"),
]
PIECES = [
    *("[a]", '[b "C d"]', "[a.B]", "\n", "\n", "\nk = ", "\nk = ", "\nK-2=", "k", "v", "é", " ", " ", "\t"),
    *('"', '""', '" q "', "\\", "\\\n", "\\n", '\\"', "\\\\", "#", ";", "=", "\r\n", "\r", "[", "]"),
]


def by_git(folder, data):
    listed = git(folder, "config", "--file", "-", "--list", "-z", stdin=data, check=False)
    if listed.returncode:
        return None
    rows = (row.partition("\n") for row in listed.stdout.decode().split("\0")[:-1])
    return [(key, value if has_value else "true") for key, has_value, value in rows]


def evened(found):
    """Git before 2.45 turns blanks inside a value into spaces."""
    return found and [(key, value.replace("\t", " ").replace("\r", " ")) for key, value in found]


@pytest.mark.parametrize("text", CHOSEN)
def test_chosen_files_read_as_git_reads_them(tmp_path, text):
    assert evened(settings(text.encode())) == evened(by_git(tmp_path, text.encode()))


@pytest.mark.slow
def test_random_files_read_as_git_reads_them(tmp_path):
    chance, valid = random.Random(1), 0
    for _ in range(800):
        data = ("[s]\nk = " + "".join(chance.choices(PIECES, k=chance.randint(1, 8)))).encode()
        expected = by_git(tmp_path, data)
        assert evened(settings(data)) == evened(expected), data
        valid += expected is not None
    assert 200 < valid < 800


BASE = "[core]\nbare = false\n[alias]\nx = !one\nx = !two\n"


@pytest.mark.parametrize(
    "added",
    ['[branch "a/b"]\nremote = origin\nmerge = refs/heads/a/b\n', "[user]\nname = Ana Lee\n", "# a note\n"],
)
def test_harmless_keys_may_come_and_go(added):
    assert is_harmless_change(BASE.encode(), (BASE + added).encode())
    assert is_harmless_change((added + BASE).encode(), BASE.encode())


@pytest.mark.parametrize(
    "after",
    [
        BASE + "[core]\nfsmonitor = ./x\n",
        BASE + "[include]\npath = x\n",
        BASE + '[branch "a"]\nremote = ext::sh\n',
        BASE + '[branch "a"]\nremote = ../elsewhere\n',
        BASE + "[user]\nname = x # \\\n[core]\npager = y\n",
        BASE + "[user]\nname = x\0\n",
        BASE + "[user]\nname = \\q\n",
        BASE.replace("false", "true"),
        BASE.replace("x = !two\n", ""),
        BASE.replace("!one\nx = !two", "!two\nx = !one"),
    ],
)
def test_any_other_change_is_not_harmless(after):
    assert not is_harmless_change(BASE.encode(), after.encode())
