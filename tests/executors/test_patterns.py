"""Git is the judge of what a pattern in its syntax means."""

import random

import pytest

from melra_executors.patterns import Patterns, literal
from tests.support.trees import git

NAMES = ["a", "b", "ab", "a.b", "A", "1", "-", "]", "[", "!", "#", "*", "a b", "a ", "\\", "^"]
FOLDERS = ["d", "da", "d/d", "d/da", "da/d", "d/d/d", "d/da/d"]
FILES = [f"{folder}{name}" for folder in ["", *(f"{each}/" for each in FOLDERS)] for name in NAMES]
PIECES = [
    *(
        "a",
        "b",
        "d",
        "d",
        "da",
        ".",
        "/",
        "/",
        "/",
        "*",
        "*",
        "**",
        "**/",
        "/**",
        "?",
        " ",
        "!",
        "#",
        "\\",
        "-",
    ),
    *(
        "[",
        "]",
        "^",
        "[ab]",
        "[!a]",
        "[^a]",
        "[a-d]",
        "[d-a]",
        "[]a]",
        "[a-]",
        "[[:alpha:]]",
        "[[:no:]]",
        "[:",
    ),
]
CHOSEN = [
    *(
        "a",
        "/a",
        "d/",
        "a/",
        "d/a",
        "**/d/a",
        "d/**",
        "d/**/a",
        "d/**/",
        "/**",
        "**",
        "d/*",
        "*/a",
        "d/**/d/**/a",
    ),
    *(
        "a ",
        "a\\ ",
        "\\#",
        "#",
        "\\!",
        "\\*",
        "a\\",
        "[",
        "[]]",
        "[!]]",
        "[\\]]",
        "[a\\-d]",
        "[[:upper:][:digit:]]",
    ),
    *("d[/a]", "d\\/a", "d[!a]a", "//a", "//**", "d//a", "[a-b-d]", "[--a]", "[[:a]", "[[:alpha:]-]", "a\r"),
    *("*\n!a", "d\n!d/a", "d/*\n!d/d", "!a\na", "*\n!*/\n!a", "d/**\n!d/**/"),
]


@pytest.fixture
def disagreements(tmp_path):
    git(tmp_path, "init", "-q")

    def compare(texts):
        """One run of Git judges many ignore files, each in a folder of its own."""
        asked = []
        for number, text in enumerate(texts):
            for folder in FOLDERS:
                (tmp_path / str(number) / folder).mkdir(parents=True)
            (tmp_path / str(number) / ".gitignore").write_bytes(f"{text}\n".encode())
            asked += [f"{number}/{path}" for path in FOLDERS + FILES]
        answer = git(tmp_path, "check-ignore", "--no-index", "--stdin", "-z", stdin="\0".join(asked).encode())
        ignored = set(answer.stdout.decode().split("\0"))
        found = {}
        for number, text in enumerate(texts):
            patterns = Patterns(text.split("\n"))
            for path in FOLDERS + FILES:
                if patterns.covers(path, folder=path in FOLDERS) != (f"{number}/{path}" in ignored):
                    found.setdefault(text, path)
        return found

    return compare


def test_chosen_patterns_match_what_git_matches(disagreements):
    assert disagreements(CHOSEN) == {}


def test_random_patterns_match_what_git_matches(disagreements):
    chance = random.Random(1)

    def line():
        while True:
            text = "".join(chance.choices(PIECES, k=chance.randint(1, 5)))
            # Versions of Git differ on `a**/b`.
            if all("**" not in part or not part.strip("*") for part in text.split("/")):
                return chance.choice(["", "", "!"]) + text

    assert disagreements(["\n".join(line() for _ in range(chance.randint(1, 3))) for _ in range(600)]) == {}


def test_a_literal_pattern_matches_its_own_path_alone():
    for path in FILES:
        patterns = Patterns([literal(path)])
        assert [each for each in FILES if patterns.covers(each, folder=False)] == [path]


def test_case_is_folded_only_when_asked():
    assert Patterns([".envrc"], ignore_case=True).covers("d/.ENVRC", folder=False)
    assert not Patterns([".envrc"]).covers("d/.ENVRC", folder=False)


def test_many_stars_do_not_make_matching_run_for_ever():
    assert not Patterns(["*a" * 40 + "*b"]).covers("a" * 250, folder=False)
    assert not Patterns(["**/a/" * 40 + "b"]).covers("a/" * 200 + "c", folder=False)
