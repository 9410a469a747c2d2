"""Who sees what. Every scope is one owner's; a claimed identity only divides what that owner has.

| Scope                   | The same owner sees it                                       |
|-------------------------|--------------------------------------------------------------|
| `task`                  | in this workspace, under the same identity                   |
| `session`               | in this workspace, under the same `session` links            |
| `workspace`             | in this workspace                                            |
| `project`, `procedural` | in every worktree of this repository                         |
| `user`                  | everywhere                                                   |
"""

from pathlib import Path
from typing import NamedTuple

from melra.contract.canonical import digest
from melra.contract.operations import Scope
from melra.contract.request import Identity
from melra.sandbox.backend import LinkedGit
from melra.store.memory_shelf import Address


class Standpoint(NamedTuple):
    owner: str
    workspace: str
    project: str
    identity: Identity

    def address(self, scope: Scope) -> Address:
        match scope:
            case "task":
                return Address(self.owner, self.workspace, scope, digest(str(self.identity)))
            case "session":
                links = (*self.identity.on_behalf_of, self.identity.principal)
                sessions = [link.id for link in links if link.kind == "session"]
                return Address(self.owner, self.workspace, scope, digest(sessions))
            case "workspace":
                return Address(self.owner, self.workspace, scope)
            case "project" | "procedural":
                return Address(self.owner, self.project, scope)
            case "user":
                return Address(self.owner, "", scope)


def project_of(workspace: Path, linked: LinkedGit | None) -> str:
    """The Git folder that worktrees share. It need not exist yet, so `git init` loses nothing."""
    return str(linked.folder if linked else workspace / ".git")
