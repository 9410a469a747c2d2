"""Tell which agent is in a pane."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from melra.mesh.panes import KINDS
from melra.mesh.tmux.server import Pane

# Where a kind's program has another name.
PROGRAMS = {"cursor": "cursor-agent", "kiro": "kiro-cli"}
_KIND_OF = {PROGRAMS.get(kind, kind): kind for kind in KINDS}
_INTERPRETER = re.compile(r"node|bun|deno|python[\d.]*")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


class Occupant(NamedTuple):
    name: str
    kind: str


def occupant_of(pane: Pane) -> Occupant | None:
    """One that the mesh started has its mark. Any other is known by its program, and named by its window."""
    if pane.is_dead == "1":
        return None
    match pane.mark.split():
        # Someone may have put a shell in its place since.
        case [pane.pid, name, kind]:
            return Occupant(name, kind)
    with suppress(OSError, IndexError):
        group = Path(f"/proc/{pane.pid}/stat").read_bytes().rpartition(b")")[2].split()[5].decode()
        if kind := _kind_of(os.fsdecode(Path(f"/proc/{group}/cmdline").read_bytes()).split("\0")):
            is_named = pane.window_names_itself == "0" and _NAME.fullmatch(pane.window_name)
            return Occupant(pane.window_name if is_named else "", kind)
    return None


def _kind_of(argv: list[str]) -> str:
    names = [os.path.basename(word).removesuffix(".js") for word in argv if not word.startswith("-")]
    program, *rest = [*names[1:], ""] if _INTERPRETER.fullmatch(names[0]) else names
    if program == "melra" and "jail" in rest:
        return next((_KIND_OF[each] for each in rest if each in _KIND_OF), "")
    return _KIND_OF.get(program, "")
