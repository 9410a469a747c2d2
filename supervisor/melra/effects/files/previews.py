"""What a file write or edit would do to the file as it is now, for the person who decides on it."""

import codecs
import hashlib
import re
from contextlib import closing, suppress
from typing import NamedTuple

from melra.contract.operations import FileOperation
from melra.contract.task import ABSENT, Plan
from melra.effects.files.planning import content_of
from melra.workspace.diffs import diff_of_contents, is_binary
from melra_executors.editing import edited
from melra_executors.failure import Failure
from melra_executors.tree import Tree

_MAX_BYTES = 16 << 20
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# Past these a diff would keep the inbox from every other task, and nobody would read it.
_MAX_LINES, _MAX_DIFF_CHARS = 200_000, 1 << 20
_TEXT_RUN = re.compile(rb"[\t\n -~]{8,}")


class Preview(NamedTuple):
    diff: str
    # The content that the diff was made against, if it would be another diff against any other.
    base: str | None


def preview(workspace: str, plan: Plan) -> Preview | None:
    """None where there is no diff to make. The request itself is then all that is shown."""
    operation, paths = plan.request.operation, plan.effect.footprint.write
    if not (isinstance(operation, FileOperation) and operation.action in ("write", "edit") and paths):
        return None
    with suppress(OSError, Failure), closing(Tree(workspace, workspace)) as tree:
        exists = tree.status(paths[0]) is not None
        if (old := tree.read(paths[0], _MAX_BYTES) if exists else b"") is None:
            return None
        base = hashlib.sha256(old).hexdigest() if exists else ABSENT
        if operation.action == "write":
            new = content_of(operation)
            diff = _bounded_diff(paths[0], old if exists else None, new)
            return Preview(diff or f"{_diff(paths[0], b'', new)}\\ It replaces {_sized(old)}\n", base)
        edits = [edit.to_json() for edit in operation.edits or ()]
        new, _ = edited(paths[0], old, edits, _MAX_BYTES, lambda: None)
        if diff := None if is_binary(new) else _bounded_diff(paths[0], old, new):
            return Preview(diff, base if any(edit["all"] for edit in edits) else None)
    return None


def _bounded_diff(path: str, old: bytes | None, new: bytes) -> str | None:
    if max((old or b"").count(b"\n"), new.count(b"\n")) > _MAX_LINES:
        return None
    return diff if len(diff := _diff(path, old, new)) <= _MAX_DIFF_CHARS else None


def _diff(path: str, old: bytes | None, new: bytes) -> str:
    """A line that starts with a backslash is a note of ours, as in any diff."""
    names, notes = diff_of_contents(path, old and b"", b""), []
    if (old or b"") == new:
        return names + ("\\ An empty file\n" if old is None else "\\ No change: the file holds just this\n")
    # New content is taken for UTF-16 only where the file was, or a mark could disguise a script.
    if old and old.startswith(_UTF16_MARKS):
        stays = new.startswith(_UTF16_MARKS)
        with suppress(UnicodeError):
            old, new = old.decode("utf-16").encode(), new.decode("utf-16").encode() if stays else new
            notes.append("The file is UTF-16" if stays else "The file was UTF-16, and will not be")
    if is_binary(new):
        runs = b"\n".join(_TEXT_RUN.findall(new.replace(b"\0", b""))).decode().splitlines()
        said = f"Binary content, of which only runs of text are shown: {_sized(old)} -> {_sized(new)}"
        return names + "".join(f"+{line}\n" for line in runs) + f"\\ {said}\n"
    if old and is_binary(old):
        notes.append(f"It replaces binary content: {_sized(old)}")
        old = b""
    if b"\r\n" in new and _is_all_crlf(new) and _is_all_crlf(old or b""):
        old, new = old and old.replace(b"\r\n", b"\n"), new.replace(b"\r\n", b"\n")
        notes.append("Lines end in CRLF")
    return diff_of_contents(path, old, new) + "".join(f"\\ {note}\n" for note in notes)


def _is_all_crlf(content: bytes) -> bool:
    return content.count(b"\n") == content.count(b"\r\n")


def _sized(content: bytes | None) -> str:
    if content is None:
        return "nothing"
    return f"{len(content):,} bytes, sha256 {hashlib.sha256(content).hexdigest()[:16]}"
