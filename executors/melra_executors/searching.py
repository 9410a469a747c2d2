"""Search the files that Git does not ignore: with ripgrep where it is installed, and by hand elsewhere."""

from __future__ import annotations

import os
import re
import signal
import time
from collections.abc import Iterator
from contextlib import suppress

from melra_executors import landlock, ripgrep, text
from melra_executors.changes import DIRECTORY, FILE, ancestors, child, parent
from melra_executors.failure import Failure, not_regular, printable
from melra_executors.hiding import Hiding
from melra_executors.ignoring import git_ignores
from melra_executors.job import Job
from melra_executors.patterns import Patterns
from melra_executors.tree import type_of

MAX_MATCHES = 200
MAX_LINE_CHARS = 400
MAX_SECONDS = 45
_SYSTEM = ("/usr", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache", os.devnull)
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_MAX_GLOBS = 64

Match = tuple[str, int, str]


def search(job: Job) -> None:
    top, program = job.request["path"], job.setup.get("ripgrep")
    if "\n" in job.request["pattern"] or "\0" in job.request["pattern"]:
        raise ripgrep.invalid_pattern("it holds a line break or a NUL")
    with job.tree.open(top, os.O_PATH) as fd:
        if type_of(os.fstat(fd)) not in (FILE, DIRECTORY):
            raise not_regular(top)
        base = top if job.tree.is_folder(top) else parent(top)
    hiding = job.hiding(base)
    job.confine(read=[top], besides=_also_needed(job, top, program))
    globs = _expanded(job.request["glob"]) if job.request["glob"] else []
    wanted = Patterns(["*", *globs] if globs and globs[0].startswith("!") else globs)
    verdicts: dict[str, bool] = {}

    def is_shown(path: str) -> bool:
        if path not in verdicts:
            names = {path, path if base == "." else path[len(base) + 1 :]}
            fits = not globs or any(wanted.covers(name, folder=False) for name in names)
            verdicts[path] = fits and not hiding.hidden_part(path, folder=False)
        return verdicts[path]

    _limit_time(job)
    matches: list[Match] = []
    found = (program and ripgrep.start(job, program, top, globs, MAX_MATCHES + 1)) or _by_hand(
        job, top, hiding
    )
    try:
        for match in found:
            if is_shown(match[0]):
                matches.append(match)
                if len(matches) > MAX_MATCHES:
                    break
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        found.close()
    rows = [
        {"path": printable(path), "line": line, "text": _cut(content)}
        for path, line, content in sorted(matches[:MAX_MATCHES])
    ]
    job.answer({"matches": rows, "truncated": len(matches) > MAX_MATCHES})


def _also_needed(job: Job, top: str, program: str | None) -> list[tuple[int, int]]:
    rules = []
    for above in ancestors(top):
        for name in (".gitignore", ".git/info/exclude"):
            if (status := job.tree.status(child(above, name))) and type_of(status) == FILE:
                rules.append((job.tree.descriptor(child(above, name), os.O_PATH), landlock.READ_FILE))
    for path in (*_SYSTEM, program) if program else ():
        with suppress(OSError):
            rules.append((os.open(path, os.O_PATH), landlock.READ_FILE | landlock.EXECUTE))
    return rules


def _limit_time(job: Job) -> None:
    deadline = time.monotonic() + MAX_SECONDS

    def tick(*_: object) -> None:
        job.pipe.pulse()
        if time.monotonic() > deadline:
            raise Failure(
                "file_search_too_slow",
                f"The search was still going after {MAX_SECONDS} s.",
                "Narrow it with `path` or `glob`, or simplify the pattern.",
            )

    # A signal is the one thing that interrupts a pattern that backtracks without end.
    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)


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


def _by_hand(job: Job, top: str, hiding: Hiding) -> ripgrep.Matches:
    source = job.request["pattern"]
    try:
        pattern = re.compile(source if job.request["regex"] else re.escape(source), re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ripgrep.invalid_pattern(str(error)) from None
    for path in _files(job, top, hiding):
        with suppress(OSError):
            data = job.tree.read(path, ripgrep.MAX_FILE_BYTES) or b""
            content = data.decode(text.wide_encoding(data) or text.UTF8, "replace")
            content = content.removeprefix("\ufeff").replace("\r\n", "\n")
            if "\0" not in content and pattern.search(content):
                lines = enumerate(content.removesuffix("\n").split("\n"), 1)
                yield from ((path, number, line) for number, line in lines if pattern.search(line))


def _files(job: Job, top: str, hiding: Hiding) -> Iterator[str]:
    tree, ignores = job.tree, git_ignores(job.tree)
    if not tree.is_folder(top):
        yield top
        return

    def is_searched(path: str, kind: str) -> bool:
        is_folder = kind == DIRECTORY
        skipped = path.rpartition("/")[2] == ".git" or ignores.match(parent(path), path, is_folder=is_folder)
        return not (skipped or hiding.hides(path, folder=is_folder))

    for path, kind in tree.walk(top, lambda folder: is_searched(folder, DIRECTORY) and tree.can_list(folder)):
        if kind == FILE and is_searched(path, kind):
            yield path
