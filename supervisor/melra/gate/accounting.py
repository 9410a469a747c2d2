"""Whether receipts lead, change by change, from what the base has to what the tree has."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import BinaryIO, NamedTuple

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.gate.repository import Changed, State
from melra.receipts.signing import TrustedKeys
from melra_executors.failure import printable

MAX_LINKS = 1_000_000
TOO_LARGE = "export_too_large"
# A content's digest, or None for no file.
_Content = str | None
# Whether it is a symbolic link, and whether it can be run. A new file's mode is not on its receipt.
_Form = tuple[bool, bool | None]


class Standard(NamedTuple):
    """What a receipt must say for its changes to count."""

    enforced: bool
    boundaries: Collection[str]

    def shortfall(self, receipt: JsonObject) -> str | None:
        if self.enforced and receipt.get("mode") != "enforced":
            return f"in {receipt.get('mode')} mode"
        if "none" not in self.boundaries and receipt.get("boundary") not in self.boundaries:
            return f"with the boundary `{receipt.get('boundary')}`"
        return None if _changes_were_verified(receipt) else "with no verification"


class Export(NamedTuple):
    stream: BinaryIO
    trusted: TrustedKeys
    standard: Standard


def _changes_were_verified(receipt: JsonObject) -> bool:
    """A command's changes land, and are looked at, whatever its exit code."""
    looks = [item for item in receipt.get("evidence", ()) if item.get("type") == "changes_applied"]
    return all(item["passed"] for item in looks) if looks else receipt.get("status") == "verified_success"


class _Link(NamedTuple):
    recorded_at: str
    before: _Content
    after: _Content
    is_symlink: bool
    # If the change set the mode.
    executable: bool | None
    shortfall: str | None


class Ledger:
    """Of an export it keeps only the changes to these paths, so the rest may be of any length."""

    def __init__(self, changes: Sequence[Changed], standard: Standard) -> None:
        self._changes = [(printable(change.path), change) for change in changes]
        self._standard = standard
        # By path, then by host.
        self._links: dict[str, dict[str, list[_Link]]] = {path: {} for path, _ in self._changes}
        self._count = 0

    def note(self, entry: JsonObject) -> None:
        """Takes entries that have been checked, each chain's in their order."""
        if entry["type"] != "receipt":
            return
        shortfall = self._standard.shortfall(entry)
        for each in entry.get("changes", ()):
            if (chains := self._links.get(each["path"])) is None:
                continue
            self._count += 1
            if self._count > MAX_LINKS:
                cause = f"The export lists more than {MAX_LINKS:,} changes to the files that differ."
                raise MelraError(TOO_LARGE, cause, "Export again, with --since or --workspace.")
            link = _Link(
                entry["recordedAt"],
                each.get("before"),
                each.get("after"),
                each.get("type") == "symlink",
                bool(int(each["mode"], 8) & 0o100) if "mode" in each else None,
                shortfall,
            )
            chains.setdefault(entry["chain"]["id"], []).append(link)

    def unaccounted(self) -> list[JsonObject]:
        """Each path that is not accounted for, with why."""
        found = ((path, _why_not(change, self._in_order(path))) for path, change in self._changes)
        return [{"path": path, "reason": reason} for path, reason in found if reason]

    def all_unaccounted(self, reason: str) -> list[JsonObject]:
        return [{"path": path, "reason": reason} for path, _ in self._changes]

    def _in_order(self, path: str) -> list[_Link]:
        """A clock can be set back, so time orders only what different hosts did."""
        return list(heapq.merge(*self._links[path].values(), key=attrgetter("recorded_at")))


def _why_not(change: Changed, links: list[_Link]) -> str | None:
    if any(state and state.type == "submodule" for state in (change.before, change.after)):
        return "It is a submodule, whose commits no receipt lists."
    if not links:
        return "No receipt changes it."
    if _leads_there(change, (link for link in links if not link.shortfall)):
        return None
    if _leads_there(change, links):
        return f"It was changed {next(link.shortfall for link in reversed(links) if link.shortfall)}."
    return "It was also changed outside MELRA: its receipts do not lead from the base's content to this."


def _leads_there(change: Changed, links: Iterable[_Link]) -> bool:
    """What was once reached stays so, since work may have gone on after the commit, or on another branch."""
    content, form = _split(change.before)
    reached: dict[_Content, set[_Form]] = defaultdict(set, {content: {form}})
    for link in links:
        for _, was_executable in list(reached.get(link.before, ())):
            executable = was_executable if link.executable is None else link.executable
            reached[link.after].add(_form(link.after, link.is_symlink, executable))
    content, (is_symlink, executable) = _split(change.after)
    return not reached[content].isdisjoint({(is_symlink, executable), (is_symlink, None)})


def _split(state: State | None) -> tuple[_Content, _Form]:
    if state is None:
        return None, (False, None)
    return state.sha256, _form(state.sha256, state.type == "symlink", state.executable)


def _form(content: _Content, is_symlink: bool, executable: bool | None) -> _Form:
    # A link has every permission bit, so a file that takes its place with all of them shows no new mode.
    return (False, None) if content is None else (is_symlink, is_symlink or executable)
