"""Search the files that Git does not ignore: with ripgrep where it is installed, and by hand elsewhere."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache

from melra_executors import landlock, ripgrep, text
from melra_executors.changes import DIRECTORY, FILE, ancestors, child, name_of, parent
from melra_executors.failure import Failure, not_regular, printable
from melra_executors.ignoring import git_ignores
from melra_executors.job import Job
from melra_executors.patterns import Patterns
from melra_executors.scanning import Scanner, require_one_line
from melra_executors.tree import type_of

MAX_MATCHES = 200
MAX_LINE_CHARS = 400
_SYSTEM = ("/usr", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache", os.devnull)
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_GLOBS = 64
# One that ends in `*.js` is for files, and leaves out a folder named `next.js`.
_NAME_GLOB = re.compile(r"(?:.*/)?(\*[\w.*-]*\.\w+)")


def search(job: Job) -> None:
    tree, top, program = job.tree, job.request["path"], job.setup.get("ripgrep")
    require_one_line(job.request["pattern"], regex=job.request["regex"])
    with tree.open(top, os.O_PATH) as fd:
        if (kind := type_of(os.fstat(fd))) not in (FILE, DIRECTORY):
            raise not_regular(top)
    base = top if kind == DIRECTORY else parent(top)
    hiding, ignores = job.hiding(base), git_ignores(tree)
    job.confine(read=[top], besides=_also_needed(job, top, program))
    # What is named must be readable, or finding nothing would say that nothing is there.
    os.close(tree.descriptor(top, os.O_RDONLY | os.O_NONBLOCK))
    fits, names = _file_filter(job.request["glob"], base)

    @cache
    def is_searched(path: str, is_folder: bool) -> bool:
        """For a path whose own folder is searched. What is named is searched even if Git ignores it."""
        if not (is_folder or fits(path)) or hiding.hides(path, folder=is_folder):
            return False
        return path == top or not (
            name_of(path) == ".git"
            or path in job.setup["reserved"]
            or ignores.match(parent(path), path, is_folder=is_folder)
        )

    @cache
    def is_shown(path: str) -> bool:
        """Has the last word on what ripgrep finds, which knows nothing of hidden paths."""
        folders = [each for each in reversed(ancestors(path)[:-1]) if base == "." or len(each) > len(base)]
        return all(is_searched(each, True) for each in folders) and is_searched(path, False)

    def found() -> ripgrep.Matches:
        with suppress(ripgrep.Unable):
            # Before version 14, no flag stops it from obeying this file.
            if program and not any(tree.status(child(each, ".rgignore")) for each in {base, *ancestors(top)}):
                return (yield from ripgrep.matches(job, program, top, names, MAX_MATCHES + 1))
        yield from _by_hand(job, top, is_searched)

    _limit_time(job)
    matches: dict[tuple[str, int], str] = {}
    try:
        with closing(found()) as candidates:
            for path, line, content in candidates:
                if is_shown(path):
                    matches[path, line] = _cut(content)
                    if len(matches) > MAX_MATCHES:
                        break
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    rows = [
        {"path": printable(path), "line": line, "text": content}
        for (path, line), content in sorted(matches.items())[:MAX_MATCHES]
    ]
    job.answer({"matches": rows, "truncated": len(matches) > MAX_MATCHES})


def _also_needed(job: Job, top: str, program: str | None) -> list[tuple[int, int]]:
    rules = []
    for above in ancestors(top):
        for name in ripgrep.GIT_IGNORE_FILES:
            if (status := job.tree.status(child(above, name))) and type_of(status) == FILE:
                rules.append((job.tree.descriptor(child(above, name), os.O_PATH), landlock.READ_FILE))
    for path in (*_SYSTEM, program) if program else ():
        with suppress(OSError):
            rules.append((os.open(path, os.O_PATH), landlock.READ_FILE | landlock.EXECUTE))
    return rules


def _limit_time(job: Job) -> None:
    seconds = job.request["maxSeconds"]
    deadline = time.monotonic() + seconds

    def tick(*_: object) -> None:
        job.pipe.pulse()
        if time.monotonic() > deadline:
            raise Failure(
                "file_search_too_slow",
                f"The search was still going after {seconds} s.",
                "Narrow it with `path` or `glob`, or simplify the pattern.",
            )

    # A signal is the one thing that interrupts a pattern that backtracks without end.
    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 0.5, 0.5)


def _file_filter(glob: str | None, base: str) -> tuple[Callable[[str], bool], list[str]]:
    """Whether a path fits, from the workspace or from `base`; and globs that the names of all such fit."""
    if not glob:
        return lambda _: True, []
    negated = glob.startswith("!")
    globs = _expanded(glob.removeprefix("!"))
    by_name = {each: match[1] for each in globs if (match := _NAME_GLOB.fullmatch(each))}
    files, anything = Patterns(by_name), Patterns(each for each in globs if each not in by_name)

    def fits(path: str) -> bool:
        spellings = {path, path if base == "." else path[len(base) + 1 :]}
        return negated != any(
            files.verdict(each, folder=False) or anything.covers(each, folder=False) for each in spellings
        )

    return fits, [] if negated or anything else list(by_name.values())


def _expanded(glob: str) -> list[str]:
    """Gitignore syntax, and `{a,b}` besides."""
    globs = [glob[2:] if glob.startswith("./") else glob]
    while len(globs) <= _MAX_GLOBS and (match := _BRACES.search(globs[0])):
        globs = [*globs[1:], *(globs[0].replace(match[0], each, 1) for each in match[1].split(","))]
    if len(globs) > _MAX_GLOBS:
        raise Failure(
            "file_search_glob_invalid", f"The glob has over {_MAX_GLOBS} forms.", "Use fewer braces."
        )
    return globs


def _cut(line: str) -> str:
    line = text.shown(line.rstrip("\r\n").removeprefix("\ufeff"))
    return line if len(line) <= MAX_LINE_CHARS else line[:MAX_LINE_CHARS] + "…"


def _by_hand(job: Job, top: str, is_searched: Callable[[str, bool], bool]) -> ripgrep.Matches:
    tree = job.tree
    scanner = Scanner(tree, job.request["pattern"], regex=job.request["regex"])
    if not tree.is_folder(top):
        yield from scanner.matches(top, MAX_MATCHES + 1)
        return
    for path, kind in tree.walk(top, lambda folder: is_searched(folder, True) and tree.can_list(folder)):
        if kind == FILE and is_searched(path, False):
            with suppress(OSError):
                if (status := tree.status(path)) and status.st_size <= ripgrep.MAX_FILE_BYTES:
                    yield from scanner.matches(path, MAX_MATCHES + 1)
