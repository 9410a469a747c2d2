"""Writers' scopes, and which writers can work side by side. Pure."""

import posixpath
from collections.abc import Iterable, Sequence
from itertools import product

from melra.contract.errors import MelraError
from melra.mesh.records import AgentLease
from melra_executors.changes import within

# Locked scopes may overlap each other, and so may shared ones.
_CLASHES = [pair for pair in product(("owned", "shared", "locked"), repeat=2) if pair[0] != pair[1]]


def normalised(scopes: Iterable[str]) -> list[str]:
    return sorted(set(map(_scope, scopes)))


def _scope(text: str) -> str:
    path = posixpath.normpath(text or ".")
    is_outside = text.startswith("/") or ".." in text.split("/") or ".git" in path.lower().split("/")
    if path == "." or is_outside or not text.isprintable() or set(text) & set("\\*?[]{}"):
        raise MelraError(
            "scope_invalid",
            f"{text[:200]!r} is not a scope.",
            "Name a file or a folder below the top of the repository, with no pattern, `..` or `.git`.",
        )
    return path


def _overlap(ones: Sequence[str], others: Sequence[str]) -> tuple[str, str] | None:
    return next(((a, b) for a, b in product(ones, others) if within(a, b) or within(b, a)), None)


def _of(lease: AgentLease, kind: str) -> list[str]:
    return {"owned": lease.owned_scopes, "shared": lease.shared_scopes, "locked": lease.locked_scopes}[
        kind
    ] or []


def refuse_unsound(new: AgentLease) -> None:
    if new.branch in [each.strip() for each in new.protected_branches or ()]:
        raise MelraError("branch_protected", f"{new.branch} is protected.", "Give the writer its own branch.")
    for mine, other in _CLASHES:
        if found := _overlap(_of(new, mine), _of(new, other)):
            cause = f"Its {mine} scope {found[0]!r} overlaps its {other} scope {found[1]!r}."
            raise MelraError("scope_conflict", cause, "List a path under one of them.")


def refuse_conflicts(new: AgentLease, retained: Iterable[AgentLease]) -> None:
    for old in retained:
        if old.lease_type != "writer" or old.git_common_dir != new.git_common_dir:
            continue
        fix = f"Release {old.agent_name}, of the controller {old.controller_id}, or choose another."
        for what, is_same in (
            ("worktree", old.worktree == new.worktree),
            ("branch", old.branch == new.branch),
        ):
            if is_same:
                raise MelraError(f"{what}_leased", f"{old.agent_name} has that {what}.", fix)
        for mine, theirs in (("owned", "owned"), *_CLASHES):
            if found := _overlap(_of(new, mine), _of(old, theirs)):
                cause = f"The {mine} scope {found[0]!r} overlaps {old.agent_name}'s {theirs} {found[1]!r}."
                raise MelraError("scope_conflict", cause, fix)


def outside(lease: AgentLease, paths: Iterable[str]) -> list[str]:
    writable = [*_of(lease, "owned"), *_of(lease, "shared")]
    return [path for path in paths if not any(within(path, scope) for scope in writable)]
