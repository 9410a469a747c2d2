"""Ask about a repository, of two executors. The supervisor reads none of it."""

import importlib.util
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from melra.contract.canonical import JsonObject
from melra.contract.errors import MelraError
from melra.contract.wire import Wire
from melra.gate.file import NAME
from melra.sandbox.backend import Kind, Launch, Site
from melra.sandbox.bubblewrap import Bubblewrap
from melra.sandbox.channel import Reply
from melra.sandbox.process import Sandbox
from melra.sandbox.profiles import Profile
from melra.workspace.linked import top_of
from melra_executors.patterns import literal
from melra_executors.view import BACKSTAGE, PATCH

ObjectId = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
_LIBRARIES = f"{BACKSTAGE}/libraries"


class _Resolved(Wire):
    commit: ObjectId


class Status(Wire):
    modified: list[str]
    untracked: list[str]

    def require_clean(self) -> None:
        """This is only advice: what is checked is the commit anyway."""
        if self.modified:
            raise MelraError(
                "gate_tree_dirty",
                f"Changes are not committed: {', '.join(map(repr, self.modified[:5]))}.",
                "A gate is about a commit, so commit or stash them. For a submodule, `git submodule update`.",
            )


class Comparison(Wire):
    tree: ObjectId
    kind: Literal["head", "merge"]
    compared_with: ObjectId
    changed: list[str]
    # Whether a link or a submodule is among those, and so anything may have changed behind it.
    has_indirect: bool
    # Whether the clone is too shallow to tell the change's doing from the base's.
    lacks_history: bool


class Laid(Wire):
    checked_tree: ObjectId
    from_base: list[str]
    empty_submodules: list[str]


class State(Wire):
    type: Literal["file", "symlink", "submodule"]
    sha256: str
    executable: bool


class Changed(Wire):
    path: str
    before: State | None
    after: State | None


class _Digests(Wire):
    changes: list[Changed]


class _Found(Wire):
    found: bool


class _Listed(Wire):
    paths: list[str]


def find_checkout(start: Path) -> Path:
    if top := top_of(start):
        return top
    raise MelraError(
        "gate_repository_not_found", f"{start} is in no Git repository.", "Run it in a checkout."
    )


class _Reading(Bubblewrap):
    def __init__(self, site: Site, search_path: str, patch: Path | None, libraries: str | None) -> None:
        super().__init__(site, search_path)
        self._patch, self._libraries = patch, libraries

    def _furnish(self, launch: Launch, kind: Kind, profile: Profile, layers: Path) -> None:
        self._show_host(launch, profile)
        for root in self._roots:
            launch.argv += ["--ro-bind", str(root), str(root)]
        launch.argv += ["--bind", str(self._patch), PATCH] if self._patch else ["--tmpfs", PATCH]
        launch.argv += ["--ro-bind", self._libraries, _LIBRARIES] if self._libraries else []
        # Root needs no capability to write /proc/sys.
        launch.argv += ["--remount-ro", "/proc"]
        launch.setup = {"libraries": self._libraries and _LIBRARIES}


class Repository:
    def __init__(self, checkout: Sandbox, objects: Sandbox) -> None:
        self._checkout, self._objects = checkout, objects

    async def resolve(self, name: str) -> str:
        return (await _ask(self._checkout, {"type": "resolve", "name": name}, _Resolved))[0].commit

    async def begin_status(self) -> Callable[[], Awaitable[Status]]:
        return await _begin(self._checkout, {"type": "status"}, Status)

    async def require_clean(self) -> None:
        status = await self.begin_status()
        (await status()).require_clean()

    async def compare(self, head: str, base: str, *, merge: bool) -> Comparison:
        """This comes first, and once."""
        request = {"type": "compare", "head": head, "base": base, "merge": merge}
        return (await _ask(self._objects, request, Comparison))[0]

    async def gate_file(self, base_name: str) -> bytes:
        if (content := await self.read(NAME, from_base=True)) is None:
            raise MelraError(
                "gate_file_not_found",
                f"The base, {base_name}, has no {NAME}. A change's own copy is never used.",
                "Run `melra gate init`, and commit the file to the base branch first.",
            )
        return content

    async def read(self, path: str, *, from_base: bool = False) -> bytes | None:
        answer, content = await _ask(
            self._objects, {"type": "read", "path": path, "fromBase": from_base}, _Found
        )
        return content if answer.found else None

    async def has(self, path: str) -> bool:
        """Of any type."""
        return (await _ask(self._objects, {"type": "has", "path": path}, _Found))[0].found

    async def named(self, *names: str) -> list[str]:
        return (await _ask(self._objects, {"type": "named", "names": names}, _Listed))[0].paths

    async def digests(self) -> list[Changed]:
        return (await _ask(self._objects, {"type": "digests"}, _Digests))[0].changes

    async def with_detours(self, patterns: list[str], *, everywhere: bool) -> list[str]:
        """A script that is a link is pinned in vain, unless what it leads to is pinned too."""
        request = {"type": "detours", "patterns": patterns, "everywhere": everywhere}
        found = (await _ask(self._objects, request, _Listed))[0]
        return [*map(literal, found.paths), *patterns]

    async def begin_laying(self, from_base: list[str]) -> Callable[[], Awaitable[Laid]]:
        """Once it is laid, `read` and `named` are of the tree that checks see."""
        return await _begin(self._objects, {"type": "lay", "fromBase": from_base}, Laid)

    async def moved(self) -> list[str]:
        return (await _ask(self._objects, {"type": "moved"}, _Listed))[0].paths


async def _ask(sandbox: Sandbox, request: JsonObject, model: type[Reply]) -> tuple[Reply, bytes]:
    await sandbox.ready()
    await sandbox.channel.send(request)
    return await sandbox.channel.result(model)


async def _begin(sandbox: Sandbox, request: JsonObject, model: type[Reply]) -> Callable[[], Awaitable[Reply]]:
    """For slow work. Gives the way to wait for it, before which this sandbox must be asked nothing else."""
    await sandbox.ready()
    await sandbox.channel.send(request)

    async def answer() -> Reply:
        return (await sandbox.channel.result(model))[0]

    return answer


def _pygit2_folder() -> Path:
    spec = importlib.util.find_spec("pygit2")
    source = str(spec and spec.origin)
    folder = Path(source).parent
    # Only a sandbox imports it, and could not keep what it compiled.
    if not os.path.exists(importlib.util.cache_from_source(source)) and os.access(folder, os.W_OK):
        import compileall

        compileall.compile_dir(folder, quiet=2)
    return folder


@asynccontextmanager
async def open_repository(
    site: Site, search_path: str, environment: dict[str, str], patch: Path | None = None
) -> AsyncIterator[Repository]:
    """`environment` is a command's. `patch` is the empty folder that `begin_laying` fills."""
    common = site.linked.folder if site.linked else site.workspace / ".git"
    if common.is_symlink() or not common.is_dir():
        raise MelraError(
            "gate_repository_unsupported",
            "`.git` leads to a Git folder that does not name this checkout as its own.",
            "If the checkout was moved, run `git worktree repair`. Otherwise use a plain clone.",
        )
    libraries = _pygit2_folder().parent
    setup = {"workspace": str(site.workspace), "common": str(common), "env": environment}
    async with AsyncExitStack() as stack:

        def start(patch: Path | None, libraries: str | None) -> Sandbox:
            sandbox = Sandbox(_Reading(site, search_path, patch, libraries), "repository", site.home, setup)
            stack.push_async_callback(sandbox.end)
            return sandbox

        objects = start(patch, str(libraries))
        yield Repository(start(None, None), objects)
