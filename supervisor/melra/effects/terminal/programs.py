"""Which program a name starts. With `.venv/bin` on PATH, an agent can make `wc` mean what it likes."""

import os
from pathlib import Path

from melra.sandbox.covers import is_program
from melra.sandbox.reach import leads_through
from melra_executors.failure import printable


def program_in_workspace(command: str, search_path: str, cwd: str, workspace: Path) -> str | None:
    folders = [""] if "/" in command else search_path.split(os.pathsep)
    found = next(filter(is_program, (os.path.join(cwd, folder, command) for folder in folders)), None)
    return printable(os.path.relpath(found, workspace)) if found and leads_through(found, workspace) else None


def folders_outside(search_path: str, cwd: str, workspace: Path) -> str:
    folders = search_path.split(os.pathsep)
    return os.pathsep.join(
        each for each in folders if not leads_through(os.path.join(cwd, each, "any"), workspace)
    )
