"""Find the projects of a repository, and write their tables."""

import json
import os
import re
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import NamedTuple

from melra.contract.errors import MelraError
from melra.gate.drafting import compiled, node, python
from melra.gate.drafting.parts import Folder, NotReady, Part
from melra.gate.file import NAME, parse_gate_file

_DRAFTERS: dict[str, Callable[[Folder], Part | None]] = {
    "Python": python.draft,
    "Node": node.draft,
    "Rust": compiled.draft_rust,
    "Go": compiled.draft_go,
}
_NO_PROJECTS = ("test", "tests", "testdata", "fixtures", "example", "examples", "samples", "doc", "docs")
_DEPTH = 2
_HEADER = """\
# What a change must pass. `melra gate run` reads this from the base branch, so a change cannot edit it.
# Checks run with no network. Only a bootstrap has that, to fetch what its lock names.
# For a mirror, give the bootstrap `hosts = ["mirror.example.com"]`.

# Files that are always taken from the base, and paths that only a maintainer may change:
# fromBase = ["/scripts/ci/"]
# protected = ["/deploy/"]
"""


class Draft(NamedTuple):
    text: str
    checks: list[str]
    # The locks that exist.
    locks: list[str]
    notes: list[str]


def draft(top: Path) -> Draft:
    tables: dict[str, str] = {}
    locks, notes = [], []
    for language, drafter in _DRAFTERS.items():
        for folder, found in _projects(Folder(top), drafter, 0):
            where = f"the {language} project" + ("" if folder.path == "." else f" in {folder.path!r}")
            if isinstance(found, NotReady):
                notes.append(f"There is no check for {where}. {found}")
            elif language == "Python" and any(each.startswith("checks.python") for each in tables):
                notes.append(f"There is no check for {where}. A gate has one Python environment.")
            else:
                _add(tables, language.lower(), folder, found)
                notes += found.notes
                locks += [str(found.bootstrap["lock"])] if found.bootstrap else []
    if not tables:
        raise _nothing_to_check(notes)
    text = "\n".join([_HEADER, *tables.values()])
    gate = parse_gate_file(text.encode(errors="replace"), f"the draft of {NAME}")
    return Draft(text, list(gate.checks), list(filter(Folder(top).has, locks)), notes)


def _projects(
    folder: Folder, drafter: Callable[[Folder], Part | None], depth: int
) -> Iterator[tuple[Folder, Part | NotReady]]:
    """What lies below a project is taken to be a part of it."""
    found: Part | NotReady | None
    try:
        found = drafter(folder)
    except NotReady as reason:
        found = reason
    if found:
        yield folder, found
    elif depth < _DEPTH:
        for each in folder.folders():
            if os.path.basename(each.path) not in _NO_PROJECTS and not os.path.lexists(
                folder.top / each.path / ".git"
            ):
                yield from _projects(each, drafter, depth + 1)


def _add(tables: dict[str, str], language: str, folder: Folder, part: Part) -> None:
    if part.bootstrap:
        title = _title("bootstraps", f"{language}-packages", folder.path, tables)
        tables[title] = _table(title, part.bootstrap)
    for number, (path, keys) in enumerate(part.checks.items()):
        title = _title("checks", language, path, tables)
        remark = "" if number else f"# {part.remark}\n"
        tables[title] = remark + _table(title, keys | ({} if path == "." else {"cwd": path}))


def _title(section: str, language: str, path: str, taken: Container[str]) -> str:
    name = "-".join([language, *re.findall(r"[A-Za-z0-9]+", path)])[:56]
    title, number = f"{section}.{name}", 1
    while title in taken:
        number += 1
        title = f"{section}.{name}-{number}"
    return title


def _table(title: str, keys: dict[str, object]) -> str:
    return f"[{title}]\n" + "".join(f"{key} = {_value(value)}\n" for key, value in keys.items())


def _value(value: object) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_value(each)}' for key, each in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    # JSON's escapes are TOML's, but for surrogate pairs. What cannot be seen is spelled out for a reviewer.
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)


def _nothing_to_check(notes: list[str]) -> MelraError:
    if notes:
        return MelraError("gate_project_not_ready", " ".join(notes[:5]), "Then run `melra gate init` again.")
    return MelraError(
        "gate_project_not_recognized",
        "No Python, Node, Rust or Go project was found, so nothing was written.",
        f'Write {NAME} by hand. Two lines are enough: `[checks.test]`, and `argv = ["make", "test"]`.',
    )


def write_first(top: Path) -> Draft:
    path = top / NAME
    exists = MelraError(
        "gate_file_exists", f"{path} exists, and was left as it is.", "Edit it, or remove it first."
    )
    if os.path.lexists(path):
        raise exists
    drafted = draft(top)
    try:
        # This mode follows no link, even one that leads nowhere.
        file = path.open("xb")
        try:
            with file:
                file.write(drafted.text.encode())
        except OSError:
            path.unlink()
            raise
    except FileExistsError:
        raise exists from None
    except OSError as error:
        cause = f"{path} could not be written ({error.strerror})."
        raise MelraError(
            "gate_file_unwritable", cause, "Check the folder's permissions, and the disk."
        ) from None
    return drafted
