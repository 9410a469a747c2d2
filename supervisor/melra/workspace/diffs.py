"""Show a change set as a unified diff, for the person who decides on it."""

import difflib
import hashlib
import re
from typing import Protocol

import trio

from melra.contract.errors import MelraError
from melra.workspace.changeset import ChangeSet
from melra_executors.changes import Change, Entry, same_state
from melra_executors.failure import printable

_MAX_FILE_BYTES = 4 << 20
# Padding must not hide what a protected file says.
_MAX_PROTECTED_BYTES = 64 << 20
_NOT_SHOWN = "Content not shown: "
# Matching lines is quadratic at worst. Past this a changed stretch is shown as replaced whole.
_MAX_MATCHED_LINES = 2000
_CONTEXT_LINES = 3
_NOT_TEXT = re.compile("[\0-\x08\x0e-\x1a\ufffd]")
_SAMPLE_BYTES = 1 << 20
_INDEX = re.compile(r"(^|/)[.:]git/((worktrees|modules)/[^/]+/)?index\Z")
_GIT_TYPES = {"file": 0o100000, "symlink": 0o120000, "directory": 0o040000, "other": 0}


class Source(Protocol):
    @property
    def change_set(self) -> ChangeSet: ...

    async def whole(self, sha256: str) -> bytes | None: ...


async def render_diff(source: Source, max_chars: int | None = None) -> tuple[str, bool]:
    """The diff, protected paths first, and whether it is cut at `max_chars` or leaves content out."""
    protected = set(source.change_set.protected)
    sections: list[str] = []
    length = 0
    for change in sorted(source.change_set.changes, key=lambda change: change.path not in protected):
        if same_state(change.before, change.after):
            continue
        await trio.lowlevel.checkpoint()
        sections.append(await _section(source, change, change.path in protected))
        length += len(sections[-1])
        if max_chars is not None and length > max_chars:
            return "".join(sections)[:max_chars], True
    return "".join(sections), any(f"\n{_NOT_SHOWN}" in section for section in sections)


def too_large_to_show(change_set: ChangeSet) -> MelraError | None:
    protected = set(change_set.protected)
    sizes = (after.size for path, _, after in change_set.changes if after and path in protected)
    if sum(sizes) <= _MAX_PROTECTED_BYTES:
        return None
    return MelraError(
        "protected_change_too_large",
        f"The protected files that it changed hold over {_MAX_PROTECTED_BYTES} bytes, too many to review.",
        "Leave those files alone, or have the user change them.",
    )


async def _section(source: Source, change: Change, is_protected: bool) -> str:
    before, after = change.before, change.after
    path = source.change_set.shown(change.path)
    old_name, new_name = quoted(f"a/{path}"), quoted(f"b/{path}")
    header = f"diff --git {old_name} {new_name}\n"
    if before and after:
        header += (
            "" if _mode(before) == _mode(after) else f"old mode {_mode(before)}\nnew mode {_mode(after)}\n"
        )
    elif entry := before or after:
        header += f"{'deleted' if before else 'new'} file mode {_mode(entry)}\n"
    if change.keeps_content:
        return header
    most = _MAX_PROTECTED_BYTES if is_protected else _MAX_FILE_BYTES
    old, new = await _content(source, before, most), await _content(source, after, most)
    if is_protected and _INDEX.search(change.path) and (new or b"DIRC").startswith(b"DIRC"):
        return f"{header}{_NOT_SHOWN}Git's index, which would track a hidden file differently\n"
    if is_protected and old is None:
        # What was there is not in the journal. What will be there is what matters.
        old = b""
    # A shell runs a script with a NUL in it, so one stray byte must not hide a protected file.
    if old is None or new is None or (b"\0" in old + new and not is_protected):
        return f"{header}{_NOT_SHOWN}{_described(before)} -> {_described(after)}\n"
    if old == new:
        return header
    names = f"--- {old_name if before else '/dev/null'}\n+++ {new_name if after else '/dev/null'}\n"
    return header + names + await trio.to_thread.run_sync(_hunks, _lines(old), _lines(new))


def is_binary(content: bytes) -> bool:
    """A shell runs a script with a NUL in it, so a few stray bytes must not hide one."""
    sample = content[:_SAMPLE_BYTES].decode(errors="replace")
    return not sample.startswith("#!") and _NOT_TEXT.subn("", sample)[1] > max(16, len(sample) // 4)


def diff_of_contents(path: str, old: bytes | None, new: bytes) -> str:
    """For a change that has not been staged. `old` is None where there is no file yet."""
    names = f"--- {'/dev/null' if old is None else quoted(f'a/{path}')}\n+++ {quoted(f'b/{path}')}\n"
    return names + ("" if (old or b"") == new else _hunks(_lines(old or b""), _lines(new)))


async def _content(source: Source, entry: Entry | None, max_bytes: int) -> bytes | None:
    if entry is None or not entry.sha256:
        return b""
    content = await source.whole(entry.sha256) if entry.size <= max_bytes else None
    if content is not None and hashlib.sha256(content).hexdigest() != entry.sha256:
        raise MelraError(
            "journal_corrupt", "Kept content is not what its change set names.", "Deny the task."
        )
    return content


def _lines(content: bytes) -> list[str]:
    # Escaped only once they are compared, or a byte would pass for the text that spells it.
    *whole, rest = content.decode(errors="surrogateescape").split("\n")
    return [f"{line}\n" for line in whole] + ([f"{rest}\n\\ No newline at end of file\n"] if rest else [])


def _hunks(old: list[str], new: list[str]) -> str:
    same_start = _shared_start(old, new)
    same_end = _shared_start(old[same_start:][::-1], new[same_start:][::-1])
    start, end = max(0, same_start - _CONTEXT_LINES), max(0, same_end - _CONTEXT_LINES)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    lead, tail = same_start - start, same_end - end
    old_end, new_end = len(old) - tail, len(new) - tail
    whole = ("replace", lead, old_end, lead, new_end)
    groups = [[("equal", 0, lead, 0, lead), whole, ("equal", old_end, len(old), new_end, len(new))]]
    if max(len(old), len(new)) <= _MAX_MATCHED_LINES:
        groups = [[*group] for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes()]
    text = []
    for group in groups:
        (_, old_first, _, new_first, _), (_, _, old_last, _, new_last) = group[0], group[-1]
        old_span = _span(start + old_first, old_last - old_first)
        new_span = _span(start + new_first, new_last - new_first)
        text.append(f"@@ -{old_span} +{new_span} @@\n")
        for tag, old_from, old_to, new_from, new_to in group:
            text += [(" " if tag == "equal" else "-") + line for line in old[old_from:old_to]]
            text += [] if tag == "equal" else ["+" + line for line in new[new_from:new_to]]
    return printable("".join(text))


def _shared_start(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _span(first: int, count: int) -> str:
    return f"{first + bool(count)},{count}"


def _mode(entry: Entry) -> str:
    return f"{_GIT_TYPES[entry.type] | entry.mode:06o}"


def _described(entry: Entry | None) -> str:
    if entry is None:
        return "nothing"
    return f"{entry.size} bytes, sha256 {entry.sha256}" if entry.sha256 else entry.type


def quoted(name: str) -> str:
    """Git's quoting, without which a name with a line break could forge lines of the diff."""
    if name.isprintable() and printable(name) == name and not {'"', "\\"} & set(name):
        return name
    raw = name.encode(errors="surrogateescape")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in raw) + '"'
