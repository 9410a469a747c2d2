"""The decision on a change set, once it is known."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from melra.policy.model import Policy
from melra_executors.changes import Change, within


class Objection(NamedTuple):
    reason: str
    paths: list[str]


def object_to_changes(
    policy: Policy,
    changes: Sequence[Change],
    protected: Collection[str],
    shown: Collection[str],
    *,
    unasked_and_final: bool = False,
) -> Objection | None:
    """Why a person must see a set before it lands, if one must.

    `shown` are paths that a person has approved changing by name. That covers removing what they
    hold, but not what a moved folder brings with it. `unasked_and_final` is for a set that nobody
    approved and that turns out to be beyond undoing.
    """
    if policy.unhinged:
        return None
    guarded = set(protected)
    unseen = [
        path
        for path, _, after in changes
        if path in guarded
        and not any(within(each, path) or (after is None and within(path, each)) for each in shown)
    ]
    if unseen:
        return Objection("protected_path_changed", unseen)
    lost = [change.path for change in changes] if unasked_and_final else []
    return Objection("changes_cannot_be_undone", lost) if lost else None
