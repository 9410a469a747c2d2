"""What the agent of a lane may change. No policy and no approval widens it.

|                  | A writer                                    | A reviewer                  |
|------------------|---------------------------------------------|-----------------------------|
| the worktree     | its scopes, scratch folders, folders above  | nothing                     |
| the Git folder   | `_GIT_FILES` and `_GIT_FOLDERS`             | nothing                     |
| direct writes    | within its scopes                           | none                        |
| commands' writes | land whole, or not at all                   | are thrown away             |
| the network      | as the policy says                          | GET and HEAD, with no login |
"""

import hashlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from posixpath import normpath
from typing import NamedTuple

from melra.contract.effect import Effect, LaneLimits
from melra.contract.operations import FileOperation, Operation, TerminalOperation
from melra.policy import lane_refusals as refusals
from melra.policy.lane_refusals import LaneRefusal
from melra_executors.changes import FILE, LINKED, Change, ancestors, is_folder, same_state

_KINDS = ("file", "terminal", "http", "memory", "history", "system")


@dataclass(frozen=True)
class Lane:
    # Owned and shared scopes, normalised and relative to the workspace.
    writable: tuple[str, ...] = ()
    # None for a reviewer, who can change nothing.
    branch: str | None = None

    @property
    def is_reviewer(self) -> bool:
        return self.branch is None

    @property
    def limits(self) -> LaneLimits:
        return LaneLimits(writable=[] if self.is_reviewer else list(self.writable), branch=self.branch)

    @cached_property
    def places(self) -> "Places":
        return Places(self.limits.writable)


class Places:
    """Files and folders of the worktree that may be changed."""

    def __init__(self, scopes: Iterable[str], scratch: Iterable[str] = ()) -> None:
        self._scopes, self._scratch = set(scopes), set(scratch)
        self._ways = self._scratch | {
            each for top in self._scopes | self._scratch for each in ancestors(top)[:-1]
        }

    def hold(self, path: str) -> bool:
        if path == "." or is_gits(path):
            return False
        above = ancestors(path)
        return not (self._scopes.isdisjoint((path, *above)) and self._scratch.isdisjoint(above))

    def are_reached_by(self, folder: str) -> bool:
        return folder in self._ways and not is_gits(folder)

    def admit(self, change: Change) -> bool:
        return self.hold(change.path) or (
            self.are_reached_by(change.path) and _makes_or_removes_folder(change)
        )


def is_gits(path: str) -> bool:
    # Some filesystems fold case.
    return path.partition("/")[0].lower() in (".git", LINKED)


def _makes_or_removes_folder(change: Change) -> bool:
    return not (change.before and change.after) and is_folder(change.before or change.after)


def refuse_request(lane: Lane, operation: Operation, effect: Effect) -> LaneRefusal | None:
    """For what it is, whichever files it would change."""
    footprint = effect.footprint
    if operation.kind not in _KINDS:
        return refusals.not_for_lanes(operation.kind)
    if lane.is_reviewer and (what := _beyond_reviewing(operation, effect)):
        return refusals.read_only(what)
    if isinstance(operation, TerminalOperation) and _found_no_overlay(operation, effect):
        return refusals.no_overlay()
    if outside := [path for path in footprint.direct if not lane.places.hold(path)]:
        return refusals.direct_outside(outside, lane.writable)
    return None


def _found_no_overlay(operation: TerminalOperation, effect: Effect) -> bool:
    asked = map(normpath, operation.writes or ())
    return operation.action == "run" and effect.footprint.direct == ["."] and "." not in asked


def _beyond_reviewing(operation: Operation, effect: Effect) -> str | None:
    if isinstance(operation, TerminalOperation):
        if operation.action == "start":
            return "start a job"
        if fields := [
            name for name in ("writes", "hosts", "ports", "credentials") if getattr(operation, name)
        ]:
            return f"use `{fields[0]}`"
    elif effect.mutates:
        return f"use {effect.capability}"
    reaches = (effect.footprint, effect.footprint.checks)
    return "use a credential" if any(each and each.credentials for each in reaches) else None


def named_outside(places: Places, operation: FileOperation, paths: Iterable[str]) -> list[str]:
    """What a folder above a scope holds is known only when its change set is."""
    may_be_folder = operation.action in ("mkdir", "delete", "move")
    return [
        path for path in paths if not (places.hold(path) or (may_be_folder and places.are_reached_by(path)))
    ]


class GitFile(NamedTuple):
    """Regular files, which their owner can read. Through a link, Git outside would write anywhere."""

    path: str
    may: Collection[str]
    # A pattern for all that it holds, or one of the two names below.
    content: str | None = None


ITS_OWN_OBJECT, ITS_OWN_DIGEST = "the object of its name", "the content of its digest"
_ADD, _SET, _ALL = ("add",), ("add", "change"), ("add", "change", "remove")
_ID = "(?!0+\n)(?:[0-9a-f]{40}|[0-9a-f]{64})"
# Git follows `ref: …` in any file that it takes for a ref, and would move the branch named there.
_NO_SYMREF = "(?:[0-9a-f].*)?"

# The first that matches a path counts, and a path that none matches is refused. <own> is the lane's
# folder under `worktrees`. Names are listed one by one: there, a file `main` would hide that branch.
_GIT_FILES = (
    GitFile("objects/[0-9a-f]{2}/(?:[0-9a-f]{38}|[0-9a-f]{62})", _ADD, ITS_OWN_OBJECT),
    GitFile(r"lfs/objects/([0-9a-f]{2})/([0-9a-f]{2})/\1\2[0-9a-f]{60}", _ADD, ITS_OWN_DIGEST),
    GitFile("<branch>", _SET, f"{_ID}\n"),
    GitFile("logs/<branch>", _ALL),
    GitFile("<own>/HEAD", _SET, f"(?:ref: <branch>|{_ID})\n"),
    GitFile("<own>/(?:index|logs/HEAD|logs/refs/(?:bisect|rewritten)/.+)", _ALL),
    GitFile(r"<own>/sharedindex\.[0-9a-f]+", ("add", "remove")),
    GitFile("<own>/(?:ORIG|FETCH|MERGE|REBASE|REVERT|CHERRY_PICK|BISECT)_HEAD", _ALL, _NO_SYMREF),
    GitFile("<own>/(?:AUTO_MERGE|MERGE_AUTOSTASH|BISECT_EXPECTED_REV)", _ALL, _NO_SYMREF),
    GitFile("<own>/refs/(?:bisect|rewritten)/.+", _ALL, f"{_ID}\n"),
    GitFile("<own>/(?:COMMIT_EDITMSG|SQUASH_MSG|MERGE_MSG|MERGE_MODE)", _ALL),
    GitFile("<own>/BISECT_(?:START|LOG|TERMS|NAMES|RUN|ANCESTORS_OK|FIRST_PARENT)", _ALL),
    # Whoever ends a stopped rebase moves or deletes the refs that these name.
    GitFile("<own>/rebase-(?:merge|apply)/head-name", _ALL, "(?:<branch>|detached HEAD)\n"),
    GitFile("<own>/rebase-merge/refs-to-delete", _ALL, "(?:refs/rewritten/[^\n]+\n)*"),
    GitFile("<own>/rebase-merge/update-refs", ("remove",)),
    GitFile("<own>/(?:rebase-merge|rebase-apply|sequencer)/[a-z0-9_.-]+", _ALL),
    GitFile(r"<own>/(?:\w+\.lock|MERGE_RR)", ("remove",)),
)
_GIT_FOLDERS = (
    ("objects/[0-9a-f]{2}|lfs(?:/objects(?:/[0-9a-f]{2}){0,2})?", _ADD),
    ("logs|(?:logs/)?<above-branch>", _ADD),
    ("<own>/(?:logs|(?:logs/)?refs(?:/(?:bisect|rewritten)(?:/.+)?)?)", ("add", "remove")),
    ("<own>/(?:rebase-merge|rebase-apply|sequencer)", ("add", "remove")),
)
# Git writes these unasked, and does without them. A recorded resolution would settle others' conflicts,
# and Git crashes on a MERGE_RR that names a record which is not there.
_LEFT_OUT = re.compile(
    f"{LINKED}/(?:rr-cache|worktrees/[^/]+/MERGE_RR|lfs/(?:tmp|cache|logs|incomplete))(?:/.*)?", re.DOTALL
)
# What deleting any ref leaves where there was no `packed-refs`.
_NO_PACKED_REFS = hashlib.sha256(b"# pack-refs with: peeled fully-peeled sorted \n").hexdigest()


class GitRules:
    def __init__(self, branch: str, worktree: str) -> None:
        ref = f"refs/heads/{branch}"
        self._names = {
            "own": re.escape(f"worktrees/{worktree}"),
            "branch": re.escape(ref),
            "above-branch": f"(?:{'|'.join(map(re.escape, ancestors(ref)[:-1]))})",
        }
        self._files = [(self.pattern(rule.path), rule) for rule in _GIT_FILES]
        self._folders = [(self.pattern(path), may) for path, may in _GIT_FOLDERS]

    def pattern(self, text: str) -> re.Pattern[str]:
        return re.compile(re.sub("<([a-z-]+)>", lambda name: self._names[name[1]], text), re.DOTALL)

    def admitting(self, change: Change) -> GitFile | None:
        """The rule under which a change in the Git folder may land, if its content is as that says."""
        _, before, after = change
        path = change.path.removeprefix(f"{LINKED}/")
        verb = "add" if before is None else "remove" if after is None else "change"
        if _makes_or_removes_folder(change):
            listed = any(pattern.fullmatch(path) and verb in may for pattern, may in self._folders)
            return GitFile(path, (verb,)) if listed and (after is None or after.mode >= 0o700) else None
        if is_folder(before) or (after and (after.type != FILE or after.mode < 0o400)):
            return None
        rule = next((rule for pattern, rule in self._files if pattern.fullmatch(path)), None)
        return rule if rule and verb in rule.may else None


def is_left_out(lane: Lane, change: Change) -> bool:
    """Neither landed nor refused. Git and formatters give new times to files that they do not change."""
    path, before, after = change
    if same_state(before, after):
        return not lane.places.hold(path)
    if path == f"{LINKED}/packed-refs":
        return before is None and after is not None and after.sha256 == _NO_PACKED_REFS
    # The lane's own MERGE_RR may go, if it has one from before.
    return bool(_LEFT_OUT.fullmatch(path)) and not (after is None and path.endswith("/MERGE_RR"))
