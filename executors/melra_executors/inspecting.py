"""A linked worktree's evidence: where it stands, and the two digests that a coordinator can compute too."""

from __future__ import annotations

import codecs
import hashlib
import os
import stat

from melra_executors.dirt import Dirt
from melra_executors.failure import Failure, printable
from melra_executors.gitasking import Git, failed

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

MAX_CHANGED = 100_000
_MAX_CHANGED_CHARS = 5_000_000
_BRANCHES = "refs/heads/"


class _Digest:
    """What Git prints counts as UTF-8, with U+FFFD for all that is not."""

    def __init__(self) -> None:
        self.sha256 = hashlib.sha256()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add_output(self, git: Git, *arguments: str) -> None:
        git.run(*arguments, sink=lambda piece: self.add_text(self._decoder.decode(piece)))
        self.add_text(self._decoder.decode(b"", final=True))

    def add_text(self, text: str) -> None:
        self.sha256.update(text.encode())


def inspect(git: Git, setup: Message, request: Message) -> Message:
    top = os.fsdecode(git.run("rev-parse", "--show-toplevel")).removesuffix("\n")
    if os.path.realpath(top) != git.folder:
        cause = f"Git takes {top!r}, and not {git.folder!r}, for the top of the worktree."
        raise Failure("worktree_not_top_level", cause, "Unset core.worktree in its configuration.")
    # Not `--short`, which gives `heads/main` once there is a tag `main`.
    if not (ref := git.line("symbolic-ref", "--quiet", "HEAD") or "").startswith(_BRANCHES):
        cause = f"HEAD in {git.folder!r} is on no branch."
        raise Failure("worktree_detached", cause, "Run `git switch BRANCH` there.")
    head, base = git.commit("HEAD"), git.commit(request["base"])
    said = git.attempt("merge-base", "--is-ancestor", base, head)
    if said.code == 1:
        cause = f"The base, {base}, is not an ancestor of HEAD, {head}."
        raise Failure("base_not_ancestor", cause, "Name the commit from which the branch began.")
    if said.code:
        raise failed(said)
    status = _Digest()
    status.add_output(git, "status", "--porcelain=v1", "--untracked-files=all")
    untracked = git.rows("ls-files", "--others", "--exclude-standard", "-z")
    since = git.commit(request["since"]) if request["since"] else base
    return {
        "branch": printable(ref.removeprefix(_BRANCHES)),
        "head": head,
        "statusSha256": status.sha256.hexdigest(),
        "changed": _listed(Dirt(git, setup, since, head).changed(untracked) | _touched(git, since, head)),
        "worktreeSha256": _worktree_digest(git, base, untracked),
    }


def _touched(git: Git, since: str, head: str) -> set[str]:
    """By any commit, against each parent. `merge -s ours` changes no file, yet undoes a branch."""
    each_parent = ("--diff-merges=separate", "--root", "--no-renames", "--ignore-submodules=none")
    plain = ("--format=", "--name-only", "-z", "--no-show-signature", "--no-relative")
    return set(filter(None, git.rows("log", *each_parent, *plain, f"{since}..{head}", "--")))


def _listed(changed: set[str]) -> list[str]:
    if len(changed) > MAX_CHANGED or sum(map(len, changed)) > _MAX_CHANGED_CHARS:
        cause = f"Over {MAX_CHANGED:,} paths have changed, or their names are over 5 MB together."
        raise Failure("worktree_too_large", cause, "Check the base, and remove what is not source.")
    return sorted(map(printable, changed))


def _worktree_digest(git: Git, base: str, untracked: list[str]) -> str:
    digest = _Digest()
    digest.add_text("herdr-worktree-v1\0tracked\0")
    digest.add_output(git, "diff", "--binary", "--full-index", "--no-ext-diff", base, "--")
    for path in sorted(untracked, key=lambda each: _as_text(each).encode("utf-16-be")):
        digest.add_text(f"untracked\0{_as_text(path)}\0")
        mode = os.lstat(place := f"{git.folder}/{path}").st_mode
        if stat.S_ISLNK(mode):
            digest.add_text(f"symlink\0{_as_text(os.readlink(place))}")
        elif stat.S_ISREG(mode):
            digest.add_text("file\0")
            with open(place, "rb", buffering=0) as file:
                while piece := file.read(1 << 16):
                    digest.sha256.update(piece)
                    git.pulse()
        else:
            cause = f"The untracked {printable(path)!r} is not a file or a link, but perhaps a repository."
            raise Failure("worktree_entry_unsupported", cause, "Move it out of the worktree, or ignore it.")
    return digest.sha256.hexdigest()


def _as_text(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
