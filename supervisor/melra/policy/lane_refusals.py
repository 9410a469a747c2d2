"""Why a lane may not do something, and what to do instead. Short, since a tool's `note` is cut to fit."""

import re
from collections.abc import Sequence

from melra.contract.errors import MelraError
from melra_executors.changes import LINKED
from melra_executors.failure import printable

_PATHS_NAMED = 3

# By the path in the Git folder. The first that matches any refused path is given.
_INSTEAD = (
    (
        "(logs/)?refs/stash",
        "The stash is shared. Commit the work, and take that back with `git reset HEAD~`.",
    ),
    ("objects/pack.*|packed-refs", "Leave `git gc`, `repack`, `pack-refs` and `fetch` to the coordinator."),
    ("(logs/)?refs/remotes.*|shallow", "Leave `git fetch`, `pull` and `push` to the coordinator."),
    ("(logs/)?refs/(tags|notes|replace).*", "Tags, notes and replacements are shared. Ask the coordinator."),
    ("(worktrees/[^/]+/)?config.*", "Give settings to one command, as `git -c name=value`."),
    ("hooks.*", "Hooks are shared. Install packages without them, as with HUSKY=0 or --ignore-scripts."),
    ("(worktrees/[^/]+/)?reftable.*", "A lane cannot commit where refs are kept in a reftable."),
    ("(worktrees/[^/]+/)?modules.*", "Submodules are not a lane's to change. Ask the coordinator."),
    (".*/update-refs", "Rebase with `--no-update-refs`."),
    (".*/sparse-checkout", "Keep the whole checkout."),
    ("(logs/)?refs/heads.*|.*/HEAD", "Stay on your branch, and move it with `git commit` or `git reset`."),
)
_ONLY_COMMIT = "A lane can only add objects and move its own branch. Ask the coordinator for the rest."


class LaneRefusal(MelraError):
    """A denial that nobody is asked about."""


def outside_scopes(paths: Sequence[str], scopes: Sequence[str]) -> LaneRefusal:
    return LaneRefusal(
        "lane_path_outside_scopes",
        f"Outside this lane's scopes: {_some(paths)}. No change was applied.",
        f"Change only {_some(scopes)}, and keep temporary files in /tmp. Ask the coordinator for the rest.",
    )


def staged_outside(paths: Sequence[str], scopes: Sequence[str]) -> LaneRefusal:
    return LaneRefusal(
        "lane_staged_outside_scopes",
        f"Staged outside this lane's scopes: {_some(paths)}. No change was applied.",
        f"Give `git add`, `rm` and `reset` only paths in {_some(scopes)}.",
    )


def direct_outside(paths: Sequence[str], scopes: Sequence[str]) -> LaneRefusal:
    return LaneRefusal(
        "lane_path_outside_scopes",
        f"It could write {_some(paths)} directly, which is outside this lane's scopes, so nothing ran.",
        f"Name in `writes` only paths in {_some(scopes)}, or leave it out.",
    )


def in_git_folder(paths: Sequence[str]) -> LaneRefusal:
    below = [path.removeprefix(f"{LINKED}/") for path in paths]
    named, fix = below, _ONLY_COMMIT
    for pattern, instead in _INSTEAD:
        if matching := [path for path in below if re.fullmatch(pattern, path)]:
            named, fix = list(dict.fromkeys([*matching, *below])), instead
            break
    return LaneRefusal(
        "lane_git_refused", f"A lane may not change Git's {_some(named)} so. No change was applied.", fix
    )


def false_object(path: str) -> LaneRefusal:
    return LaneRefusal(
        "lane_git_object_invalid",
        f"{_some([path.removeprefix(f'{LINKED}/')])} is not what its name says. No change was applied.",
        "Let Git write its objects.",
    )


def objects_too_large(limit: int) -> LaneRefusal:
    return LaneRefusal(
        "lane_git_objects_too_large",
        f"The new objects unpack to more than {limit} bytes. No change was applied.",
        "Add the files in smaller steps.",
    )


def read_only(what: str) -> LaneRefusal:
    return LaneRefusal(
        "lane_read_only",
        f"A reviewer changes nothing, and cannot {what}.",
        "Read, run commands, and say in your answer what should change.",
    )


def no_overlay() -> LaneRefusal:
    return LaneRefusal(
        "lane_needs_overlay",
        "This machine gives commands no overlay, so their writes could not be kept to the lane. Nothing ran.",
        "The operator can run `melra doctor`, which says what is missing.",
    )


def not_for_lanes(kind: str) -> LaneRefusal:
    return LaneRefusal(
        f"lane_operation_refused:{kind}", f"A lane has no {kind} effects.", "Ask the coordinator."
    )


def _some(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _PATHS_NAMED} more" if len(paths) > _PATHS_NAMED else ""
    return ", ".join(repr(printable(path)) for path in paths[:_PATHS_NAMED]) + more or "no path"
