"""The command line's parser, and the flags that every command takes."""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated

from cyclopts import App, CycloptsError, Group, Parameter

import melra
from melra.cli import shell
from melra.cli.examples import epilogue
from melra.contract.errors import MelraError

app = App(
    name="melra",
    help="A sandboxed supervisor for AI agents.",
    version=melra.__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    help_epilogue=epilogue(""),
)


def register(groups: Mapping[str, Sequence[str]]) -> None:
    for order, (title, names) in enumerate(groups.items()):
        group = Group(title, sort_key=order)
        for place, name in enumerate(names):
            if name not in app:
                app.command(f"melra.cli.{name}:{name}", name=name, group=group, sort_key=place)


def import_commands(groups: Mapping[str, Sequence[str]]) -> App:
    for names in groups.values():
        for name in names:
            command = app[name]
            command.help_epilogue = epilogue(name)
            for subcommand in command:
                # Looking one up imports it.
                _ = command[subcommand]
    return app.meta


def run(words: list[str]) -> object:
    try:
        return app.meta(words, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        raise MelraError("usage", str(error), "See `melra --help`.") from None


@app.command
def version() -> None:
    """Print the version."""
    print(melra.__version__)


@app.command(name="help")
def show_help(*command: str) -> None:
    """Show the commands, or help on one."""
    if command and command[0] not in app:
        raise MelraError("usage", f"There is no command {command[0]!r}.", "See `melra --help`.")
    app.help_print(command)


@app.meta.default
def _with_global_flags(
    *tokens: Annotated[str, Parameter(show=False, allow_leading_hyphen=True)],
    mode: str | None = None,
    unsafe_local: Annotated[bool, Parameter(alias="--unhinged")] = False,
    json: bool = False,
) -> object:
    """
    Parameters
    ----------
    mode
        `developer` or `enforced`. The strictest of this, MELRA_MODE and the policy wins.
    unsafe_local
        No policy, no approvals and no sandbox.
    json
        Print JSON on a terminal too.
    """
    # An unset shell variable must not quietly turn `--key "$KEY"` into no key at all.
    if mode == "" or any(re.fullmatch(r"(--[\w-]+=)?", token) for token in tokens):
        raise MelraError("usage", "An argument is empty.", "Give it a value, or leave it out.")
    shell.flags = shell.Flags(mode, unsafe_local, json)
    # The parser would take a lone `-` for an unknown flag.
    named = [shell.STDIN if token == "-" else token for token in tokens]
    return app([*named, *split_arguments()[1]], exit_on_error=False, print_error=False)


def split_arguments() -> tuple[list[str], list[str]]:
    """From `--` on, the words are another program's: none is a flag of ours, and any may be empty."""
    words = _with_agent_apart(sys.argv[1:])
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end:]


def _with_agent_apart(words: list[str]) -> list[str]:
    """In `melra jail claude --help`, all from the agent's name on is the agent's."""
    at, has_command = 0, False
    while at < len(words) and words[at] != "--":
        if words[at].startswith("-"):
            at += 1 + (words[at] in ("--mode", "--name", "--host", "--env"))
        elif has_command:
            return [*words[:at], "--", *words[at:]]
        elif words[at] == "jail":
            at, has_command = at + 1, True
        else:
            break
    return words
