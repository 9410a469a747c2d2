"""A checkout, and the sandbox in which Git is run there. The supervisor itself runs none."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import trio

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.gate.setting import outside_workspace
from melra.kernel.layout import git_folder_of
from melra.kernel.settings import Settings, load_settings
from melra.mesh.heritage import forebears
from melra.policy import defaults
from melra.sandbox.backend import PRIVATE_HOME, Kind, Launch, LinkedGit, Site
from melra.sandbox.bubblewrap import Bubblewrap
from melra.sandbox.channel import Reply
from melra.sandbox.process import Sandbox
from melra.sandbox.profiles import Profile
from melra.store.home import find_home
from melra.toolchains.finding import find_toolchains
from melra.toolchains.settings import comparing_git_files
from melra.workspace.linked import find_linked_git, top_of

_MAX_NAME_BYTES = 4000
_READING_SECONDS = 120
_WRITING_SECONDS = 600


class Done(Wire):
    done: bool


class _Found(Wire):
    exists: bool
    runs: bool
    is_plain: bool


class File(NamedTuple):
    exists: bool
    # In the checkout: whether it leads to a program.
    runs: bool
    # None unless it is a regular file, reached through no link but those that were to be followed.
    content: bytes | None


@dataclass(frozen=True)
class Checkout:
    settings: Settings
    # None for a primary checkout.
    linked: LinkedGit | None

    @property
    def top(self) -> Path:
        return self.settings.workspace

    @property
    def common(self) -> Path:
        return self.linked.folder if self.linked else self.top / ".git"

    @property
    def git_folder(self) -> Path:
        return git_folder_of(self.top, self.linked)

    @asynccontextmanager
    async def opened(
        self, *, writable: Sequence[Path] = (), readable: Sequence[Path] = ()
    ) -> AsyncIterator["Opened"]:
        """The checkout and its Git folder are read-only, unless they are among `writable`."""
        sandbox = self._start(writable, readable)
        try:
            yield Opened(sandbox, self.top, _WRITING_SECONDS if writable else _READING_SECONDS)
        finally:
            await sandbox.end()

    async def ask(
        self,
        request: JsonObject,
        model: type[Reply],
        *,
        writable: Sequence[Path] = (),
        readable: Sequence[Path] = (),
    ) -> Reply:
        async with self.opened(writable=writable, readable=readable) as opened:
            return (await opened.ask(request, model))[0]

    def _start(self, writable: Sequence[Path], readable: Sequence[Path]) -> Sandbox:
        settings, host = self.settings, outside_workspace(self.settings)
        toolchains = find_toolchains(host, self.top, settings.home, self.git_folder, ())
        files = {
            f"{PRIVATE_HOME}/{name}": content
            for name, content in comparing_git_files(host, self.git_folder, self.common).items()
        }
        furnishings = replace(toolchains.furnishings, files=files, caches=())
        site = Site(self.top, settings.home, furnishings=furnishings, linked=self.linked)
        own = f"{PRIVATE_HOME}/.config/git"
        # These win over the repository's settings, which may name the host's paths.
        forced = {"core.excludesFile": f"{own}/ignore", "core.attributesFile": f"{own}/attributes"}
        forced = {key: path for key, path in forced.items() if path in files}
        if self.common not in writable:
            forced["lfs.storage"] = "/tmp/lfs"
        variables = {"GIT_CONFIG_COUNT": str(len(forced))}
        for number, (key, value) in enumerate(forced.items()):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        setup = {
            "workspace": str(self.top),
            "common": str(self.common),
            "env": toolchains.environment | variables,
            "ignore": f"{own}/ignore",
            "scratch": [*defaults.SCRATCH, *settings.policy.sandbox.scratch],
            "scratchIfIgnored": defaults.SCRATCH_IF_IGNORED,
        }
        return Sandbox(_Showing(site, host["PATH"], writable, readable), "worktree", settings.home, setup)


class Opened:
    def __init__(self, sandbox: Sandbox, top: Path, seconds: int) -> None:
        self._sandbox, self._top, self._seconds = sandbox, top, seconds

    async def ask(self, request: JsonObject, model: type[Reply]) -> tuple[Reply, bytes]:
        with trio.move_on_after(self._seconds):
            await self._sandbox.ready()
            await self._sandbox.channel.send(request)
            return await self._sandbox.channel.result(model)
        cause = f"Git was still at work in {self._top} after {self._seconds} s."
        raise MelraError("git_timed_out", cause, "Look there for huge files that are not ignored.")

    async def file(self, path: str, commit: str | None = None, *, follow: bool = False) -> File:
        """As a commit has it, or else as the checkout has. Only a commit's links can be followed."""
        request = {"type": "read", "path": path, "commit": commit, "follow": follow}
        found, content = await self.ask(request, _Found)
        return File(found.exists, found.runs, content if found.is_plain else None)


class _Showing(Bubblewrap):
    def __init__(
        self, site: Site, search_path: str, writable: Sequence[Path], readable: Sequence[Path]
    ) -> None:
        super().__init__(site, search_path)
        self._writable, self._readable = writable, readable

    def _furnish(self, launch: Launch, kind: Kind, profile: Profile, layers: Path) -> None:
        self._show_host(launch, profile)
        masked = [self._site.workspace / reserved for reserved in self._site.reserved]
        # Each before what lies in it.
        for path in sorted({*self._roots, *masked, *self._readable, *self._writable}):
            how = "--bind" if path in self._writable else "--ro-bind"
            launch.argv += ["--tmpfs", str(path)] if path in masked else [how, str(path), str(path)]
        # Root needs no capability to write /proc/sys.
        launch.argv += ["--remount-ro", "/proc"]


def checkout_around(environment: Mapping[str, str], folder: Path) -> Checkout:
    real = real_path(str(folder))
    if not real.is_dir():
        raise MelraError("worktree_not_found", f"{str(folder)!r} is not a folder.", "Check the path.")
    if (top := top_of(real)) is None:
        cause = f"{str(folder)!r} is in no Git checkout."
        raise MelraError("repository_not_found", cause, "Name a clone, or one of its worktrees.")
    home = find_home(environment)
    linked = find_linked_git(top, home)
    if linked is None and ((top / ".git").is_symlink() or not (top / ".git").is_dir()):
        raise MelraError(
            "worktree_not_linked",
            f"`.git` in {str(top)!r} leads to a Git folder that does not name this checkout as its own.",
            "If the checkout was moved, run `git worktree repair` in it.",
        )
    return Checkout(
        load_settings(environment, workspace=str(top), policy_of=forebears(environment, top)), linked
    )


def real_path(spelt: str) -> Path:
    if not os.path.isabs(spelt):
        raise MelraError(
            "worktree_not_absolute", f"{spelt[:200]!r} is not an absolute path.", "Give it in full."
        )
    if not is_sayable(spelt):
        cause = f"{spelt[:200]!r} is too long for a path, or is not printable."
        raise MelraError("worktree_path_invalid", cause, "Choose another.")
    return Path(os.path.realpath(spelt))


def is_sayable(name: str) -> bool:
    return name.isprintable() and 0 < len(name.encode()) <= _MAX_NAME_BYTES
