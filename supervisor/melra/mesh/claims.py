"""Which folders `worktrees.create` has made. Each is noted first, so that a killed call can be undone."""

import fcntl
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from pydantic import ValidationError

from melra.contract.errors import MelraError
from melra.contract.wire import Record
from melra.gate.saving import save
from melra.store.home import home_unwritable

_PATIENCE_SECONDS = 900
_POLL_SECONDS = 0.02


class Claim(Record):
    branch: str
    token: str
    # Those that did not exist: the worktree's, then its parents.
    folders: list[str]
    is_finished: bool = False


class Claims:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find(self, worktree: Path, branch: str) -> Claim | None:
        with suppress(OSError, ValidationError):
            claim = Claim.model_validate_json((self._folder / _name(worktree)).read_bytes())
            return claim if claim.branch == branch else None
        return None

    def note(self, worktree: Path, claim: Claim) -> None:
        save(self._folder / _name(worktree), claim.to_text().encode())

    def drop(self, worktree: Path) -> None:
        (self._folder / _name(worktree)).unlink(missing_ok=True)


@asynccontextmanager
async def held_claims(home: Path, common: Path) -> AsyncIterator[Claims]:
    """One holder for each repository, since `git worktree add` trips over another's half-written files."""
    folder = home / "worktrees" / _name(common)
    try:
        for each in (home, folder.parent, folder):
            each.mkdir(0o700, parents=True, exist_ok=True)
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise home_unwritable(f"{folder} could not be made ({error.strerror}).") from None
    try:
        deadline = trio.current_time() + _PATIENCE_SECONDS
        while not _locks(fd):
            if trio.current_time() > deadline:
                cause = f"Another process has been making worktrees of {common} for {_PATIENCE_SECONDS} s."
                raise MelraError("repository_busy", cause, "Ask again.")
            await trio.sleep(_POLL_SECONDS)
        yield Claims(folder)
    finally:
        os.close(fd)


def _locks(fd: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _name(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
