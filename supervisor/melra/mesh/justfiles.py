"""Which files make up a base's recipes. It reads words, and follows no variable."""

import os
import re
from typing import NamedTuple

from melra.contract.errors import MelraError
from melra.gate.scripts import runs_of
from melra.mesh.checkouts import Opened

_MAX_FILES = 1000
_NAMES = ("justfile", "Justfile", "JUSTFILE", ".justfile", ".Justfile")
_QUOTED = r"""x?(?:'+([^'\n]+)'+|"+([^"\n]+)"+)"""
_IMPORT = re.compile(rf"^import[ \t]*\??[ \t]*{_QUOTED}", re.MULTILINE)
_MODULE = re.compile(
    rf"^(?:\[.*\][ \t]*)?mod(?:[ \t]*\?[ \t]*|[ \t]+)([\w-]+)(?:[ \t]+{_QUOTED})?", re.MULTILINE
)
_LINE = re.compile(r"^[ \t]+[@-]{0,2}([^#\s].*)", re.MULTILINE)
_UV_RUN = re.compile(
    r"\buv run(?: +--(?:with[\w-]*|python|group|extra|project) +\S+| +-\S+)* +(?=(\S+\.py\b)?)"
)
_OWN_FOLDER = re.compile(r"\{\{ *justfile_dir(ectory)?\(\) *\}\}")


class Justfiles(NamedTuple):
    # Every place where `just` would look for one, whether or not the base has it.
    recipes: list[str]
    # What their lines plainly run.
    scripts: list[str]


async def find_justfiles(opened: Opened, base: str) -> Justfiles:
    # Each with the folder that its recipes start in.
    waiting, seen, scripts, has_any = [(name, ".") for name in _NAMES], set[str](), set[str](), False
    while waiting:
        path, cwd = waiting.pop()
        if (path := os.path.normpath(path)) in seen or path.split("/")[0] in ("", "~", ".."):
            continue
        seen.add(path)
        if len(seen) > _MAX_FILES:
            cause = f"The base's justfile leads to over {_MAX_FILES:,} others."
            raise MelraError("justfile_too_large", cause, "Give the project a gate file: `melra gate init`.")
        if (content := (await opened.file(path, base, follow=True)).content) is None:
            continue
        has_any, folder = True, os.path.dirname(path)
        text = content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\\\n", " ")
        waiting += [(os.path.join(folder, "".join(named)), cwd) for named in _IMPORT.findall(text)]
        for name, *named in _MODULE.findall(text):
            place = os.path.join(folder, "".join(named) or name)
            places = [
                place if any(named) else f"{place}.just",
                *(f"{place}/{n}" for n in ("mod.just", *_NAMES)),
            ]
            waiting += [(each, os.path.dirname(each) or ".") for each in places]
        for line in _LINE.findall(text):
            bare = _UV_RUN.sub(lambda found: "python " if found[1] else "", _OWN_FOLDER.sub(".", line))
            scripts |= {run.path for run in runs_of(["sh", "-c", bare], cwd) if not run.is_module}
    if not has_any:
        raise MelraError(
            "gate_file_not_found",
            f"The base, {base}, has no melra-gate.toml and no justfile. A writer's own copy is never used.",
            "Run `melra gate init`, and commit the file to the base branch first.",
        )
    return Justfiles(sorted(seen), sorted(scripts))
