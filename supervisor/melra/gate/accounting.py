"""Whether receipts lead, change by change, from what the base has to what the tree has."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from melra.contract.canonical import JsonObject
from melra.gate.repository import Changed, State
from melra_executors.failure import printable

# A content's digest, or None for no file.
_Content = str | None


class Standard(NamedTuple):
    """What a receipt must say for its changes to count."""

    enforced: bool
    boundaries: Collection[str]

    def shortfall(self, receipt: JsonObject) -> str | None:
        if self.enforced and receipt.get("mode") != "enforced":
            return f"in {receipt.get('mode')} mode"
        if "none" not in self.boundaries and receipt.get("boundary") not in self.boundaries:
            return f"with the boundary `{receipt.get('boundary')}`"
        return None if changes_were_verified(receipt) else "with no verification"


def changes_were_verified(receipt: JsonObject) -> bool:
    """A command's changes land, and are looked at, whatever its exit code."""
    looks = [item for item in receipt.get("evidence", ()) if item.get("type") == "changes_applied"]
    return all(item["passed"] for item in looks) if looks else receipt.get("status") == "verified_success"


class _Link(NamedTuple):
    before: _Content
    after: _Content
    is_link: bool
    # If the change set the mode.
    executable: bool | None
    shortfall: str | None


def unaccounted(
    changes: Sequence[Changed], receipts: Iterable[JsonObject], standard: Standard
) -> list[JsonObject]:
    """Each path that is not accounted for, with why. The receipts have been checked."""
    links: dict[str, list[_Link]] = {printable(change.path): [] for change in changes}
    for receipt in sorted(receipts, key=_when):
        shortfall = standard.shortfall(receipt)
        for each in receipt.get("changes", ()):
            if each["path"] in links:
                executable = bool(int(each["mode"], 8) & 0o100) if "mode" in each else None
                link = _Link(
                    each.get("before"),
                    each.get("after"),
                    each.get("type") == "symlink",
                    executable,
                    shortfall,
                )
                links[each["path"]].append(link)
    found = ((printable(change.path), _why_not(change, links[printable(change.path)])) for change in changes)
    return [{"path": path, "reason": reason} for path, reason in found if reason]


def _when(receipt: JsonObject) -> tuple[str, int]:
    return receipt["recordedAt"], receipt["chain"]["sequence"]


def _why_not(change: Changed, links: list[_Link]) -> str | None:
    if any(state and state.type == "submodule" for state in (change.before, change.after)):
        return "It is a submodule, whose commits no receipt lists."
    if _leads_there(change, [link for link in links if not link.shortfall]):
        return None
    if not links:
        return "No receipt changes it."
    if _leads_there(change, links):
        return f"It was changed {next(link.shortfall for link in links if link.shortfall)}."
    return "It was also changed outside MELRA: its receipts do not lead from the base's content to this."


def _leads_there(change: Changed, links: list[_Link]) -> bool:
    # A content, whether that is a link's, and whether it can be run. A new file's mode is not on its receipt.
    reached: set[tuple[_Content, bool, bool | None]] = {_as_reached(change.before)}
    for link in links:
        for content, _, executable in [each for each in reached if each[0] == link.before]:
            mode = link.executable if link.executable is not None else executable if content else None
            reached.add((link.after, link.is_link, mode) if link.after else _as_reached(None))
    content, is_link, executable = _as_reached(change.after)
    return any((content, is_link, mode) in reached for mode in (executable, None, *[True] * is_link))


def _as_reached(state: State | None) -> tuple[_Content, bool, bool | None]:
    return (state.sha256, state.type == "symlink", state.executable) if state else (None, False, None)
