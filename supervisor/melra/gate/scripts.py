"""Find the files of the repository that a command plainly runs. It reads words, and follows no variable."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

_SHELL = re.compile(r"(ba|da|z)?sh")
_PYTHON = re.compile(r"python[0-9.]*")
# For each program that runs a script, the flags that leave the next word a script, and those with a value.
_FLAGS = {
    _SHELL: (r"--(noprofile|norc|posix)?|[-+][abefhlmnuvxCE]+", r"[-+][abefhlmnuvxCE]*o"),
    _PYTHON: (r"-[bBdEIOPqsSu]+|-[WX].+", r"-[WX]"),
    re.compile("node"): (r"--(no-|trace-|experimental-|enable-|max-)[\w=-]+", r"-r|--require|--import"),
    re.compile("ruby|perl|php"): (r"-[wWT]|-I.+", r"-I"),
    re.compile(r"source|\."): ("--", ""),
}
_BEFORE_A_PROGRAM = re.compile(r"\w+=.*|env|exec|time|if|then|else|do|!|\{", re.DOTALL)
_TEST_RUNNERS = ("pytest", "_pytest", "unittest")
_MAX_NESTING = 4


class Run(NamedTuple):
    # The script, or for `python -m` the folder that modules are first looked for in.
    path: str
    is_python: bool = False
    is_module: bool = False


def runs_of(argv: Sequence[str], cwd: str, depth: int = 0) -> Iterator[Run]:
    words = list(argv)
    while words and _BEFORE_A_PROGRAM.fullmatch(words[0]):
        del words[0]
    if not words:
        return
    program, *rest = words
    name, named = os.path.basename(program), [Run(program)] if "/" in program else []
    for kind, (plain, with_value) in _FLAGS.items():
        if not kind.fullmatch(name):
            continue
        while rest and (found := re.fullmatch(f"({with_value})|{plain}", rest[0])):
            del rest[: 2 if found[1] else 1]
        first = rest[0] if rest else "-"
        if kind is _SHELL and re.fullmatch(r"-\w*c", first) and rest[1:] and depth < _MAX_NESTING:
            yield from _runs_in_script(rest[1], cwd, depth + 1)
        elif kind is _PYTHON and first.startswith("-m"):
            yield Run(cwd, is_python=True, is_module=True)
        elif not first.startswith("-"):
            guessed = [f"{first}.js"] * (name == "node" and not os.path.splitext(first)[1])
            named += [Run(each, kind is _PYTHON) for each in (first, *guessed)]
    for run in named:
        path = os.path.normpath(os.path.join(cwd, run.path))
        if path.split("/")[0] not in ("", ".", "..") and "$" not in path:
            yield run._replace(path=path)


def _runs_in_script(script: str, cwd: str, depth: int) -> Iterator[Run]:
    lexer = shlex.shlex(script.replace("\\\n", " "), posix=True, punctuation_chars=";&|()\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    with suppress(ValueError):
        for word in lexer:
            if word.strip(";&|()\n"):
                commands[-1].append(word)
            else:
                commands.append([])
    # A `cd` may have been in a subshell, so a script is looked for in every folder so far.
    folders = [cwd]
    for command in commands:
        if command[:1] == ["cd"] and command[1:]:
            folders.append(os.path.normpath(os.path.join(folders[-1], command[1])))
        for folder in dict.fromkeys(folders):
            yield from runs_of(command, folder, depth)


def is_shadow(run: Run, path: str) -> bool:
    """Whether Python would import this file in place of one of its own modules, or of the test runner."""
    folder = run.path if run.is_module else os.path.dirname(run.path) or "."
    if not (run.is_python and (folder == "." or path.startswith(f"{folder}/"))):
        return False
    top, _, below = (path if folder == "." else path[len(folder) + 1 :]).partition("/")
    module, _, extension = top.partition(".")
    # With no extension it can be a link to a package.
    is_code = (
        below.startswith("__init__.") if below else extension.rpartition(".")[2] in ("py", "pyc", "so", "")
    )
    return is_code and module in (_TEST_RUNNERS if run.is_module else sys.stdlib_module_names)
