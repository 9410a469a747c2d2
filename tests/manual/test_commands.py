"""Every command line in the manual is one that the real parser takes."""

import re
import shlex
import sys

import pytest
from cyclopts import CycloptsError, MissingArgumentError

from melra.cli import agent_control, parser
from melra.cli.main import load_commands
from melra.contract.errors import MelraError
from tests.manual.pages import PAGES, blocks, column, read, section, spans

PROGRAMS = ("melra", "herdr-agent-control")
# Those that must be numbers, or one of a few words. Any other placeholder is fine as it is.
PLACEHOLDERS = {"N": "1", "SECONDS": "1", "S": "failed", "PRESET": "ci", "COMMAND": "status"}


def calls(line):
    """Each use of our programs in a line of shell, without comments and redirections."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands = [[]]
    for word in lexer:
        if word.strip("();<>|&") or not word:
            commands[-1].append(word)
        else:
            commands.append([])
    for words in commands:
        # It may be another program's argument, as in `claude mcp add mesh -- melra mesh serve`.
        yield from (words[at:] for at, word in enumerate(words) if word in PROGRAMS)


def parse(words, *, is_whole):
    """In a sentence, a command may be named without the arguments that it needs."""
    program, *words = (PLACEHOLDERS.get(word, word) for word in words)
    if program == "herdr-agent-control":
        return words and agent_control._call_for(words)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", [program, *words])
        ours, theirs = parser.split_arguments()
    quietly = {"exit_on_error": False, "print_error": False}
    try:
        _, outer, _ = load_commands().parse_args(ours, **quietly)
        return parser.app.parse_args([*outer.args, *theirs], **quietly)
    except MissingArgumentError:
        if is_whole:
            raise
    return None


def faults(lines, *, is_whole):
    found = []
    for words in (words for line in lines for words in calls(line)):
        try:
            parse(words, is_whole=is_whole)
        except (CycloptsError, MelraError) as error:
            found.append(f"{shlex.join(words)}: {error}")
    return found


def without_brackets(synopsis):
    return re.sub(r"[][…]", "", synopsis)


def faults_in(text):
    lines = [line for block in blocks(text, "sh") for line in block.replace("\\\n", "").splitlines()]
    mentions = [span for span in spans(text) if span.startswith(PROGRAMS) and not span.startswith("melra:")]
    return [
        *faults([line for line in lines if any(name in line for name in PROGRAMS)], is_whole=True),
        *faults(map(without_brackets, mentions), is_whole=False),
    ]


@pytest.mark.parametrize("page", PAGES)
def test_every_command_line_parses(page):
    assert faults_in(read(page)) == []


@pytest.mark.parametrize(
    "text",
    [
        "`melra task`",
        "`melra gate chek`",
        "`melra gate check --bass main`",
        "`melra worker [--run N]`",
        "```sh\nmelra gate run    # it needs a base\n```",
        "```sh\nA=1 melra tasks --limit many > out\n```",
        "```sh\ntrue && claude mcp add mesh -- melra mesh \\\n  server\n```",
        "```sh\nherdr-agent-control ask ann\n```",
    ],
)
def test_a_wrong_one_does_not(text):
    assert len(faults_in(text)) == 1


def synopses():
    """Of the two tables of commands. After a comma, a command's later verbs stand without its name."""
    page = read("docs/cli.md")
    tables = {"": page.partition("\n## ")[0], "workflow": section(page, "Workflows").partition("| Exit")[0]}
    for start, table in tables.items():
        for cell in column(table, 0):
            first, *rest = (without_brackets(f"{start} {span}").split() for span in spans(cell))
            yield first
            yield from ([first[0], *words] if words[0] in parser.app[first[0]] else words for words in rest)


def test_the_tables_of_commands_have_every_command_and_only_real_flags():
    load_commands()
    listed = list(synopses())
    assert faults((shlex.join(["melra", *words]) for words in listed), is_whole=False) == []
    names = [name for name in parser.app if name.isalpha() and name != "help"]
    every = {
        (name, *verb)
        for name in names
        for verb in [[verb] for verb in parser.app[name] if verb.isalpha()] or [[]]
    }
    assert ("gate", "sign") in every
    assert every - {tuple(words[:length]) for words in listed for length in (1, 2)} == set()
