"""Run the system's ripgrep, as a child of a searching executor and within its Landlock domain."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Generator
from contextlib import suppress

from melra_executors.changes import FILE, ancestors, child
from melra_executors.failure import Failure
from melra_executors.job import Job
from melra_executors.tree import Tree, type_of

MAX_FILE_BYTES = 64 << 20
# The later overrules the earlier.
GIT_IGNORE_FILES = (".git/info/exclude", ".gitignore")
_FLAGS = (
    *("--no-config", "--no-ignore-global", "--no-ignore-dot", "--no-require-git", "--no-messages"),
    *("--no-ignore-messages", "--hidden", "--glob=!.git", "--crlf", f"--max-filesize={MAX_FILE_BYTES}"),
    *("--null", "--with-filename", "--line-number", "--no-heading", "--color=never"),
    *("--max-columns=2000", "--max-columns-preview", "--no-mmap", "--no-ignore-parent"),
)
_ROW = re.compile(rb"([^\0]*)\0(\d+):([^\n]*)\n")
_NOTICE = re.compile(rb"([^\0]*?): (?:WARNING: stopped searching )?binary file [^\n\0]*\)\r?\n")

Match = tuple[str, int, str]
Matches = Generator[Match, None, None]


class Unable(Exception):
    """It could not run here, or the pattern is not in its dialect. What it has found so far is sound."""


def matches(job: Job, program: str, top: str, names: list[str], most: int) -> Matches:
    """`names` are globs for the names of the files to search."""
    argv = [program, *_FLAGS, f"--max-count={most}", *([] if job.request["regex"] else ["--fixed-strings"])]
    # `--glob` would overrule .gitignore. A file type does not.
    if names:
        argv += [*(f"--type-add=sought:{name}" for name in names), "--type=sought"]
    argv += [f"--ignore-file={name}" for name in _rules_above(job.tree, top)]
    # Under the spelling `./.` it takes the anchored rules of every folder for the top's.
    argv += [f"--regexp={job.request['pattern']}", "--", "./" if top == "." else f"./{top}"]
    (output, out), (errors, err) = os.pipe(), os.pipe()
    os.set_blocking(err, False)
    os.fchdir(job.tree.root)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = [(os.POSIX_SPAWN_DUP2, out, 1), (os.POSIX_SPAWN_DUP2, err, 2)]
    try:
        pid = os.posix_spawn(program, argv, {}, file_actions=streams, setsigdef=[signal.SIGPIPE])
    except OSError:
        raise Unable from None
    os.close(out)
    os.close(err)
    try:
        yield from _rows(output)
    except BaseException:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    # 2 with nothing said is for files that could not be read.
    if code not in (0, 1, 2) or os.read(errors, 1):
        raise Unable


def _rules_above(tree: Tree, top: str) -> list[str]:
    """It misreads the anchored rules of the folders above `top`, and would pass over files that Git lists.

    So it is given the workspace's own alone, and none where a folder in between may overrule them.
    That only saves time: the caller applies them all.
    """
    if top == ".":
        return []
    for folder in ancestors(top)[:-1]:
        with suppress(OSError, Failure):
            if b"!" in (tree.read(child(folder, ".gitignore"), MAX_FILE_BYTES) or b""):
                return []
    return [name for name in GIT_IGNORE_FILES if (found := tree.status(name)) and type_of(found) == FILE]


def _rows(fd: int) -> Matches:
    """A file's rows are held back until the next file's begin, since a notice may say that it is binary."""
    pending, path, held = b"", b"", list[Match]()
    while chunk := os.read(fd, 1 << 16):
        pending, at = pending + chunk, 0
        while found := _NOTICE.match(pending, at) or _ROW.match(pending, at):
            at = found.end()
            if found.re is _NOTICE:
                held = [] if found[1] == path else held
                continue
            if found[1] != path:
                yield from held
                path, held = found[1], []
            held.append(
                (os.path.normpath(os.fsdecode(path)), int(found[2]), found[3].decode(errors="replace"))
            )
        pending = pending[at:]
    yield from held
