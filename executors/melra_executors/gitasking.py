"""Git in one checkout, for the mesh: with no hooks, and with bounds on what it may say."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from melra_executors.failure import Failure
from melra_executors.gitrunning import Said, git

MAX_OUTPUT_BYTES = 128 << 20
LINK, SUBMODULE, FILE, PROGRAM = "120000", "160000", "100644", "100755"
_SETTINGS = {
    "core.hooksPath": os.devnull,
    # It lies among the objects, and could give a commit other parents.
    "core.commitGraph": "false",
}


class Tracked(NamedTuple):
    mode: str
    id: str


class Git:
    def __init__(self, folder: str, environment: dict[str, str], pulse: Callable[[], None]) -> None:
        self.folder, self.environment, self.pulse = folder, environment, pulse

    def at(self, folder: str, **variables: str) -> Git:
        return Git(folder, self.environment | variables, self.pulse)

    def attempt(
        self, *arguments: str, given: bytes = b"", sink: Callable[[bytes], object] | None = None
    ) -> Said:
        out = bytearray()

        def keep(piece: bytes) -> None:
            out.extend(piece)
            if len(out) > MAX_OUTPUT_BYTES:
                cause = f"`git {arguments[0]}` printed more than {MAX_OUTPUT_BYTES >> 20} MiB."
                raise Failure("worktree_too_large", cause, "Remove or ignore what is not source.")

        settings = [word for key, value in _SETTINGS.items() for word in ("-c", f"{key}={value}")]
        try:
            said = git(
                [*settings, *arguments],
                self.folder,
                self.environment,
                self.pulse,
                given=given,
                sink=sink or keep,
            )
        except Failure as failure:
            if failure.code == "gate_git_missing":
                raise Failure("git_missing", "There is no Git on PATH.", "Install it.") from None
            if failure.code == "gate_git_timed_out":
                cause = f"`git {arguments[0]}` did not finish in {self.folder}."
                raise Failure("git_timed_out", cause, "Try it there by hand.") from None
            raise
        return said._replace(out=bytes(out))

    def run(
        self, *arguments: str, given: bytes = b"", sink: Callable[[bytes], object] | None = None
    ) -> bytes:
        said = self.attempt(*arguments, given=given, sink=sink)
        if said.code:
            raise failed(said)
        return said.out

    def line(self, *arguments: str) -> str | None:
        """None if Git says no."""
        said = self.attempt(*arguments)
        return None if said.code else os.fsdecode(said.out).removesuffix("\n")

    def rows(self, *arguments: str, given: Iterable[str] = ()) -> list[str]:
        """For a command with `-z`."""
        out = self.run(*arguments, given=os.fsencode("".join(f"{each}\0" for each in given)))
        return os.fsdecode(out).split("\0")[:-1]

    def commit(self, name: str) -> str:
        said = self.attempt("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        if "is ambiguous" in said.error:
            cause = f"{name!r} names more than one thing, such as a tag and a branch."
            fix = "Give it in full, as in refs/remotes/origin/main, or give the commit's id."
            raise Failure("ref_ambiguous", cause, fix)
        if (
            "alternate" in said.error
            or "not a git repository" in said.error
            or "config" in said.error.split()
        ):
            raise failed(said)
        # `^main` is a revision too, and Git prints it with its sign.
        if said.code or not (commit := said.out.decode(errors="replace").strip()).isalnum():
            cause = f"The repository has no commit {name!r}."
            raise Failure("ref_not_found", cause, "Check the name, or fetch it: `git fetch origin BRANCH`.")
        return commit

    def tree(self, commit: str) -> dict[str, Tracked]:
        found = {}
        for row in self.rows("ls-tree", "-r", "-z", "--full-tree", commit):
            about, _, path = row.partition("\t")
            mode, _, name = about.split(" ")
            if not {"", ".", ".."}.isdisjoint(path.split("/")):
                cause = f"The commit {commit} has the path {path[:200]!r}, which no checkout may have."
                raise Failure("worktree_tree_invalid", cause, "Drop that commit; `git fsck` says more.")
            found[path] = Tracked(mode, name)
        return found

    def blobs(self, ids: Iterable[str]) -> dict[str, bytes]:
        wanted, found, at = list(dict.fromkeys(ids)), {}, 0
        out = self.run("cat-file", "--batch", given="\n".join(wanted).encode()) if wanted else b""
        for each in wanted:
            start = out.index(b"\n", at) + 1
            if not (size := out[at : start - 1].rpartition(b" ")[2]).isdigit():
                raise failed(Said(1, b"", f"the object {each} is missing"))
            found[each], at = out[start : start + int(size)], start + int(size) + 1
        return found


def failed(said: Said) -> Failure:
    fix = "Try `git status` there by hand."
    if "alternate" in said.error:
        fix = "The clone borrows its objects from another. Run `git repack -a -d`, and drop its alternates."
    return Failure("git_failed", f"Git failed ({' '.join(said.error.splitlines()) or said.code}).", fix)
