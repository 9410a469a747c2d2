"""What a backend is: something that turns a profile into a way to start an executor."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.sandbox.profiles import Profile
from melra.store.home import workspace_folder

Kind = Literal[
    "reader", "writer", "command", "proxy", "http", "jail", "repository", "worktree", "desktop", "browser"
]
ENTRY: dict[Kind, str] = {
    "reader": "template",
    "writer": "template",
    "command": "command",
    "proxy": "proxy",
    "http": "fetching",
    "jail": "jailer",
    "repository": "repository",
    "worktree": "worktrees",
    "desktop": "desktop.serving",
    "browser": "browser.serving",
}
# Packages of pure Python that an executor needs besides `melra_executors`. Subpackages are listed apart.
PACKAGES: dict[Kind, tuple[str, ...]] = {
    "desktop": ("melra_executors.desktop", "jeepney"),
    "browser": ("melra_executors.browser",),
}
PRIVATE_HOME = "/run/home"


class SandboxUnavailable(MelraError):
    """No sandbox started, so nothing ran. There is no fallback."""


class Cache(NamedTuple):
    name: str
    # Where it is in the sandbox.
    target: str
    # The user's own, which shows through and is never written.
    host: Path | None


@dataclass(frozen=True)
class Furnishings:
    """What a command's sandbox has besides the system and the workspace."""

    mounts: tuple[Path, ...] = ()
    links: Mapping[Path, Path] = field(default_factory=dict)
    # Patterns for what must not be seen within what is shown; see covers.py.
    covered: tuple[Path, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    caches: tuple[Cache, ...] = ()


class LinkedGit(NamedTuple):
    """The repository of a workspace that is a linked worktree or a submodule."""

    folder: Path
    # The workspace's own name under `worktrees`. Empty for a submodule.
    name: str


@dataclass(frozen=True)
class Site:
    """The host paths that sandboxes are built around. All are absolute and free of links."""

    workspace: Path
    home: Path
    # Other spellings of the workspace, which commands may use too.
    aliases: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()
    private_bytes: int = 1 << 30
    furnishings: Furnishings = field(default_factory=Furnishings)
    linked: LinkedGit | None = None
    ripgrep: Path | None = None
    # For a gate: the folder of all that is laid over and beside the workspace. Its commands get no caches.
    stage: Path | None = None

    @property
    def caches(self) -> Path:
        return workspace_folder(self.home, self.workspace) / "caches"

    @property
    def reserved(self) -> list[str]:
        """What lies in the workspace and is not the agent's, relative to it."""
        return [str(self.home.relative_to(self.workspace))] if self.workspace in self.home.parents else []


@dataclass
class Launch:
    argv: list[str] = field(default_factory=list)
    # The executor's first message.
    setup: JsonObject = field(default_factory=dict)
    # Descriptors that argv names. Whoever starts it closes them.
    fds: list[int] = field(default_factory=list)
    # Where the backend will write, as JSON, the `child-pid` of the sandbox's first process.
    info_fd: int | None = None
    # For receipts: what the backend ran, and what it could not enforce.
    facts: JsonObject = field(default_factory=dict)
    unenforced: list[str] = field(default_factory=list)

    def passing(self, data: bytes) -> str:
        fd = os.memfd_create("melra")
        self.fds.append(fd)
        os.pwrite(fd, data, 0)
        return str(fd)


class Backend(Protocol):
    name: str
    confines: bool

    def launch(self, kind: Kind, profile: Profile, layers: Path) -> Launch:
        """`layers` is a command's own layer folder, or for a reader the folder of them all."""

    def explain(self, stderr: str) -> MelraError:
        """Why a sandbox did not start."""

    def sweep(self) -> None:
        """Remove what killed supervisors left outside their layers. It may block."""


def start_failed(stderr: str) -> MelraError:
    said = stderr.strip().rpartition("\n")[2][:300] or "it ended without a word"
    return SandboxUnavailable(
        "sandbox_start_failed",
        f"The sandbox did not start ({said}), so nothing ran.",
        "Check that the workspace exists and that `bwrap --unshare-all --ro-bind / / true` works.",
    )
