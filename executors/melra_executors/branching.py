"""Make a branch with its linked worktree, or take both away again.

All that is made carries the maker's token from its first moment: the branch in its reflog, and the worktree
as the reason for its lock. So whatever a killed maker left can be told from anybody else's.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from melra_executors.changes import ancestors
from melra_executors.dirt import Dirt
from melra_executors.failure import Failure
from melra_executors.gitasking import Git, failed
from melra_executors.removal import remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

# In the worktree's own Git folder. The lock becomes the other, once all files are there.
_LOCKED, _MADE = "locked", "melra-made"


class Branching:
    def __init__(self, git: Git, setup: Message, request: Message) -> None:
        self._git, self._setup, self._common = git, setup, Path(setup["common"])
        self._branch, self._base, self._folder = request["branch"], request["base"], request["worktree"]
        self._ref, self._token = f"refs/heads/{self._branch}", f"melra: made as {request['token']}"

    def create(self) -> Message:
        git, branch = self._git, self._branch
        if (
            branch in ("HEAD", "@")
            or branch.startswith("-")
            or git.attempt("check-ref-format", self._ref).code
        ):
            cause = f"Git allows no branch named {branch!r}."
            raise Failure("branch_name_invalid", cause, "Use a name such as `fix/login-form`.")
        base = git.commit(self._base)
        # The empty old value makes this fail if the branch exists, even since a moment ago.
        said = git.attempt(
            "update-ref", "--no-deref", "--create-reflog", "-m", self._token, self._ref, base, ""
        )
        if said.code and " exists" in said.error and ".lock" not in said.error:
            cause = f"There is a branch {branch!r} already, or one whose name leaves no room for it."
            raise Failure("branch_exists", cause, "Choose another name, or start a writer on its worktree.")
        if said.code:
            raise failed(said)
        git.run("worktree", "add", "--no-checkout", "--lock", "--reason", self._token, self._folder, branch)
        # There is no network, so a large file that was never fetched stays a pointer.
        git.at(self._folder, GIT_LFS_SKIP_DOWNLOAD_ERRORS="1").run(
            "reset", "--hard", "--quiet", "--no-recurse-submodules"
        )
        if own := self._own_folder(_LOCKED):
            (own / _LOCKED).rename(own / _MADE)
        return {"done": True}

    def discard(self) -> Message:
        """Each step leaves a state from which this can start again."""
        git, made = self._git, self._own_folder(_MADE)
        own, base = made or self._own_folder(_LOCKED), git.line("rev-parse", "--verify", "--quiet", self._ref)
        notes = git.line("reflog", "show", "--format=%H %gs", self._ref, "--") if base else None
        began, _, note = (notes or "").rpartition("\n")[2].partition(" ")
        has_branch = note == self._token
        if has_branch and not base == began == git.line("rev-parse", "--verify", f"{self._base}^{{commit}}"):
            return {"done": False}
        has_folder = os.path.isdir(self._folder)
        if made and not (has_branch and self._is_unused(made, began)):
            return {"done": False}
        if has_folder and not made and not self._is_half_made(own, began):
            return {"done": False}
        if has_branch and self._is_checked_out_besides(own):
            return {"done": False}
        if made:
            (made / _MADE).rename(made / _LOCKED)
        for entry in list(os.scandir(self._folder)) if has_folder else ():
            if entry.is_dir(follow_symlinks=False):
                remove_tree(entry.path, pulse=git.pulse)
            else:
                os.unlink(entry.path)
        self._remove_own(own)
        if has_branch:
            git.run("update-ref", "--no-deref", "-d", self._ref, began)
        elif base is None:
            self._remove_unborn_branch()
        return {"done": True}

    def _own_folder(self, marker: str) -> Path | None:
        return next((each for each in self._all_own() if _text(each / marker) == self._token), None)

    def _all_own(self) -> list[Path]:
        with suppress(FileNotFoundError):
            return list((self._common / "worktrees").iterdir())
        return []

    def _is_checked_out_besides(self, own: Path | None) -> bool:
        others = [each for each in (self._common, *self._all_own()) if each != own]
        return any(_text(each / "HEAD") == f"ref: {self._ref}" for each in others)

    def _is_unused(self, own: Path, base: str) -> bool:
        """An ignored file counts too: it may be the only copy of something."""
        git, pointer = self._git.at(self._folder), os.path.normpath(own / _text(own / "gitdir"))
        if (own / _LOCKED).exists() or pointer != f"{self._folder}/.git":
            return False
        if not os.path.isdir(self._folder):
            return _text(own / "HEAD") == f"ref: {self._ref}"
        if git.line("rev-parse", "--absolute-git-dir") != str(own):
            return False
        if git.line("symbolic-ref", "--quiet", "HEAD") != self._ref:
            return False
        untracked = git.rows("ls-files", "--others", "--exclude-standard", "-z")
        dirt = Dirt(git, self._setup, base, base)
        unignored = {folder for path in untracked for folder in ancestors(path.rstrip("/"))}
        return not (any(dirt.strays(unignored)) or dirt.edited() or (own / "modules").exists())

    def _is_half_made(self, own: Path | None, base: str) -> bool:
        """Files may be missing or cut short, but none is there that Git would not have put there."""
        if own is None or not base:
            return not os.listdir(self._folder)
        return not any(
            Dirt(self._git.at(self._folder, GIT_DIR=str(self._common)), self._setup, base, base).strays(set())
        )

    def _remove_own(self, own: Path | None) -> None:
        if own:
            for entry in own.iterdir():
                if entry.is_dir() and not entry.is_symlink():
                    remove_tree(str(entry))
                elif entry.name != _LOCKED:
                    entry.unlink()
            (own / _LOCKED).unlink()
        # Git makes the folder a moment before it writes the lock there.
        for each in self._all_own():
            with suppress(OSError):
                if os.listdir(each) == [_LOCKED] and not _text(each / _LOCKED):
                    (each / _LOCKED).unlink()
                each.rmdir()
        with suppress(OSError):
            (self._common / "worktrees").rmdir()

    def _remove_unborn_branch(self) -> None:
        """A Git that is killed between the reflog and the branch leaves the reflog, and its lock."""
        if _text(log := self._common / "logs" / self._ref).endswith(self._token):
            (self._common / f"{self._ref}.lock").unlink(missing_ok=True)
            log.unlink()


def _text(path: Path) -> str:
    with suppress(OSError, ValueError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return os.fsdecode(file.read(1 << 16) or b"").strip()
    return ""
