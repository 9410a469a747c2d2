"""Look at a writer's linked worktree, make one, or take an unused one away."""

import hashlib
import os
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import trio
from pydantic import Field

from melra.contract.errors import MelraError
from melra.contract.wire import Record, Sha256, Wire
from melra.mesh.checkouts import Checkout, Done, checkout_around, is_sayable, real_path
from melra.mesh.claims import Claim, Claims, held_claims

_CLEAN = hashlib.sha256().hexdigest()
_ObjectId = Annotated[str, Field(pattern=r"^[0-9a-f]{40}([0-9a-f]{24})?$")]


class Evidence(Record):
    worktree: str
    # What Git calls the top level, and so the same folder.
    repository_root: str
    git_dir: str
    git_common_dir: str
    branch: str
    head: str
    status_sha256: str
    worktree_sha256: str
    # Sorted. Committed or not, and whatever the worktree's index, attributes and ignore rules now say.
    changed: list[str]
    # Whether `git status` prints nothing.
    is_clean: bool


class _Seen(Wire):
    branch: str
    head: _ObjectId
    status_sha256: Sha256
    worktree_sha256: Sha256
    changed: list[str]


class _Resolved(Wire):
    commit: _ObjectId


async def inspect(
    environment: Mapping[str, str], worktree: str, base: str, since: str | None = None
) -> Evidence:
    checkout = linked_worktree(environment, worktree)
    request = {"type": "inspect", "base": _revision(base), "since": since and _revision(since)}
    seen = await checkout.ask(request, _Seen)
    return Evidence(
        worktree=str(checkout.top),
        repository_root=str(checkout.top),
        git_dir=str(checkout.git_folder),
        git_common_dir=str(checkout.common),
        is_clean=seen.status_sha256 == _CLEAN,
        **dict(seen),
    )


def linked_worktree(environment: Mapping[str, str], worktree: str) -> Checkout:
    real = real_path(worktree)
    checkout = checkout_around(environment, real)
    if checkout.top != real:
        cause = f"{worktree!r} is a folder within the checkout {str(checkout.top)!r}."
        raise MelraError("worktree_not_top_level", cause, "Name the top folder of a linked worktree.")
    if checkout.git_folder == checkout.common:
        cause = f"{worktree!r} is the repository's primary checkout."
        raise MelraError("worktree_is_primary", cause, "Make a linked one, with `git worktree add`.")
    return checkout


async def resolve(environment: Mapping[str, str], checkout: Path, name: str) -> str:
    """The id of the commit that a name stands for in this checkout."""
    request = {"type": "resolve", "name": _revision(name)}
    return (await checkout_around(environment, checkout).ask(request, _Resolved)).commit


async def create(
    environment: Mapping[str, str], checkout: Path, branch: str, base: str, worktree: Path
) -> None:
    """A new branch at the commit `base`, checked out in a new folder. If this raises, neither is left."""
    found, folder, base = checkout_around(environment, checkout), real_path(str(worktree)), _revision(base)
    if not is_sayable(branch):
        cause = f"Git allows no branch named {branch[:200]!r}."
        raise MelraError("branch_name_invalid", cause, "Use a name such as `fix/login-form`.")
    if any(map(folder.is_relative_to, (found.common, found.settings.home))):
        cause = f"{str(folder)!r} lies in the repository's Git folder, or in MELRA's home."
        raise MelraError("worktree_path_invalid", cause, "Choose another.")
    async with held_claims(found.settings.home, found.common) as claims:
        if os.path.lexists(worktree) or os.path.lexists(folder):
            # Or a caller who tidies up after this refusal would discard an earlier caller's worktree.
            if (earlier := claims.find(folder, branch)) and earlier.is_finished:
                claims.drop(folder)
            raise MelraError("worktree_exists", f"{str(worktree)!r} exists already.", "Choose a new folder.")
        missing = [str(each) for each in (folder, *folder.parents) if not os.path.lexists(each)]
        claim = Claim(branch=branch, token=uuid.uuid4().hex, folders=missing)
        _make_folder(claims, claim, folder)
        try:
            await _change(found, "create", claim, base, folder)
            claims.note(folder, claim.model_copy(update={"is_finished": True}))
        except BaseException:
            # What stays is still claimed, for `discard_unused`.
            with trio.CancelScope(shield=True), suppress(MelraError):
                await _discard(found, claims, claim, base, folder)
            raise


async def discard_unused(
    environment: Mapping[str, str], checkout: Path, branch: str, base: str, worktree: Path
) -> bool:
    """Undo a `create`, whole or half done. False, and no change, if there was none or work has begun."""
    found, folder = checkout_around(environment, checkout), real_path(str(worktree))
    async with held_claims(found.settings.home, found.common) as claims:
        claim = claims.find(folder, branch)
        return claim is not None and await _discard(found, claims, claim, _revision(base), folder)


def _make_folder(claims: Claims, claim: Claim, folder: Path) -> None:
    """A sandbox can be given only a folder that exists."""
    try:
        claims.note(folder, claim)
        folder.mkdir(parents=True)
    except OSError as error:
        _remove_empty(claim.folders[1:])
        claims.drop(folder)
        cause = f"{str(folder)!r} could not be made ({error.strerror}: {error.filename})."
        raise MelraError("worktree_unwritable", cause, "Choose a folder that you can write.") from None


async def _discard(checkout: Checkout, claims: Claims, claim: Claim, base: str, folder: Path) -> bool:
    if done := await _change(checkout, "discard", claim, base, folder):
        _remove_empty(claim.folders)
        claims.drop(folder)
    return done


async def _change(checkout: Checkout, how: str, claim: Claim, base: str, folder: Path) -> bool:
    request = {
        "type": how,
        "branch": claim.branch,
        "base": base,
        "worktree": str(folder),
        "token": claim.token,
    }
    writable = [checkout.common, *([folder] if folder.is_dir() else [])]
    return (await checkout.ask(request, Done, writable=writable)).done


def _remove_empty(folders: list[str]) -> None:
    for each in folders:
        with suppress(OSError):
            os.rmdir(each)


def _revision(name: str) -> str:
    if not is_sayable(name):
        raise MelraError("ref_not_found", f"No commit can be named {name[:200]!r}.", "Check the name.")
    return name
