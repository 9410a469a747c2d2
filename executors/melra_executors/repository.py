"""The executor that reads a repository for the gate.

A repository's configuration can make Git run programs. So one sandbox asks Git in the checkout, and is
believed about nothing but names and advice. Another reads the objects, and never sees that configuration.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress

from melra_executors import linux, processes
from melra_executors.failure import Failure
from melra_executors.gitrunning import Said, git
from melra_executors.pipe import Pipe, SupervisorGone

TYPE_CHECKING = False
if TYPE_CHECKING:
    from melra_executors.pipe import Message

_PATHS_LISTED = 20


def main() -> None:
    pipe = Pipe.from_stdin()
    processes.refuse_signals()
    linux.prctl(linux.PR_SET_DUMPABLE, 0)
    with suppress(SupervisorGone):
        setup = pipe.receive()[0]
        pipe.send({"type": "ready", "landlock": 0})
        if setup["libraries"]:
            sys.path.append(setup["libraries"])
            # pygit2 will not load with nowhere to look for certificates, though it needs none here.
            os.environ["SSL_CERT_DIR"] = "/tmp"
            from melra_executors.commits import Commits

            pipe.answer_each(Commits(setup, pipe.pulse).answer)
        else:
            pipe.answer_each(_Checkout(setup, pipe.pulse).answer)
    os._exit(0)


class _Checkout:
    def __init__(self, setup: Message, pulse: Callable[[], None]) -> None:
        self._setup = setup
        self._pulse = pulse

    def answer(self, request: Message) -> tuple[Message, bytes]:
        if request["type"] == "resolve":
            return {"commit": self._resolve(request["name"])}, b""
        return self._status(), b""

    def _git(self, *arguments: str) -> Said:
        return git(list(arguments), self._setup["workspace"], self._setup["env"], self._pulse)

    def _resolve(self, name: str) -> str:
        said = self._git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        commit = said.out.decode(errors="replace").strip()
        if len(commit) == 64:
            raise Failure(
                "gate_repository_unsupported",
                "The repository names its objects by SHA-256, which the gate cannot read.",
                "Use a repository in Git's usual format.",
            )
        if "is ambiguous" in said.error:
            raise Failure(
                "gate_ref_ambiguous",
                f"{name!r} names more than one thing, such as a tag and a branch.",
                "Give it in full, as in refs/remotes/origin/main, or give the commit's id.",
            )
        # `^main` is a revision too, and Git prints it with its sign.
        if said.code == 0 and commit.isalnum():
            return commit
        if said.code and ("Needed a single revision" not in said.error or "alternate" in said.error):
            raise _unreadable(said)
        fix = "Commit first." if name == "HEAD" else "Check the name, or fetch it: `git fetch origin BRANCH`."
        if name != "HEAD" and self._git("rev-parse", "--is-shallow-repository").out.startswith(b"true"):
            fix = "The clone is shallow. Run `git fetch --depth=1 origin BRANCH`, then use FETCH_HEAD."
        raise Failure("gate_ref_not_found", f"The repository has no commit {name!r}.", fix)

    def _status(self) -> Message:
        listing = "--untracked-files=normal", "--ignore-submodules=untracked"
        said = self._git("status", "--porcelain=v1", "-z", "--no-renames", *listing)
        if said.code:
            raise _unreadable(said)
        rows = [(row.startswith(b"??"), os.fsdecode(row[3:])) for row in said.out.split(b"\0") if row]
        return {
            name: [path for is_new, path in rows if is_new == wanted][:_PATHS_LISTED]
            for name, wanted in (("modified", False), ("untracked", True))
        }


def _unreadable(said: Said) -> Failure:
    return Failure(
        "gate_repository_unreadable",
        f"Git could not read the repository ({' '.join(said.error.splitlines())}).",
        "Clone it anew. After `git clone --shared` or `--reference`, `git repack -a -d` is enough.",
    )
