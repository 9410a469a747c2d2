"""Run the system's ripgrep, as a child of a searching executor and within its Landlock domain."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Generator

from melra_executors.failure import Failure
from melra_executors.job import Job

MAX_FILE_BYTES = 64 << 20
_FLAGS = (
    *("--no-config", "--no-ignore-global", "--no-ignore-dot", "--no-require-git", "--no-messages"),
    *("--no-ignore-messages", "--hidden", "--glob=!.git", "--crlf", f"--max-filesize={MAX_FILE_BYTES}"),
    *("--null", "--with-filename", "--line-number", "--no-heading", "--color=never"),
    *("--max-columns=2000", "--max-columns-preview"),
)
_ROW = re.compile(rb"([^\0]*)\0(\d+):([^\n]*)\n")
_NOTICE = re.compile(rb"[^\0]*?: (?:WARNING: stopped searching )?binary file [^\n\0]*\)\r?\n")
_NAME_GLOB = re.compile(r"(?:.*/)?(\*[\w.*-]*\.\w+)")

Matches = Generator[tuple[str, int, str], None, None]


def invalid_pattern(why: str) -> Failure:
    return Failure(
        "file_search_pattern_invalid",
        f"The pattern is not one that can be searched for ({why[:200]}).",
        "A match lies within one line. Leave out `regex` to search for the text as it is.",
    )


def start(job: Job, program: str, top: str, globs: list[str], most: int) -> Matches | None:
    """None if it cannot run here, as when its libraries are not the system's."""
    argv = [program, *_FLAGS, f"--max-count={most}", *([] if job.request["regex"] else ["--fixed-strings"])]
    # `--glob` would overrule .gitignore. A file type does not, and the caller checks the whole glob.
    names = [_NAME_GLOB.fullmatch(glob) for glob in globs]
    if names and all(names) and not globs[0].startswith("!"):
        argv += [*(f"--type-add=sought:{name[1]}" for name in names if name), "--type=sought"]
    argv += [f"--regexp={job.request['pattern']}", "--", f"./{top}"]
    (output, out), (errors, err) = os.pipe(), os.pipe()
    os.set_blocking(err, False)
    os.fchdir(job.tree.root)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = [(os.POSIX_SPAWN_DUP2, out, 1), (os.POSIX_SPAWN_DUP2, err, 2)]
    try:
        pid = os.posix_spawn(program, argv, {}, file_actions=streams, setsigdef=[signal.SIGPIPE])
    except OSError:
        return None
    os.close(out)
    os.close(err)
    return _matches(pid, output, errors)


def _matches(pid: int, output: int, errors: int) -> Matches:
    try:
        yield from _rows(output)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    # Unreadable files are silenced, so whatever it says is about the pattern.
    if said := os.read(errors, 4096).decode(errors="replace"):
        reasons = [line for line in said.splitlines() if line.startswith("error:")]
        raise invalid_pattern((reasons or said.splitlines())[0].removeprefix("error: "))


def _rows(fd: int) -> Matches:
    pending = b""
    while chunk := os.read(fd, 1 << 16):
        pending, at = pending + chunk, 0
        while found := _NOTICE.match(pending, at) or _ROW.match(pending, at):
            at = found.end()
            if found.re is _ROW:
                yield (
                    os.path.normpath(os.fsdecode(found[1])),
                    int(found[2]),
                    found[3].decode(errors="replace"),
                )
        pending = pending[at:]
