"""Copy what bootstraps have made into a worktree and its caches. No file is shared with the original."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from melra_executors.failure import Failure
from melra_executors.gitasking import Git
from melra_executors.removal import remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

# The least that any Linux takes.
_MAX_SHEBANG_BYTES = 127


def stock(git: Git, request: Message) -> Message:
    places = [(source, path, f"{git.folder}/{path}") for source, path in request["folders"]]
    for _, path, place in places:
        is_linked = os.path.realpath(above := os.path.dirname(place)) != above
        if is_linked or git.run("--literal-pathspecs", "ls-files", "--", path):
            cause = f"Git tracks {path!r}, or a link leads there, so no dependencies can go in it."
            raise Failure("dependencies_place_taken", cause, "Take it out of the repository.")
    for source, path, place in places:
        _remove(place, git.pulse)
        try:
            _copy(source, place, git.pulse)
            if path == request["venv"]:
                _rehouse(place, request["venvWasAt"])
        except OSError:
            _remove(place, git.pulse)
            raise
    for source, cache in request["caches"]:
        _copy(source, cache, git.pulse)
    return {"done": True}


def _remove(path: str, pulse: Callable[[], None]) -> None:
    try:
        with suppress(FileNotFoundError):
            os.unlink(path)
    except IsADirectoryError:
        remove_tree(path, pulse=pulse)


def _copy(source: str, target: str, pulse: Callable[[], None]) -> None:
    """Folders are merged, and all else is replaced."""
    waiting = [(source, target)]
    while waiting:
        folder, copy = waiting.pop()
        if os.path.islink(copy) or not os.path.isdir(copy):
            _remove(copy, pulse)
            os.mkdir(copy)
        elif not os.access(copy, os.W_OK):
            # Go leaves the folders of its cache read-only.
            os.chmod(copy, 0o755)
        for entry in list(os.scandir(folder)):
            pulse()
            place = f"{copy}/{entry.name}"
            if entry.is_dir(follow_symlinks=False):
                waiting.append((entry.path, place))
            elif entry.is_symlink() or entry.is_file():
                _remove(place, pulse)
                shutil.copy2(entry.path, place, follow_symlinks=False)


def _rehouse(venv: str, was_at: str) -> None:
    """A virtual environment's scripts name the place where it was made."""
    old, python = re.escape(was_at.encode()), os.fsencode(f"{venv}/bin/python")
    start = b"#!" + python
    if len(start) > _MAX_SHEBANG_BYTES or shlex.quote(venv) != venv:
        # A shell runs the second line, and Python takes it for a string.
        start = b"""#!/bin/sh\n'''exec' "$(dirname -- "$(realpath -- "$0")")/python" "$0" "$@"\n' '''"""
    for script in Path(venv, "bin").iterdir():
        if script.is_symlink() or not script.is_file():
            continue
        content = script.read_bytes()
        if script.name.startswith("activate"):
            moved = re.sub(b'"%s"|%s' % (old, old), lambda _: os.fsencode(shlex.quote(venv)), content)
        else:
            moved = re.sub(rb"\A#!%s/bin/python.*" % old, lambda _: start, content)
        if moved != content:
            script.write_bytes(moved)
    _remove(ignore := f"{venv}/.gitignore", lambda: None)
    Path(ignore).write_text("*\n")
